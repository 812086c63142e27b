"""Keeps a pool's inspections up to date: each file once, and after a retrain only the best again."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pipeline.labelling.anomalies.inspections import Inspections
from pipeline.labelling.anomalies.inspector import MOST_KEPT, Inspector
from pipeline.labelling.anomalies.selection import KnownDefects, ranking
from pipeline.labelling.pool import empty_pool, list_pool
from pipeline.labelling.project_images import ProjectImages


class InspectedPool(NamedTuple):
    """The images that the model has inspected. Those that earlier models ranked low are not among them."""

    paths: list[str]
    inspections: Inspections
    unreadable: int
    # The images that could have been picked. Those that only an earlier model saw have no path here.
    size: int


def _without_repeats(inspections: Inspections, labelled_ids: list[int]) -> Inspections:
    """Returns each picture once. A labelled one stays only if there is no other, to be turned down later."""
    first = inspections.where(np.unique(inspections.picture_ids, return_index=True)[1])
    is_new = ~np.isin(first.picture_ids, labelled_ids)
    return first.where(is_new) if is_new.any() else first


def inspected_pool(
    folder: str,
    left_out: Collection[str],
    images: ProjectImages,
    inspector: Inspector,
    known: KnownDefects | None,
    count: int,
) -> InspectedPool:
    """Inspects each new file, and again the best that an earlier model saw, until the picks are current."""
    paths, threads = list_pool(folder, left_out, images.encoder)
    store = inspector.store(folder, list(paths))
    tried: set[int] = set()

    def inspect(ids: set[int]) -> None:
        tried.update(ids)
        for part in inspector.of_files(paths, threads, ids):
            store.add(part)

    inspect(paths.keys() - set(store.ids()))
    readable = len(store.ids())
    if not readable:
        raise empty_pool(folder)
    while True:
        pool = _without_repeats(store.latest(), list(images.entries))
        is_current = pool.models == inspector.model
        # A file may have gone since it was listed.
        is_stale = ~is_current & ~np.isin(pool.ids, list(tried))
        if not is_stale.any():
            break
        order = ranking(pool, known)
        best = np.fromiter(itertools.islice(order, max(MOST_KEPT, 2 * count)), np.intp)
        due = best[is_stale[best]]
        are_picks_current = is_current.sum() >= MOST_KEPT and not is_stale[best[: 2 * count]].any()
        if are_picks_current or not len(due):
            break
        inspect(set(pool.ids[due].tolist()))
    store.compact()
    inspector.kept.prune(pool)
    current = pool.where(is_current)
    current_paths = [paths[file_id] for file_id in current.ids.tolist()]
    return InspectedPool(current_paths, current, len(paths) - readable, len(pool.ids))
