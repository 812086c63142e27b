"""The tf.Examples that ExampleGen writes, and their reader. Record files are not compressed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from components.errors import EverlensError
from components.io import record_files, storage

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
SPLITS = (TRAIN, VALIDATION, TEST)

# The Model Garden's names.
ENCODED = "image/encoded"  # An upright 8-bit JPEG or PNG, grey or RGB.
FORMAT = "image/format"
# The class id, or those of the tags that have training images. Ids count from 1, as in the Model Garden.
LABEL = "image/class/label"
TEXT = "image/class/text"  # The stored label, which is one string for tags too.
HEIGHT = "image/height"
WIDTH = "image/width"

ID = "image/id"  # A non-negative int64 that stays with the picture through renames and relabelling.
# Only in a student's records: the floats that it learns in the label's place.
TARGETS = "image/targets"

# Summaries hold no image bytes. They add these, three floats each, of RGB values in 0..255.
PIXEL_MEAN = "pixels/mean"
PIXEL_MEAN_SQUARE = "pixels/mean_square"
# A summary has a text and an id for each tag, so that statistics are by tag. With none it has `NO_TAGS` and
# this id, since a feature that is empty throughout has no schema.
NO_CLASS_ID = 0


class StoredImage(NamedTuple):
    id: int
    label: str
    content: bytes

    @classmethod
    def parse(cls, serialised: bytes) -> "StoredImage":
        features = record_files.parse_example(serialised).features.feature
        return cls(
            features[ID].int64_list.value[0],
            b"".join(features[TEXT].bytes_list.value).decode(),
            features[ENCODED].bytes_list.value[0],
        )


# Gives the stored images that have these ids. `record_index.RecordReader` is the one for shards.
ImageReader = Callable[[set[int]], Iterable[StoredImage]]


class DamagedShardError(EverlensError):
    def __init__(self, location: str, problem: str) -> None:
        # Both are arguments, so that it can be pickled on its way from a worker.
        super().__init__(location, problem)
        self.location = location
        self.problem = problem

    def __str__(self) -> str:
        return f"Cannot read {self.location}: {self.problem}. Delete it, and run again."


def read_shard(location: str) -> Iterator[bytes]:
    try:
        with storage.open_binary(location) as file:
            yield from record_files.read_records(file)
    except record_files.DamagedRecords as error:
        raise DamagedShardError(location, str(error)) from None


def label_features(label: str, class_ids: int | list[int]) -> dict[str, Any]:
    """Returns a record's two label features. A spare record, whose label is empty, has neither."""
    if not label:
        return {TEXT: None, LABEL: None}
    return {TEXT: label.encode(), LABEL: class_ids}
