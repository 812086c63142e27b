"""The layout of `store/`, and which of its files the latest data needs. All of them can be rebuilt."""

import contextlib
import os
import secrets
import time

from components import storage
from components.documents import Document
from components.errors import EverlensError
from components.ingest.survey import LATEST_FILE, RETRIES, latest_survey
from components.root import Root

FACTS_FILE, PLACES_FILE, IN_USE_FILE = "facts.parquet", "places.parquet", "in-use.json"
# Finished records, freshly decoded ones, and what finished decoding tasks found.
SHARDS, PACKS, DECODED = "shards", "packs", "decoded"
# What the Trainer computed from a shard, under the shard's name and one more suffix.
ACTIVATIONS = "activations"


class InUse(Document):
    """The files of records that hold the latest data, relative to `store/`."""

    holders: list[str] = []

    @classmethod
    def of(cls, root: Root) -> "InUse":
        with contextlib.suppress(OSError, EverlensError):
            return cls.load(root.store(IN_USE_FILE))
        return cls()


def new_name() -> str:
    """Unique, and starts with the time."""
    return f"{int(time.time())}-{secrets.token_hex(6)}"


def _written(location: str) -> float:
    if storage.is_remote(location):
        seconds = location.rpartition("/")[2].partition("-")[0]
        return int(seconds) + 1 if seconds.isdigit() else 0
    with contextlib.suppress(FileNotFoundError):
        return os.lstat(location).st_mtime
    return 0


def unused(root: Root, *, spare_since: float | None = None) -> list[str]:
    """The locations under `store/` that the latest data does not need.

    `spare_since` is a Unix time. Files written since then are left out, as a run may be using them.
    """
    names = (FACTS_FILE, PLACES_FILE, IN_USE_FILE, LATEST_FILE, *InUse.of(root).holders)
    needed = {root.store(name) for name in names}
    if surveyed := latest_survey(root):
        needed |= {surveyed.listing, surveyed.table, root.store(RETRIES, surveyed.fingerprint)}
    for name in storage.list_names(root.store(ACTIVATIONS)):
        if root.store(SHARDS, name.rpartition(".")[0]) in needed:
            needed.add(root.store(ACTIVATIONS, name))
    locations = (root.store(name) for name in storage.list_files(root.store()))
    return [
        location
        for location in locations
        if location not in needed and (spare_since is None or _written(location) < spare_since)
    ]
