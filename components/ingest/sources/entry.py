"""What every kind of source says about one file or record."""

import hashlib
import os
import unicodedata
from typing import NamedTuple

from components import records
from components.ingest.sources.walk import File

USED, DUPLICATE, IGNORED, REJECTED = "used", "duplicate", "ignored", "rejected"
NOT_AN_IMAGE = "not an image"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), records.TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), records.VALIDATION),
    **dict.fromkeys(("test", "testing"), records.TEST),
}
WHOLE_FILE = -1


class Entry(NamedTuple):
    file: File
    label: str = ""
    split: str = ""
    group: str = ""
    # Empty while the entry may still be used.
    status: str = ""
    reason: str = ""
    # For an image inside an IDX or TFRecord file: its number there, its size and its digest.
    record: int = WHOLE_FILE
    size: int = 0
    digest: int = 0
    # The manifest's row.
    row: int = 0


def new_hash(content: bytes = b"") -> "hashlib._Hash":
    """MD5, since a bucket lists it: there a file's content is known without a download."""
    return hashlib.md5(content, usedforsecurity=False)


def digest_from(md5: bytes) -> int:
    return int.from_bytes(md5[:8], "big") >> 1


def content_digest(content: bytes) -> int:
    return digest_from(new_hash(content).digest())


def readable(text: str) -> str:
    """A file name as valid Unicode. Bytes that are not UTF-8 are taken for Windows-1252."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return "".join(
            bytes([ord(letter) & 0xFF]).decode("cp1252", "replace")
            if "\ud800" <= letter <= "\udfff"
            else letter
            for letter in text
        )
    return text


def shown(path: bytes, record: int = WHOLE_FILE) -> str:
    text = readable(os.fsdecode(path))
    return text if record == WHOLE_FILE else f"{text}#{record}"


def class_name(text: str) -> str:
    """macOS decomposes accents and other systems do not. Either way it is one class."""
    return unicodedata.normalize("NFC", readable(text)).replace("\xa0", " ").strip()
