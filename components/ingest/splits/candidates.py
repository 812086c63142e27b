"""Finds the images that are worth aligning with an image, however either is mirrored or turned."""

from typing import NamedTuple

import numpy as np

from components.images.edge_embeddings import EdgeEmbeddings
from components.images.thumbnails import ORIENTATIONS
from components.ingest.splits.neighbours import Neighbours
from components.io.block_cache import BlockCache

# The index holds each image upright. Many queries are asked only in their likeliest orientations.
_MANY_QUERIES = 10_000
_LIKELIEST = 2
_QUERIES_AT_ONCE = 4096


class Candidates(NamedTuple):
    """Each field starts with [queries, ranks]."""

    # Between the embeddings. It is infinite where no image was found.
    distances: np.ndarray
    # The query's row and the candidate's.
    rows: np.ndarray
    # How each of the two must be turned to agree.
    orientations: np.ndarray


def _index(
    embeddings: EdgeEmbeddings, among: np.ndarray, query_count: int, cache: BlockCache
) -> tuple[Neighbours, np.ndarray]:
    """Returns an index of upright images, and the orientation in which each image is upright."""
    rows = np.arange(len(embeddings))
    upright = embeddings.orientations(rows)[:, 0].copy()
    return Neighbours(embeddings.vectors(rows, upright), among, query_count, cache), upright


def find(
    thumbnails: np.ndarray, queries: np.ndarray, among: np.ndarray, ranks: list[int], cache: BlockCache
) -> Candidates:
    """Returns each query's neighbours of these ranks, from 0. `queries` and `among` are rows."""
    embeddings = EdgeEmbeddings(thumbnails, cache.below("edges"))
    tried = ORIENTATIONS if len(queries) <= _MANY_QUERIES else _LIKELIEST
    index, upright = _index(embeddings, among, len(queries) * tried, cache.below("edge-cells"))
    # One of the nearest may be the query itself.
    count = max(ranks) + 2
    shape = (len(queries), len(ranks))
    result = Candidates(
        distances=np.empty(shape, np.float32),
        rows=np.empty((*shape, 2), np.int32),
        orientations=np.empty((*shape, 2), np.int8),
    )
    order = index.order(queries)
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        batch = order[start : start + _QUERIES_AT_ONCE]
        rows = queries[batch]
        orientations = embeddings.orientations(rows)[:, :tried]
        distances, neighbours = index.nearest(
            embeddings.vectors(rows.repeat(tried), orientations.ravel()), count
        )
        # One row for each query, with the neighbours of all its orientations.
        distances = distances.reshape(len(rows), -1)
        neighbours = neighbours.reshape(len(rows), -1)
        distances[(neighbours < 0) | (neighbours == rows[:, None])] = np.inf
        chosen = np.argsort(distances, axis=1, kind="stable")[:, ranks]
        neighbours = np.take_along_axis(neighbours, chosen, axis=1)
        result.distances[batch] = np.take_along_axis(distances, chosen, axis=1)
        result.rows[batch, :, 0] = rows[:, None]
        result.rows[batch, :, 1] = np.where(neighbours >= 0, neighbours, among[-1])
        result.orientations[batch, :, 0] = np.take_along_axis(orientations, chosen // count, axis=1)
        result.orientations[batch, :, 1] = upright[result.rows[batch, :, 1]]
    return result
