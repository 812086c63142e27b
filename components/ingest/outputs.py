"""Writes the files in ExampleGen's two artifacts."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from components.artifacts import catalog, ledger, records
from components.artifacts.dataset import DATASET_FILE, Dataset
from components.artifacts.ledger import SPLIT_CODES
from components.artifacts.proposal import Proposal
from components.artifacts.task import NO_TAGS
from components.ingest.ingestion import Ingested
from components.ingest.splits.nearest_training import nearest_training
from components.ingest.store.class_ids import ClassIds
from components.ingest.store.grouping_cache import neighbour_cache
from components.io import record_files, storage, tables

_SUMMARIES_A_FILE = 100_000


def _with_nearest_training(ingested: Ingested) -> pa.Table:
    """Returns the catalog with two columns that only an evaluation needs, and `everlens check` leaves out."""
    proposed = ingested.account.proposed
    [thumbnails] = proposed.miniatures.of(tables.column(proposed.pictures, "id"), "thumbnail")
    ids, similarities = nearest_training(proposed.pictures, thumbnails, neighbour_cache(ingested.plan.root))
    picture = tables.column(ingested.catalog, "picture")
    return tables.with_columns(
        ingested.catalog,
        nearest_training=np.where(picture >= 0, ids[picture], -1),
        similarity=np.where(picture >= 0, similarities[picture], np.nan),
    )


def write_examples(ingested: Ingested, dataset: Dataset, uri: str) -> None:
    proposal = Proposal(entry=ingested.account.proposed.entry, warnings=ingested.warnings)
    proposal.write_ledger(ingested.plan.root, ingested.account.proposed)
    proposal.save(Proposal.location(uri))
    location = storage.join(uri, catalog.CATALOG_FILE)
    tables.write(_with_nearest_training(ingested), location)
    dataset.model_copy(update={"catalog": location}).save(storage.join(uri, DATASET_FILE))


def _summaries(pictures: pa.Table, class_ids: ClassIds) -> Iterator[bytes]:
    for label, width, height, moments in tables.rows(pictures, "label", "width", "height", "moments"):
        values = np.frombuffer(moments, "<f4").tolist()
        classes = class_ids.in_label(label) or {NO_TAGS: records.NO_CLASS_ID}
        features = {
            records.TEXT: [name.encode() for name in classes],
            records.LABEL: list(classes.values()),
            records.WIDTH: width,
            records.HEIGHT: height,
            records.PIXEL_MEAN: values[:3],
            records.PIXEL_MEAN_SQUARE: values[3:],
        }
        yield record_files.frame(record_files.example(features))


def write_summaries(proposed: ledger.Ledger, uri: str) -> None:
    """Writes one small tf.Example for each image. Its size is the source's, before any shrinking."""
    pictures = proposed.pictures.select(["label", "width", "height", "moments"])
    class_ids = ClassIds.of(proposed)
    is_live = tables.column(proposed.pictures, "live")
    codes = tables.column(proposed.pictures, "split")
    for split in records.SPLITS:
        members = pictures.filter(is_live & (codes == SPLIT_CODES.index(split)))
        for number, start in enumerate(range(0, len(members), _SUMMARIES_A_FILE)):
            part = members.slice(start, _SUMMARIES_A_FILE)
            location = storage.join(uri, f"Split-{split}", f"summaries-{number:05d}.tfrecord")
            storage.write_bytes(location, b"".join(_summaries(part, class_ids)))
