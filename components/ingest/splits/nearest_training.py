"""Each test image's most similar training image, by which an evaluation measures what still leaks."""

import numpy as np
import pyarrow as pa

from components.artifacts import ledger
from components.images import alignment
from components.ingest.splits import candidates
from components.io import tables
from components.io.block_cache import NO_CACHE, BlockCache

# The more test images there are, the fewer candidates each is aligned with.
_ALIGNMENTS = 8000
_FEWEST = 2
_MOST = 8


def nearest_training(
    pictures: pa.Table, thumbnails: np.ndarray, cache: BlockCache = NO_CACHE
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each of a ledger's pictures, that image's id and their similarity, or -1 and NaN."""
    is_live = tables.column(pictures, "live")
    splits = tables.column(pictures, "split")
    training = np.flatnonzero(is_live & (splits == ledger.TRAIN))
    tested = np.flatnonzero(is_live & (splits == ledger.TEST))
    ids = np.full(len(pictures), -1, np.int64)
    similarities = np.full(len(pictures), np.nan, np.float32)
    if not len(training) or not len(tested):
        return ids, similarities

    count = int(np.clip(_ALIGNMENTS // len(tested), _FEWEST, _MOST))
    proposed = candidates.find(thumbnails, tested, training, list(range(count)), cache)
    scores = alignment.similarities(
        thumbnails, proposed.rows.reshape(-1, 2), proposed.orientations.reshape(-1, 2)
    )
    scores = np.where(np.isfinite(proposed.distances), scores.reshape(-1, count), -1)
    nearest = proposed.rows[np.arange(len(tested)), scores.argmax(axis=1), 1]
    ids[tested] = tables.column(pictures, "id")[nearest]
    similarities[tested] = scores.max(axis=1)
    return ids, similarities
