"""Gathers one array, which may be larger than memory, from rows that arrive in any order."""

import numpy as np

from components.io.arrays import large_zeros
from components.sampling import ranks

_BLOCK_BYTES = 32 << 20


class RowsById:
    """Has a row for each of some distinct ids. Of several rows for one id, the last counts.

    Rows that went straight to their places would have the system write a temporary file again and again.
    So each block of the array fills from its start, and is put in order at the end.
    """

    def __init__(self, ids: np.ndarray, dtype: type) -> None:
        self._order = np.argsort(ids).astype(np.int32)
        self._sorted_ids = ids[self._order]
        self._dtype = dtype
        # Where each row waits, or -1.
        self._slots = np.full(len(ids), -1, np.int32)
        self._values: np.ndarray = np.zeros((0, 0), dtype)
        self._rows_a_block = 1
        self._next_free = np.zeros(0, np.int64)

    @property
    def is_filled(self) -> np.ndarray:
        return self._slots >= 0

    def _allocate(self, row_shape: tuple[int, ...]) -> None:
        self._values = large_zeros((len(self._slots), *row_shape), self._dtype)
        self._rows_a_block = max(_BLOCK_BYTES // self._values[0].nbytes, 1)
        self._next_free = np.arange(0, len(self._slots), self._rows_a_block)

    def _slots_of(self, rows: np.ndarray) -> np.ndarray:
        new = np.unique(rows[self._slots[rows] < 0])
        blocks = new // self._rows_a_block
        self._slots[new] = self._next_free[blocks] + ranks(blocks)
        self._next_free += np.bincount(blocks, minlength=len(self._next_free))
        return self._slots[rows]

    def fill(self, ids: np.ndarray, values: np.ndarray) -> None:
        """Takes the rows that it has a place for."""
        if not len(self._slots):
            return
        if not len(self._values):
            self._allocate(values.shape[1:])
        places = np.searchsorted(self._sorted_ids, ids).clip(max=len(self._slots) - 1)
        has_place = self._sorted_ids[places] == ids
        self._values[self._slots_of(self._order[places[has_place]])] = values[has_place]

    def finish(self, is_kept: np.ndarray) -> np.ndarray:
        """Returns those of the filled rows, in the order of the ids. They are moved in place, so ask once."""
        kept = 0
        for start in range(0, len(self._values), self._rows_a_block):
            block = slice(start, start + self._rows_a_block)
            slots = self._slots[block][is_kept[block]]
            self._values[kept : kept + len(slots)] = self._values[slots]
            kept += len(slots)
        return self._values[:kept]
