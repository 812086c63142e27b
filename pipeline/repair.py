"""Finds what is damaged in a root, and mends it. Nothing is deleted: damaged files move to `damaged/`."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

from components.artifacts import acceptance, ledger, ledger_copy, ledger_entry, sampled, searches, suggested
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.model_card import ModelCard
from components.errors import EverlensError
from components.io import own_names, storage, tables
from components.io.documents import DamagedError, Journal
from components.io.root import Root
from components.registry import publishing, serving
from components.registry.versions import GRAPH_FILE, RECORD_FILE, VersionRecord, damage
from components.runs import outcomes
from components.runs.make_room import set_aside

_REASON = "everlens doctor --repair"


@dataclasses.dataclass(frozen=True)
class Fault:
    text: str
    # What a repair does, in words and in deed. None if only the owner can mend it.
    remedy: str = ""
    mend: Callable[[], object] | None = None


def _set_aside(root: Root, *locations: str) -> None:
    for location in filter(storage.exists, locations):
        set_aside(root, location)


def _set_models_aside(root: Root, *model_dirs: str) -> None:
    """Moves the models' own files, the graph first. What their owner has added stays where it is."""
    for model_dir in model_dirs:
        files = [storage.join(model_dir, name) for name in storage.list_files(model_dir)]
        own = [file for file in files if own_names.has_own_name(file, model_dir)]
        set_aside(root, *sorted(own, key=lambda file: not file.endswith(GRAPH_FILE)))
        storage.remove_empty_folders(model_dir)


def _is_published(root: Root, version: int) -> bool:
    """Returns whether Everlens made that version's folder. The history may have lost its entry."""
    has_record = storage.exists(storage.join(root.serving(version), RECORD_FILE))
    return has_record or serving.publication(root, version) is not None


def _torn(root: Root, location: str, mend: Callable[[], object] | None = None, more: str = "") -> Fault:
    return Fault(
        f"{location} is damaged.",
        f"It moves to damaged/.{more}",
        mend or functools.partial(_set_aside, root, location),
    )


def _damaged_entries(journal: Journal) -> list[int]:
    return [number for number in journal.numbers() if journal.read_if_whole(number) is None]


def _torn_records(root: Root) -> Iterator[Fault]:
    """Yields the damaged files that a root can do without."""
    for journal in (outcomes.run_history(root), acceptance.journal(root), searches.journal(root)):
        for number in _damaged_entries(journal):
            yield _torn(root, journal.location(number))
    entries = ledger_entry.journal(root)
    for number in _damaged_entries(entries):
        if number != entries.newest_number():
            yield _torn(root, entries.location(number))
    for location in (*suggested.damaged_files(root), *sampled.damaged_files(root)):
        yield _torn(root, location)


def _torn_history(root: Root) -> Iterator[Fault]:
    history = serving.history(root)

    def replace_newest(location: str) -> None:
        _set_aside(root, location)
        publishing.hold(root, f"{_REASON}: the newest entry of this history was damaged.")

    for number in _damaged_entries(history):
        location = history.location(number)
        if number != history.newest_number():
            yield _torn(root, location)
            continue
        more = " It may have been a rollback, so publishing is held until `everlens release`."
        yield _torn(root, location, functools.partial(replace_newest, location), more)


def _rolled_back_from(root: Root) -> set[int | None]:
    """Returns the versions that a rollback left, and those of which they were copies."""
    history = serving.history(root)
    events = list(filter(None, map(history.read_if_whole, history.numbers())))
    left = {old.version for old, new in itertools.pairwise(events) if new.action == "rollback"}
    return left | {event.restored for event in events if event.version in left}


def _replacement(root: Root, broken: int, published: list[int]) -> int | None:
    """Returns a whole version to serve: the broken one's original or fallback, or else the newest."""
    event = serving.publication(root, broken)
    choices = [event.restored, event.fallback] if event else []
    unwanted = _rolled_back_from(root)
    choices += [version for version in reversed(published) if version not in unwanted]
    for version in choices:
        if version and not damage(root.serving(version), read_content=True):
            return version
    return None


