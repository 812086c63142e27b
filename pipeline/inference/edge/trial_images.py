"""Chooses the root's images on which an edge file is tried."""

import collections
import functools
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from more_itertools import take

from components.artifacts import ledger
from components.artifacts.record_index import RecordReader
from components.artifacts.records import StoredImage
from components.artifacts.task import MULTI
from components.errors import EverlensError
from components.io import tables
from components.io.root import Root
from components.sampling import ranks
from pipeline.inference.edge.agreement import FEWEST_IMAGES

_MOST_TEST_IMAGES = 2000
_FEWEST_OF_A_TAG = 5


def _with_scarce_tags(chosen: Iterable[str], others: Mapping[int, str], wanted: int) -> dict[int, str]:
    """Returns those of the `others` that bring each tag to its even share of the `wanted` images.

    A file could lose a tag unnoticed if hardly any of the `chosen` labels had it.
    """
    counts = collections.Counter(MULTI.class_counts(collections.Counter(chosen)))
    tags = counts.keys() | MULTI.class_counts(collections.Counter(others.values())).keys()
    quota = max(wanted // max(len(tags), 1), _FEWEST_OF_A_TAG)
    added = {}
    for image_id, label in others.items():
        if any(counts[tag] < quota for tag in MULTI.members(label)):
            added[image_id] = label
            counts.update(MULTI.members(label))
    return added


def _labels_in(pictures: pa.Table, reader: RecordReader, split: int) -> dict[int, str]:
    """Returns those of a split's stored images by id. Ids are digests, so the first are a random sample."""
    is_usable = tables.column(pictures, "live") & np.isin(tables.column(pictures, "id"), reader.ids)
    members = pictures.select(["id", "label"]).filter(is_usable & tables.equals(pictures, "split", split))
    return dict(tables.rows(members.sort_by("id"), "id", "label"))


def trial_images(root: Root, wanted: int, fewest: int = FEWEST_IMAGES) -> tuple[list[StoredImage], list[str]]:
    """Returns the test images and then others, up to `wanted`, and the labels of the test images.

    More are added for tags that are scarce among them.
    """
    accepted = ledger.load(root)
    pictures = accepted.pictures if accepted else ledger.SCHEMA.empty_table()
    reader = RecordReader.of_store(root)
    labels_in = functools.partial(_labels_in, pictures, reader)
    tested = dict(take(_MOST_TEST_IMAGES, labels_in(ledger.TEST).items()))
    if not tested:
        raise EverlensError(
            f"An export is tried on the test images, and {root.location} holds none. "
            "`everlens check` stores them again, provided that the root has its state/ folder."
        )
    others = labels_in(ledger.VALIDATION) | labels_in(ledger.TRAIN)
    added = {}
    if accepted and accepted.entry.task.has_tags:
        added = _with_scarce_tags(tested.values(), others, wanted)
    rest = (image_id for image_id in others if image_id not in added)
    missing = max(wanted - len(tested) - len(added), 0)
    test_images = list(reader(set(tested)))
    images = [*test_images, *reader({*added, *take(missing, rest)})]
    if len(images) < fewest:
        raise EverlensError(
            f"Nothing was written: it takes {fewest} images to show that a file answers as "
            f"the SavedModel does, and {root.location} holds {len(images)}. Add images, and run again."
        )
    return images, [tested[image.id] for image in test_images]


def calibration_images(root: Root, count: int) -> list[StoredImage]:
    """Returns that many training images, or all. The labels take turns, so that each is seen."""
    accepted = ledger.load(root)
    assert accepted
    reader = RecordReader.of_store(root)
    labels = _labels_in(accepted.pictures, reader, ledger.TRAIN)
    turns = ranks(np.unique(list(labels.values()), return_inverse=True)[1])
    ids = np.array(list(labels))[np.argsort(turns, kind="stable")[:count]]
    return list(reader(set(ids.tolist())))
