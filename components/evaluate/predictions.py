"""What the last evaluation's models said about each test shard, so that the next need not ask them again."""

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from components import storage
from components.dataset import Shard
from components.push.version_record import FileRecord


def model_digest(files: Mapping[str, FileRecord]) -> str:
    """Version numbers will not do: a candidate has none, and a rollback gives a model a new one."""
    contents = sorted((name, file.sha256) for name, file in files.items())
    return hashlib.sha256(repr((tf.__version__, contents)).encode()).hexdigest()


def key(digest: str, shard: Shard) -> str:
    """A shard is never rewritten under its name."""
    return f"{digest}-{shard.location.rpartition('/')[2]}"


def load(location: str) -> dict[str, np.ndarray]:
    """For each key, the column of highest probability for each image. A damaged file holds nothing."""
    # zipfile reports damage with errors of many kinds.
    with contextlib.suppress(Exception):
        content = storage.read_bytes(location)
        # NumPy trusts an array's header, and may stop reading before the checksum is compared.
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
            return dict(np.load(io.BytesIO(content)))
    return {}


def save(location: str, columns: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **columns)
    storage.write_bytes(location, buffer.getvalue())
