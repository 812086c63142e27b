"""TFRecord files and tf.Example messages, for processes that must not wait for TensorFlow to load."""

import functools
import struct
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c

from components import records
from components.ingest.file_kinds import MAX_FILE_BYTES

_HEADER, _CHECKSUM = struct.Struct("<Q4s"), struct.Struct("<I")
_READ_BLOCK = 1 << 24

# The part of tensorflow/core/example/*.proto that the wire format needs.
_EXAMPLE_PROTO = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature"
  field { name: "bytes_list" number: 1 type_name: "Bytes" }
  field { name: "float_list" number: 2 type_name: "Floats" }
  field { name: "int64_list" number: 3 type_name: "Ints" } }
message_type { name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" } } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


class DamagedRecords(ValueError):
    """The message says what is wrong with a file of records."""


@functools.cache
def _example_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_EXAMPLE_PROTO, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def parse_example(record: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _example_type().FromString(record)
    except DecodeError:
        raise DamagedRecords("it holds records that are not tf.Examples") from None


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(digits) + bytes((number,))


@functools.lru_cache(4096)
def _field_start(field: int, length: int) -> bytes:
    return bytes((field << 3 | 2,)) + _varint(length)


@functools.lru_cache(4096)
def _feature_start(name: str, kind: int, length: int) -> bytes:
    """All of a feature's bytes but its value, which comes last."""
    start = b""
    for field in (1, kind, 2):
        start = _field_start(field, len(start) + length) + start
    start = _field_start(1, len(name)) + name.encode() + start
    return _field_start(1, len(start) + length) + start


# Records are written straight in the wire format, where features simply follow each other. That lets
# constant ones be reused, and on small images it is several times faster than building messages.
def bytes_feature(name: str, value: bytes) -> bytes:
    return _feature_start(name, 1, len(value)) + value


def floats_feature(name: str, little_endian_floats: bytes) -> bytes:
    return _feature_start(name, 2, len(little_endian_floats)) + little_endian_floats


def int_feature(name: str, value: int) -> bytes:
    packed = _varint(value)
    return _feature_start(name, 3, len(packed)) + packed


def example(*features: bytes) -> bytes:
    """A serialised tf.Example."""
    content = b"".join(features)
    return _field_start(1, len(content)) + content


def features_of(record: bytes) -> bytes:
    """The reverse of `example`."""
    start = 1
    while record[start] > 0x7F:
        start += 1
    return record[start + 1 :]


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def frame(record: bytes) -> bytes:
    """One record as it lies in a file."""
    return _header(len(record)) + record + _checksum(record)


def unframe(framed: bytes) -> bytes:
    record = framed[_HEADER.size : -_CHECKSUM.size]
    if not framed.startswith(_header(len(record))) or not framed.endswith(_checksum(record)):
        raise DamagedRecords("a record is cut short or damaged")
    return record


@functools.lru_cache(65_536)
def label_features(label: str, class_id: int) -> bytes:
    """They end a record, so that relabelling it takes no parsing. A spare record has none."""
    return (
        bytes_feature(records.TEXT, label.encode()) + int_feature(records.LABEL, class_id) if label else b""
    )


@functools.lru_cache(4096)
def size_features(width: int, height: int) -> bytes:
    return int_feature(records.WIDTH, width) + int_feature(records.HEIGHT, height)


def read_up_to(file: IO[bytes], length: int) -> bytes:
    """Reads in blocks, so that a length that the file does not hold is never allocated."""
    blocks = []
    while length and (block := file.read(min(length, _READ_BLOCK))):
        blocks.append(block)
        length -= len(block)
    return b"".join(blocks)


def read_records(file: IO[bytes]) -> Iterator[bytes]:
    """The records from the file's position on."""
    while header := file.read(_HEADER.size):
        if len(header) < _HEADER.size or _checksum(header[:8]) != header[8:]:
            raise DamagedRecords("it is damaged, or is no TFRecord file")
        length, _ = _HEADER.unpack(header)
        if length > MAX_FILE_BYTES:
            raise DamagedRecords(f"a record claims more than the limit of {MAX_FILE_BYTES >> 20} MiB")
        record = read_up_to(file, length)
        if file.read(_CHECKSUM.size) != _checksum(record):
            raise DamagedRecords("a record is cut short or damaged")
        yield record
