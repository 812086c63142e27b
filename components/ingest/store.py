"""The layout of `store/`, and which of its files the latest data needs. All of them can be rebuilt."""

import contextlib
import secrets
import time
from collections.abc import Collection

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
# What the last evaluation's models said about the test shards.
PREDICTIONS_FILE = "predictions.npz"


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


def unused(root: Root, spare: Collection[str] = ()) -> list[str]:
    """The locations under `store/` that the latest data does not need, less those in `spare`."""
    names = (FACTS_FILE, PLACES_FILE, IN_USE_FILE, LATEST_FILE, PREDICTIONS_FILE, *InUse.of(root).holders)
    needed = {root.store(name) for name in names}
    if surveyed := latest_survey(root):
        needed |= {surveyed.listing, surveyed.table, root.store(RETRIES, surveyed.fingerprint)}
    for name in storage.list_names(root.store(ACTIVATIONS)):
        if root.store(SHARDS, name.rpartition(".")[0]) in needed:
            needed.add(root.store(ACTIVATIONS, name))
    spared = tuple(f"{location}/" for location in spare)
    locations = map(root.store, storage.list_files(root.store()))
    return [it for it in locations if it not in needed and not f"{it}/".startswith(spared)]
