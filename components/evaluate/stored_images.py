"""Reads examples from the record shards, wherever they lie."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tensorflow.core.example.example_pb2 import Example

from components import records, storage


class StoredImage(NamedTuple):
    id: int
    label: str
    content: bytes

    @classmethod
    def parse(cls, serialised: bytes) -> "StoredImage":
        features = Example.FromString(serialised).features.feature
        return cls(
            features[records.ID].int64_list.value[0],
            features[records.TEXT].bytes_list.value[0].decode(),
            features[records.ENCODED].bytes_list.value[0],
        )


def read_shard(location: str) -> Iterator[bytes]:
    with storage.open_binary(location) as file:
        while header := file.read(12):
            yield file.read(struct.unpack("<QI", header)[0])
            file.read(4)
