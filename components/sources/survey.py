"""A quick look at the source: what it holds, and whether that has changed. It decodes next to nothing."""

import contextlib
import dataclasses
import functools
import hashlib
import json

from components.artifacts.ledger_entry import ends_as_parquet
from components.artifacts.store import LISTINGS, new_name
from components.config.data import DataSettings
from components.errors import EverlensError, InvalidError
from components.io import storage
from components.io.documents import Document
from components.io.root import Root
from components.io.text import UndecodableText
from components.sources import label_files, task_choice
from components.sources.detect import Source, find_source
from components.sources.entry import Entry
from components.sources.surveyed import Survey, reader_key

LATEST_FILE = "latest.json"
RETRIES = "retries"
# The keys that change what the same files give.
_LABELLING_KEYS = {
    "normal",
    "labels",
    "columns",
    "rename",
    "retire",
    "group_pattern",
    "encoding",
    "label_pattern",
    "exclude",
    "find_masks",
}


class _Latest(Document):
    """Which survey was the last, and what the source's listing then looked like."""

    name: str
    stamp: str | None


def _latest(root: Root) -> tuple[Survey | None, str | None]:
    with contextlib.suppress(OSError, EverlensError):
        latest = _Latest.load(root.store(LATEST_FILE))
        location = root.store(LISTINGS, f"{latest.name}.json")
        surveyed = Survey.load(location).model_copy(update={"listing": location})
        if ends_as_parquet(surveyed.table):
            return surveyed, latest.stamp
    return None, None


def latest_survey(root: Root) -> Survey | None:
    return _latest(root)[0]


def _retry_note(root: Root, fingerprint: str) -> str:
    return root.store(RETRIES, fingerprint[:32])


def retry_next_time(root: Root, fingerprint: str) -> None:
    """Notes that files could not be read as listed, so the same listing must not count as unchanged."""
    storage.write_bytes(_retry_note(root, fingerprint), f"{fingerprint[32:]}+".encode())


def _stamp(source: Source, data: DataSettings, asked_task: str) -> str | None:
    """Returns a digest of the files and of the keys that say how to read them, if the files are at rest."""
    of_files = source.stamp()
    if of_files is None:
        return None
    parts = [of_files, data.model_dump(include=_LABELLING_KEYS), reader_key(data), asked_task]
    if data.task == "anomaly":
        parts.append(data.task)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _surveyed_anew(
    source: Source, data: DataSettings, root: Root, previous: Survey | None, stamp: str | None, *, saves: bool
) -> Survey:
    # Loads NumPy, Arrow and Pillow, which take longer than all the rest when nothing has changed.
    from components.io import tables
    from components.sources import file_rows, rescan

    name = new_name()
    try:
        surveyed, listing = rescan.rescan(source, data, root, previous, root.store(LISTINGS, f"{name}.json"))
    except UndecodableText as error:
        raise InvalidError(f"A name in {data.source}, at {error}. Rename it, or set data.encoding.") from None
    if saves:
        tables.write(listing, surveyed.table)
        surveyed.save(surveyed.listing)
        latest = _Latest(name=name, stamp=stamp if file_rows.are_settled(listing) else None)
        latest.save(root.store(LATEST_FILE))
    return surveyed


def _corrections(source: Source, data: DataSettings, root: Root) -> list[Entry]:
    try:
        return label_files.entries(data, root.location, source)
    except InvalidError:
        # They may be tags, for a source that has not yet shown its own.
        if data.task == "auto":
            from components.sources import listing

            with contextlib.suppress(InvalidError, UndecodableText):
                listing.build(source, data, listing.SCHEMA.empty_table())
        raise


def _under_task(data: DataSettings, root: Root, asked_task: str, *, read_only: bool) -> Survey:
    source = find_source(data, root.location)
    label_files.refuse_nested_ones(data, root.location)
    source = dataclasses.replace(source, labels=_corrections(source, data, root))
    stamp = _stamp(source, data, asked_task)
    surveyed, latest_stamp = _latest(root)
    if surveyed is None or stamp is None or stamp != latest_stamp:
        surveyed = _surveyed_anew(source, data, root, surveyed, stamp, saves=not read_only)
    return surveyed


def survey(data: DataSettings, root: Root, *, read_only: bool = False) -> Survey:
    """Returns what the source holds. Raises InvalidError if it is missing, unclear, or teaches nothing."""
    reader = functools.partial(_under_task, root=root, asked_task=data.task, read_only=read_only)
    surveyed = task_choice.read(task_choice.for_root(data, root), reader)
    with contextlib.suppress(FileNotFoundError):
        surveyed.fingerprint += storage.read_bytes(_retry_note(root, surveyed.fingerprint)).decode()
    return surveyed
