"""The root's accepted images, with their labels in the classes of one published version."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from components.artifacts import ledger
from components.artifacts.ledger import Ledger
from components.artifacts.model_card import ModelCard
from components.artifacts.record_index import RecordReader
from components.artifacts.records import StoredImage
from components.config.data import DataSettings
from components.errors import EverlensError
from components.ingest.splits.grouping import stored_groups
from components.io import tables
from components.io.root import Root
from components.train.search.examples import Examples


@dataclasses.dataclass(frozen=True)
class RootImages:
    accepted: Ledger
    reader: RecordReader
    # What each of the version's classes is called today.
    classes: list[str]
    # The training and validation images.
    examples: Examples
    tests: Examples

    def read(self, ids: np.ndarray) -> Iterator[StoredImage]:
        """Yields these images, in the order in which they are stored."""
        return self.reader(set(ids.tolist()))

    @property
    def training(self) -> Examples:
        return self.examples.where(~self.examples.is_validation)


def _labels(stored: list[str], classes: list[str], card: ModelCard) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's column or flags, and whether the version can be right about it."""
    if card.task.has_tags:
        tags_of_class = [set(card.task.members(name)) for name in classes]
        rows = {
            label: [bool(tags & set(card.task.members(label))) for tags in tags_of_class]
            for label in set(stored)
        }
        return np.array([rows[label] for label in stored], bool), np.ones(len(stored), bool)
    # For anomalies, the last class stands for any kind of defect that has no name.
    unknown = len(classes) - 1 if card.task.finds_anomalies else -1
    columns = {name: column for column, name in enumerate(classes)}
    labels = np.array([columns.get(label, unknown) for label in stored], np.int64)
    return labels, labels >= 0


def _in_use(accepted: Ledger, reader: RecordReader) -> pa.Table:
    pictures = tables.with_columns(accepted.pictures, group=stored_groups(accepted.pictures))
    is_usable = tables.column(pictures, "live") & np.isin(tables.column(pictures, "id"), reader.ids)
    return pictures.select(["id", "label", "split", "group"]).filter(is_usable).sort_by("id")


def root_images(root: Root, card: ModelCard, data: DataSettings) -> RootImages:
    """Returns the images. Raises EverlensError unless they can teach, calibrate and test a student."""
    accepted = ledger.load(root)
    if accepted is None or accepted.entry.ledger != card.ledger:
        raise EverlensError(
            f"{root.state()} lacks the split ledger that this version was trained under, so nothing says "
            "which images may be learnt from. Restore that folder."
        )
    if accepted.entry.task.name != card.task.name:
        raise EverlensError(
            f"This version is for the task {card.task.name}, and the root's labels are now for "
            f"{accepted.entry.task.name}. Name a later version."
        )
    reader = RecordReader.of_store(root)
    pictures = _in_use(accepted, reader)
    stored = pictures["label"].to_pylist()
    present = {name for label in set(stored) for name in card.task.members(label)}
    classes = card.labels_today(card.task, data, present)
    labels, is_known = _labels(stored, classes, card)
    splits = tables.column(pictures, "split")
    for split in (ledger.TRAIN, ledger.VALIDATION, ledger.TEST):
        is_needed = split != ledger.VALIDATION or not card.task.finds_anomalies
        if is_needed and not (is_known & (splits == split)).any():
            raise EverlensError(
                f"A student needs {ledger.SPLIT_CODES[split]} images, and {root.location} holds none. "
                "If its store/ was deleted, `everlens check` fills that again. Otherwise add images."
            )
    ids = tables.column(pictures, "id")
    everything = Examples(ids, labels, tables.column(pictures, "group"), splits == ledger.VALIDATION)
    return RootImages(
        accepted=accepted,
        reader=reader,
        classes=classes,
        examples=everything.where(is_known & (splits != ledger.TEST)),
        tests=everything.where(is_known & (splits == ledger.TEST)),
    )
