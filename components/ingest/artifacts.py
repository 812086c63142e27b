"""The files in ExampleGen's two artifacts."""

from collections.abc import Iterator

import pyarrow as pa

from components import dataset, records, storage
from components.documents import Document
from components.ingest import catalog, ledger, record_files, tables
from components.ingest.ingestion import Ingested
from components.ingest.sides import SIDES
from components.root import Root

_SUMMARIES_A_FILE = 100_000


class Proposal(Document):
    """What ExampleGen leaves for the data check."""

    entry: ledger.Entry
    warnings: list[str]

    def table(self, root: Root) -> str:
        return root.store("proposals", f"{self.entry.name}.parquet")

    @staticmethod
    def location(examples_uri: str) -> str:
        return storage.join(examples_uri, "proposal.json")


def write_examples(ingested: Ingested, index: dataset.Dataset, uri: str) -> None:
    proposal = Proposal(entry=ingested.account.proposed.entry, warnings=ingested.warnings)
    tables.write(ingested.account.proposed.pictures, proposal.table(ingested.plan.root))
    proposal.save(Proposal.location(uri))
    location = storage.join(uri, catalog.FILE_NAME)
    tables.write(ingested.catalog, location)
    index.model_copy(update={"catalog": location}).save(storage.join(uri, dataset.FILE_NAME))


def _summaries(pictures: pa.Table, class_ids: dict[str, int]) -> Iterator[bytes]:
    for label, width, height, moments in tables.rows(pictures, "label", "width", "height", "moments"):
        record = record_files.example(
            record_files.label_features(label, class_ids[label]),
            record_files.size_features(width, height),
            record_files.floats_feature(records.PIXEL_MEAN, moments[:12]),
            record_files.floats_feature(records.PIXEL_MEAN_SQUARE, moments[12:]),
        )
        yield record_files.frame(record)


def write_summaries(proposed: ledger.Ledger, uri: str) -> None:
    """One small tf.Example for each image. Its size is the source's, before any shrinking."""
    pictures = proposed.pictures.select(["label", "width", "height", "moments"])
    is_live, side = tables.column(proposed.pictures, "live"), tables.column(proposed.pictures, "side")
    for split in records.SPLITS:
        members = pictures.filter(is_live & (side == SIDES.index(split)))
        for number, start in enumerate(range(0, len(members), _SUMMARIES_A_FILE)):
            content = b"".join(_summaries(members.slice(start, _SUMMARIES_A_FILE), proposed.entry.class_ids))
            storage.write_bytes(
                storage.join(uri, f"Split-{split}", f"summaries-{number:05d}.tfrecord"), content
            )
