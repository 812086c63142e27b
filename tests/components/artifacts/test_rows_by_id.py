"""Gathering an array from rows that arrive in any order."""

import numpy as np
import pytest

from components.artifacts import rows_by_id
from components.artifacts.rows_by_id import RowsById
from components.io import arrays


@pytest.fixture(autouse=True)
def blocks_of_ten_rows_in_a_file(monkeypatch):
    monkeypatch.setattr(rows_by_id, "_BLOCK_BYTES", 80)
    monkeypatch.setattr(arrays, "_MOST_BYTES_IN_MEMORY", 0)


def test_each_block_is_filled_from_its_start():
    rows = RowsById(np.arange(25), np.int64)
    arriving = np.array([24, 9, 17, 9, 3])
    rows.fill(arriving, arriving)
    assert np.flatnonzero(rows._values).tolist() == [0, 1, 10, 20]


@pytest.mark.parametrize("seed", range(5))
def test_the_kept_rows_follow_the_ids_whatever_else_arrives(seed):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(100)[:45]
    arriving = rng.integers(0, 100, 150)
    rows = RowsById(ids, np.int64)
    for part in np.array_split(arriving, 7):
        rows.fill(part, 1000 + part)
    assert rows.is_filled.tolist() == np.isin(ids, arriving).tolist()
    is_kept = rows.is_filled & (rng.random(45) < 0.9)
    assert rows.finish(is_kept).tolist() == (1000 + ids[is_kept]).tolist()
