"""Keeps the last search for groups, so that a run after `everlens check` does not repeat it."""

import contextlib
import hashlib

import numpy as np
import pyarrow as pa

from components.artifacts import store
from components.artifacts.miniatures import Miniatures
from components.artifacts.plan import RunPlan
from components.ingest.splits import grouping, related
from components.ingest.splits.grouping import Grouping, GroupingInput
from components.io import tables
from components.io.arrays import load_arrays, save_arrays
from components.io.block_cache import BlockCache
from components.io.root import Root

# The ledger's columns that a search changes. An id stands for all of its picture's appearance.
_CHANGED = ("family", "related", "searched")
_READ = ("id", "split", "group", "lacks_appearance", *_CHANGED)


def neighbour_cache(root: Root) -> BlockCache:
    return BlockCache(root.store(store.NEIGHBOURS))


def _key(plan: RunPlan, pictures: pa.Table, source: GroupingInput) -> np.ndarray:
    *numbers, tag_sets, sound = source
    digest = hashlib.sha256(f"{plan.code_version} {plan.stored_size} {tag_sets} {sound}".encode())
    columns = [tables.column(pictures, name) for name in _READ]
    for values in map(np.asarray, [*columns, *numbers]):
        digest.update(b"%d " % values.size + values.tobytes())
    return np.array(digest.hexdigest())


def find_groups(
    plan: RunPlan, align: related.Align, pictures: pa.Table, miniatures: Miniatures, source: GroupingInput
) -> tuple[pa.Table, Grouping]:
    """Returns what `grouping.find_groups` does."""
    location = plan.root.store(store.TIES_FILE)
    key = _key(plan, pictures, source)
    with contextlib.suppress(OSError, ValueError, KeyError):
        kept = load_arrays(location)
        if kept["key"] == key:
            pictures_then = tables.with_columns(pictures, **{name: kept[name] for name in _CHANGED})
            return pictures_then, Grouping(kept["groups"], *kept["counts"].tolist())

    pictures, result = grouping.find_groups(pictures, miniatures, source, align, neighbour_cache(plan.root))
    groups, *counts = result
    columns = {name: tables.column(pictures, name) for name in _CHANGED}
    save_arrays(location, {"key": key, "groups": groups, "counts": np.array(counts), **columns})
    return pictures, result
