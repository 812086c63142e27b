"""The cache of results for an array that grows at its end."""

import numpy as np
import pytest

from components.io import block_cache
from components.io.block_cache import BlockCache, settled_rows


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "store/neighbours/edges"
    path.mkdir(parents=True)
    return path


@pytest.fixture
def doubled(folder, monkeypatch):
    """Returns a function that multiplies rows through the cache, and says how many it had to compute."""
    monkeypatch.setattr(block_cache, "ROWS_A_BLOCK", 10)

    def run(rows, factor=2):
        computed = []

        def multiply(block):
            computed.append(len(block))
            return factor * block

        results = BlockCache(str(folder)).map(multiply, [np.array([factor])], rows)
        assert results.tolist() == (factor * rows).tolist()
        # The first call only shows the shape of a result.
        return sum(computed[1:])

    return run


def test_only_the_rows_after_the_last_full_block_are_computed_again(doubled):
    assert [doubled(np.arange(count)) for count in (35, 35, 47)] == [35, 5, 17]


def test_another_row_or_parameter_is_computed_and_the_stale_blocks_go(doubled, folder):
    (folder / "notes.txt").write_text("the owner's")
    rows = np.arange(30)
    doubled(rows)
    rows[15] = -1
    assert (doubled(rows), doubled(rows, factor=3)) == (10, 30)
    assert len(list(folder.glob("*.npz"))) == 3 and (folder / "notes.txt").exists()


def test_a_torn_block_is_computed_again(doubled, folder):
    doubled(np.arange(20))
    file = next(folder.iterdir())
    file.write_bytes(file.read_bytes()[:100])
    assert [doubled(np.arange(20)) for _ in range(2)] == [10, 0]


def test_the_settled_rows_are_most_of_them_and_seldom_change():
    counts = np.geomspace(40_000, 10_000_000, 500).astype(int).tolist()
    settled = [settled_rows(count) for count in counts]
    assert all(count * 2 / 3 <= first <= count for first, count in zip(settled, counts, strict=True))
    assert len(set(settled)) <= 17 and settled_rows(5000) == 5000
