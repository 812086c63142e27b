"""Reads examples from the record shards, wherever they lie."""

from collections.abc import Iterator
from typing import NamedTuple

from components import records, storage
from components.errors import EverlensError
from components.ingest import record_files


class StoredImage(NamedTuple):
    id: int
    label: str
    content: bytes

    @classmethod
    def parse(cls, serialised: bytes) -> "StoredImage":
        features = record_files.parse_example(serialised).features.feature
        return cls(
            features[records.ID].int64_list.value[0],
            features[records.TEXT].bytes_list.value[0].decode(),
            features[records.ENCODED].bytes_list.value[0],
        )


def read_shard(location: str) -> Iterator[bytes]:
    try:
        with storage.open_binary(location) as file:
            yield from record_files.read_records(file)
    except record_files.DamagedRecords as error:
        raise EverlensError(f"Cannot read {location}: {error}. Delete it, and run again.") from None
