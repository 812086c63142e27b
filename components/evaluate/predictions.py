"""What the last evaluation's models said about each test shard, so that the next need not ask them again."""

import contextlib
import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from components.array_files import load_arrays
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
        return load_arrays(location)
    return {}
