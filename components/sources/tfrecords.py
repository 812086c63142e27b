"""TFRecord files of tf.Examples that hold whole image files, in the Model Garden's layout or TFDS's."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from components.artifacts import records
from components.artifacts.dataset import REJECTED
from components.io import record_files, storage
from components.io.record_files import DamagedRecords
from components.io.storage.backend import File
from components.io.text import TextDecoder, class_name
from components.sources import entry
from components.sources.entry import Entry, content_digest
from components.sources.split_names import split_in

_NAME = re.compile(r"(\.tfrec(ords?)?|\.records?|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE)


class Layout(NamedTuple):
    """Feature names, of which the first present counts."""

    images: tuple[str, ...] = (records.ENCODED, "image", "image_raw")
    # ImageNet's synset comes first, since two of its classes are both called "crane".
    labels: tuple[str, ...] = ("image/class/synset", records.TEXT, records.LABEL, "label", "class")
    # Class names by number.
    names: tuple[str, ...] = ()


def is_records_file(path: str) -> bool:
    return _NAME.search(path) is not None


def _label(features: Any, layout: Layout) -> bytes:
    for name in layout.labels:
        values = name in features and (features[name].bytes_list.value or features[name].int64_list.value)
        if not values or values[0] == b"":
            continue
        if len(values) > 1:
            raise DamagedRecords(f"a record has {len(values)} values in {name}, and an image needs one label")
        if isinstance(values[0], bytes):
            return values[0]
        # TFDS gives -1 to images whose label is withheld.
        if values[0] < 0:
            return b""
        return str(layout.names[values[0]] if values[0] < len(layout.names) else values[0]).encode()
    return b""


def read_images(location: str, layout: Layout) -> Iterator[tuple[bytes, bytes]]:
    """Each record's image file and label."""
    with entry.open_container(location) as file:
        for record in record_files.read_records(file):
            features = record_files.parse_example(record).features.feature
            name = next((name for name in layout.images if name in features), None)
            if name is None:
                raise DamagedRecords(
                    f"a record has the features {', '.join(sorted(features))}, "
                    f"and none of {', '.join(layout.images)}"
                )
            yield next(iter(features[name].bytes_list.value), b""), _label(features, layout)


def entries(folder: str, file: File, layout: Layout, decoder: TextDecoder) -> Iterator[Entry]:
    split = split_in(file.path)
    for number, (content, given) in enumerate(read_images(storage.locate(folder, file.path), layout)):
        label = class_name(decoder.name(given))
        listed = Entry(file, label, split, record=number, size=len(content), digest=content_digest(content))
        yield listed if label else listed._replace(status=REJECTED, reason="the record has no label")
