"""Packs which images a file of `data.labels` names into text, for the survey and the ledger's entry."""

import base64
import zlib

import numpy as np


def pack_digests(digests: np.ndarray) -> str:
    return base64.b64encode(digests.astype("<i8").tobytes()).decode()


def unpack_digests(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<i8")


def pack_flags(flags: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(flags).tobytes())).decode()


def unpack_flags(text: str, rows: int) -> np.ndarray:
    """Returns one flag for each of a ledger's rows. Rows that came after the packing are False."""
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed, count=rows).astype(bool)
