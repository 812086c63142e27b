"""The layout of `store/`. All of its files can be rebuilt."""

import contextlib
import re
import secrets
import time

from components.errors import EverlensError
from components.io import own_names, storage
from components.io.documents import Document
from components.io.root import Root

# The index: what each file's content is, where each picture's record lies, and which records are wanted.
FACTS_FILE = "facts.parquet"
PLACES_FILE = "places.parquet"
IN_USE_FILE = "in-use.json"
# Finished records, freshly decoded ones, and what finished decoding tasks found.
SHARDS = "shards"
PACKS = "packs"
DECODED = "decoded"
# The miniatures of the pictures that each decoding task found.
MINIATURES = "miniatures"
# Listings of the source, ledgers that wait for the data check, and what Beam's workers are handed.
LISTINGS = "listings"
PROPOSALS = "proposals"
TASKS = "tasks"
# What the Trainer computed from a shard, under the shard's name and one more suffix.
ACTIVATIONS = "activations"
# A folder for each backbone and view that images have been through.
EMBEDDINGS = "embeddings"
# Names the folder in it that `suggest` and `review` last used.
LABELLING_KEY_FILE = "labelling-key.txt"
# What the last evaluation's models said about the test shards.
PREDICTIONS_FILE = "predictions.npz"
# What the last search for near-duplicates and related images found.
TIES_FILE = "ties.npz"
# What the index of those searches computed about old pictures, in blocks.
NEIGHBOURS = "neighbours"
# The last student that `export --small` taught.
STUDENT_FILE = "student.npz"
# A second copy of the newest ledger.
LEDGER_COPY = "ledger-copy"


class InUse(Document):
    """The files that hold the latest data, relative to `store/`."""

    record_files: list[str] = []
    miniature_files: list[str] = []

    @classmethod
    def of(cls, root: Root) -> "InUse":
        with contextlib.suppress(OSError, EverlensError):
            return cls.load(root.store(IN_USE_FILE))
        return cls()


def fixed_files(root: Root) -> list[str]:
    """Returns the files that each run replaces, and that are therefore always in use."""
    names = (FACTS_FILE, PLACES_FILE, IN_USE_FILE, LABELLING_KEY_FILE, PREDICTIONS_FILE, TIES_FILE)
    return [root.store(name) for name in (*names, STUDENT_FILE)]


def records_in_use(root: Root) -> list[str]:
    """Returns the latest data's files of records, and what the Trainer computed from them."""
    record_files = set(InUse.of(root).record_files)
    files = [root.store(name) for name in record_files]
    for name in storage.list_names(root.store(ACTIVATIONS)):
        shard = name.rpartition(".")[0]
        if f"{SHARDS}/{shard}" in record_files:
            files.append(root.store(ACTIVATIONS, name))
    return files


def miniatures_in_use(root: Root) -> list[str]:
    return [root.store(name) for name in InUse.of(root).miniature_files]


def neighbours_in_use(root: Root) -> list[str]:
    """Returns all but drafts. A search removes the blocks that it no longer needs."""
    files = (root.store(NEIGHBOURS, name) for name in storage.list_files(root.store(NEIGHBOURS)))
    return [file for file in files if not own_names.is_draft(file)]


def new_name() -> str:
    """Returns a unique name that starts with the time."""
    return f"{int(time.time())}-{secrets.token_hex(6)}"


def is_new_name(name: str, extension: str) -> bool:
    """Returns whether `new_name` gave it. A folder's other files are its owner's, and are not read."""
    return re.fullmatch(own_names.NEW_NAME + re.escape(extension), name) is not None
