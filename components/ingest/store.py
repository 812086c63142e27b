"""The layout of `store/`, and which of its files the latest data needs. All of them can be rebuilt."""

import contextlib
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


def unused(root: Root, *, spare_records: bool = False) -> list[str]:
    """The locations under `store/` that the latest data does not need."""
    names = (FACTS_FILE, PLACES_FILE, IN_USE_FILE, LATEST_FILE, *InUse.of(root).holders)
    needed = {root.store(name) for name in names}
    if surveyed := latest_survey(root):
        needed |= {surveyed.listing, surveyed.table, root.store(RETRIES, surveyed.fingerprint)}
    for name in storage.list_names(root.store(ACTIVATIONS)):
        if root.store(SHARDS, name.rpartition(".")[0]) in needed:
            needed.add(root.store(ACTIVATIONS, name))
    spared = (SHARDS, PACKS, DECODED, ACTIVATIONS) if spare_records else ()
    found = (name for name in storage.list_files(root.store()) if name.partition("/")[0] not in spared)
    return [location for location in map(root.store, found) if location not in needed]