def _broken_model(root: Root) -> Iterator[Fault]:
    _, served = serving.current(root)
    if served is None:
        return
    problem = damage(served.model_dir, read_content=True)
    if not problem:
        return
    if not _is_published(root, served.version):
        yield Fault(f"{served.model_dir} holds a model that Everlens did not publish. Move it away.")
        return
    published = [version for version in serving.stored_versions(root) if _is_published(root, version)]
    replacement = _replacement(root, served.version, published)

    def roll_back() -> None:
        publishing.rollback(root, replacement, f"{_REASON}: {problem}.")
        _set_models_aside(root, served.model_dir)

    def withdraw() -> None:
        _set_models_aside(root, served.model_dir, *map(root.serving, reversed(published)))
        publishing.withdraw(root, f"{_REASON}: {problem}.")

    text = f"The served model {served.model_dir} cannot be read: {problem}."
    if replacement:
        remedy = f"Version {replacement} is served again, and publishing is held until `everlens release`."
        yield Fault(text, remedy, roll_back)
    else:
        remedy = "No version is left to go back to, so the next run trains a first model, on the same splits."
        yield Fault(text, remedy, withdraw)


def _damaged_miniatures(root: Root, names: Iterable[str], folder: str) -> list[str]:
    """Returns the names of those files of miniatures that are gone from a folder, or damaged there."""
    damaged = []
    for name in names:
        try:
            ledger.saved_miniatures(root, [name], folder).verify()
        except EverlensError:
            damaged.append(name)
    return damaged


def _whole_copy(root: Root, model_dir: str | None) -> LedgerEntry | None:
    """Returns the entry of the ledger's copy, unless that is older than what it would replace."""
    try:
        copy = ledger_entry.read_entry(root, ledger_copy.entry_location(root))
        ledger.read(root, copy, ledger_copy.folder(root))
    except (OSError, EverlensError):
        return None
    lost = _damaged_miniatures(root, copy.miniature_files, root.state("ledger"))
    if _damaged_miniatures(root, lost, ledger_copy.folder(root)):
        return None
    if copy.generation < ledger_entry.journal(root).newest_number():
        return None
    if model_dir is None:
        return copy
    is_same_ledger = ModelCard.of(model_dir).ledger in ("", copy.ledger)
    return copy if is_same_ledger and copy.generation >= VersionRecord.of(model_dir).generation else None


def _restore_ledger(root: Root, copy: LedgerEntry) -> None:
    lost = _damaged_miniatures(root, copy.miniature_files, root.state("ledger"))
    for name in (*map(copy.file_name, copy.layout.files), *lost):
        _set_aside(root, root.state("ledger", name))
        storage.copy_file(storage.join(ledger_copy.folder(root), name), root.state("ledger", name))
    journal = ledger_entry.journal(root)
    if copy.generation not in journal.numbers() or journal.read_if_whole(copy.generation) != copy:
        location = journal.location(copy.generation)
        _set_aside(root, location)
        # As it is, since it must have the format of its files.
        storage.create_if_absent(location, storage.read_bytes(ledger_copy.entry_location(root)))
    ledger.migrate(root)


def _broken_ledger(root: Root) -> Iterator[Fault]:
    _, served = serving.current(root)
    model_dir = served.model_dir if served and not damage(served.model_dir) else None
    try:
        ledger_entry.newest_whole(root, ModelCard.of(model_dir).ledger if model_dir else "")
        if accepted := ledger.load(root):
            accepted.miniatures.verify()
            accepted.miniatures.of(tables.column(accepted.pictures, "id"), "sketch")
    except EverlensError as error:
        text = str(error).replace(f"Try `{_REASON}`, or restore", "Restore")
        copy = _whole_copy(root, model_dir)
        if copy:
            remedy = "The store's copy of the ledger takes its place."
            yield Fault(
                text.partition(" Without it")[0], remedy, functools.partial(_restore_ledger, root, copy)
            )
        else:
            yield Fault(text)
    else:
        yield from _broken_copy(root)


def _broken_copy(root: Root) -> Iterator[Fault]:
    """An acceptance copies only new miniatures, so nothing else would renew a damaged copy."""
    _, entry = ledger_entry.journal(root).head()
    folder = ledger_copy.folder(root)
    for name in _damaged_miniatures(root, entry.miniature_files if entry else (), folder):
        copy = storage.join(folder, name)
        if storage.exists(copy):
            mend = functools.partial(_copy_again, root, root.state("ledger", name), copy)
            yield Fault(
                f"{copy}, a copy of part of the split ledger, is damaged.", "It is copied again.", mend
            )


def _copy_again(root: Root, original: str, copy: str) -> None:
    _set_aside(root, copy)
    storage.copy_file(original, copy)


def faults(root: Root) -> Iterator[Fault]:
    """Yields one at a time, so that a caller who mends each lets the later checks see a readable root."""
    yield from _torn_records(root)
    yield from _torn_history(root)
    with contextlib.suppress(DamagedError):
        yield from _broken_model(root)
        yield from _broken_ledger(root)
