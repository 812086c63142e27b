"""Nearest neighbours by Faiss, at a cost that grows as n log n."""

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from components.io.arrays import row_blocks
from components.io.block_cache import NO_CACHE, BlockCache, settled_rows

# With this few vectors or queries, comparing all pairs is as quick as building an index.
_EXACT_UP_TO = 8192
_MOST_EXACT_PAIRS = 1_000_000_000
# Large cells keep the graph of their centres in the processor's cache.
_CELL_SIZE = 512
# Few queries can each afford more cells, up to so many comparisons in all.
_COMPARISONS = 50_000_000
_FEWEST_CELLS_SEARCHED = 3
_MOST_CELLS_SEARCHED = 16
# The newest rows are at most half as many as the others, so a cell with more than this share is crowded.
_CROWDING_SHARE = 0.75


def _graph(centres: np.ndarray) -> faiss.IndexHNSWFlat:
    """Returns a graph that finds the nearest centres."""
    graph = faiss.IndexHNSWFlat(centres.shape[1], 16)
    threads = faiss.omp_get_max_threads()
    # Several threads could build another graph each time.
    faiss.omp_set_num_threads(1)
    try:
        graph.add(centres)
    finally:
        faiss.omp_set_num_threads(threads)
    return graph


class _Cells:
    """Each vector's cell, around a sample of the first `count` vectors."""

    def __init__(self, vectors: np.ndarray, count: int, cache: BlockCache) -> None:
        self.centres = vectors[np.random.default_rng(0).choice(count, count // _CELL_SIZE, replace=False)]
        self.graph = _graph(self.centres)
        self.numbers = cache.map(self._nearest, [self.centres], vectors)
        self._count = count

    def _nearest(self, vectors: np.ndarray) -> np.ndarray:
        return self.graph.assign(vectors, 1)[:, 0].astype(np.int32)

    def are_crowded(self) -> bool:
        """Returns whether the later vectors pile up in a cell, as those of a new camera or product do."""
        earlier = np.bincount(self.numbers[: self._count], minlength=len(self.centres))
        later = np.bincount(self.numbers[self._count :], minlength=len(self.centres))
        return bool((later > _CROWDING_SHARE * earlier + _CELL_SIZE / 2).any())


def _cells_of(vectors: np.ndarray, cache: BlockCache) -> _Cells:
    cells = _Cells(vectors, settled_rows(len(vectors)), cache)
    # A search looks at only a part of a crowded cell, and would miss copies.
    return _Cells(vectors, len(vectors), NO_CACHE) if cells.are_crowded() else cells


def _empty_index(cells: _Cells, query_count: int) -> faiss.IndexIVF:
    graph = cells.graph
    half_precision = faiss.ScalarQuantizer.QT_fp16
    index = faiss.IndexIVFScalarQuantizer(
        graph, graph.d, graph.ntotal, half_precision, faiss.METRIC_L2, False
    )
    # Faiss demands it, though there is nothing left to learn.
    index.train(cells.centres)
    affordable = _COMPARISONS // (query_count * _CELL_SIZE)
    index.nprobe = min(max(affordable, _FEWEST_CELLS_SEARCHED), _MOST_CELLS_SEARCHED)
    # A few cells are far larger than the rest, and more so the more there are.
    index.max_codes = 2 * len(cells.numbers) // graph.ntotal * index.nprobe
    return index


class Neighbours:
    def __init__(self, vectors: np.ndarray, among: np.ndarray, query_count: int, cache: BlockCache) -> None:
        """Indexes the rows `among` of float32 vectors, in the way that is quickest for so many queries."""
        self._among = among
        self._cells: np.ndarray | None = None
        has_few_queries = query_count <= _EXACT_UP_TO and len(among) * query_count <= _MOST_EXACT_PAIRS
        if len(among) <= _EXACT_UP_TO or has_few_queries:
            self._index: faiss.Index = faiss.IndexFlatL2(vectors.shape[1])
            self._index.add(vectors[among])
            return
        cells = _cells_of(vectors, cache)
        self._cells = cells.numbers
        self._index = _empty_index(cells, query_count)
        for block in row_blocks(len(among), vectors.shape[1]):
            rows = among[block]
            add_preassigned(self._index, vectors[rows], self._cells[rows].astype(np.int64))

    def order(self, rows: np.ndarray) -> np.ndarray:
        """Returns the order of the rows by their cell. Asked in it, their neighbours are in the cache."""
        return np.arange(len(rows)) if self._cells is None else np.argsort(self._cells[rows], kind="stable")

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns distances and rows, [queries, count], nearest first. A missing neighbour's row is -1."""
        squares, places = self._index.search(queries, count)
        return np.sqrt(squares.clip(0)), np.where(places >= 0, self._among[places], -1)
