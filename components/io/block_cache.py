"""Applies a function to a long array that only grows at its end, and keeps the results for the next time."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Callable, Sequence

import numpy as np

from components.io import ownership, storage
from components.io.arrays import large_zeros, load_arrays, save_arrays

ROWS_A_BLOCK = 32_768
_FILE_NAME = re.compile(r"[0-9a-f]{32}\.npz")


def settled_rows(rows: int) -> int:
    """Returns how many of the first rows to fit a function to, so that it stays while some more are added."""
    if rows < ROWS_A_BLOCK:
        return rows
    # All but the two highest bits go, so it changes when the rows have grown by a third or a half.
    low_bits = rows.bit_length() - 2
    return rows >> low_bits << low_bits


def _file_name(arrays: Sequence[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return f"{digest.hexdigest()[:32]}.npz"


@dataclasses.dataclass(frozen=True)
class BlockCache:
    """Has a file for each full block, named by all that it depends on. So no result depends on the cache."""

    # Without one, nothing is kept.
    folder: str | None = None

    def below(self, name: str) -> "BlockCache":
        """Returns the cache for one function."""
        return BlockCache(self.folder and storage.join(self.folder, name))

    def map(
        self, function: Callable[[np.ndarray], np.ndarray], parameters: Sequence[np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """Returns the function's row for each of `rows`. It may depend on the `parameters` alone."""
        # As part of each name, it also tells one version of the function from another.
        example = function(rows[:1])
        results = large_zeros((len(rows), *example.shape[1:]), example.dtype.type)
        in_use = set()
        for start in range(0, len(rows), ROWS_A_BLOCK):
            block = rows[start : start + ROWS_A_BLOCK]
            if self.folder and len(block) == ROWS_A_BLOCK:
                name = _file_name([*parameters, example, block])
                in_use.add(name)
                values = _kept(storage.join(self.folder, name), function, block)
            else:
                values = function(block)
            results[start : start + ROWS_A_BLOCK] = values
        if self.folder and in_use:
            for name in set(filter(_FILE_NAME.fullmatch, storage.list_names(self.folder))) - in_use:
                ownership.remove(storage.join(self.folder, name))
        return results


NO_CACHE = BlockCache()


def _kept(location: str, function: Callable[[np.ndarray], np.ndarray], block: np.ndarray) -> np.ndarray:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return load_arrays(location)["values"]
    values = function(block)
    save_arrays(location, {"values": values})
    return values
