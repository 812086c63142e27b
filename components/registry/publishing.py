"""Changes to what is served. Each is one compare-and-swap on the history."""

import contextlib
import os
import re
import secrets
from typing import Any

from components.artifacts.model_card import ModelCard
from components.errors import EverlensError, InvalidError
from components.io import ownership, storage
from components.io.documents import ConflictError
from components.io.root import Root
from components.registry import serving
from components.registry.serving import Event, Served, history, publication
from components.registry.versions import VersionRecord, copy_model, damage, has_graph, remove_model

_INCOMING_NAME = re.compile(r"\.incoming-(\d+)-[0-9a-f]{8}")
# The metrics of a version that the history repeats.
_SCORES = ("accuracy", "mean_average_precision", "f1", "auroc", "false_alarms", "defects_found")


class OutdatedError(EverlensError):
    """The served model is no longer the one that the decision was about."""


def require_still_served(served: Served | None, expected: int | None) -> None:
    version = served.version if served else None
    if version != expected:
        before = f"version {expected}" if expected else "none"
        after = f"version {version}" if version else "none"
        raise OutdatedError(
            f"The served model changed meanwhile, from {before} to {after}, so nothing was published. "
            "Try again."
        )


def finish_interrupted(root: Root) -> bool:
    """Moves the newest version to its number, and returns whether that was still to do."""
    _, event = history(root).head()
    return event is not None and _move_to_its_number(root, event)


def _move_to_its_number(root: Root, event: Event) -> bool:
    incoming = serving.waiting_folder(root, event)
    target = root.serving(event.version)
    if incoming is None:
        return False
    try:
        if storage.is_remote(target):
            copy_model(incoming, target, VersionRecord.of(incoming))
            remove_model(incoming)
        else:
            os.rename(incoming, target)
    except OSError:
        if not has_graph(target):  # Otherwise another process got there first.
            raise
    return True


def abandoned_copies(root: Root) -> list[str]:
    """Returns the incoming folders whose version number has been given out, which nobody can still want."""
    _, served = serving.current(root)
    if served is None:
        return []
    folders = []
    for name in storage.list_names(root.serving()):
        match = _INCOMING_NAME.fullmatch(name)
        if match and int(match[1]) <= served.version and not served.model_dir.endswith(name):
            folders.append(storage.join(root.serving(), name))
    return folders


def _append_while_served(root: Root, event: Event, version: int | None) -> None:
    """Adds the event to the history. Raises OutdatedError if that version is no longer served."""
    while True:
        number, served = serving.current(root)
        require_still_served(served, version)
        with contextlib.suppress(ConflictError):
            history(root).append(event, after=number)
            return


def _publish(
    root: Root,
    source: str,
    record: VersionRecord,
    replaces: int | None,
    anchor: int | None = None,
    **fields: Any,
) -> Event:
    """Serves a copy of `source` under a new number, provided that version `replaces` is still served."""
    _, newest = history(root).head()
    version = max([replaces or 0, newest.version if newest else 0, *serving.stored_versions(root)]) + 1
    name = f".incoming-{version}-{secrets.token_hex(4)}"
    incoming = storage.join(root.serving(), name)
    fields |= {score: record.metrics.get(score) for score in _SCORES}
    event = Event(version=version, run=record.run, anchor=anchor or version, incoming=name, **fields)
    try:
        copy_model(source, incoming, record)
        problem = damage(incoming, read_content=True)
        if problem:
            raise EverlensError(f"{source} is damaged, so it was not published: {problem}.")
        event.task = ModelCard.of(incoming).task.name
        _append_while_served(root, event, replaces)
    except BaseException:
        # A write can succeed and still report an error. Then the copy is needed.
        if not any(entry.incoming == name for entry in history(root).newest_first()):
            remove_model(incoming)
            # A winner removes the losers' copies, which is then the cause of their errors.
            _, served = serving.current(root)
            require_still_served(served, replaces)
        raise
    _move_to_its_number(root, event)
    with contextlib.suppress(OSError):
        for folder in abandoned_copies(root):
            ownership.remove(folder)
    return event


def publish(
    root: Root, source: str, record: VersionRecord, *, replaces: int | None, anchor: int | None, reason: str
) -> Event:
    """Serves a run's candidate. With no `anchor`, the new version is the best so far."""
    return _publish(
        root, source, record, replaces, anchor, action="publish", reason=reason, fallback=replaces
    )


def approve(root: Root, source: str, reason: str, *, replaces: int | None, anchor: int | None) -> Event:
    """Serves a candidate that passed the gate, with the anchor that its run would have given it."""
    record = VersionRecord.of(source)
    return _publish(
        root, source, record, replaces, anchor, action="promote", reason=reason, fallback=replaces
    )


def override(root: Root, source: str, reason: str) -> Event:
    """Serves a refused candidate. It becomes the anchor, or its successors would be refused as it was."""
    _, served = serving.current(root)
    return approve(root, source, reason, replaces=served.version if served else None, anchor=None)


def _fallback(root: Root, version: int) -> int | None:
    event = publication(root, version)
    return event.fallback if event else None


def rollback(root: Root, to: int | None, reason: str) -> Event:
    """Serves an earlier model again under a new, higher number, and holds publishing."""
    _, newest = history(root).head()
    interrupted = finish_interrupted(root)
    # Repeating a rollback that was killed must finish it, not go back a second step.
    if newest and interrupted and newest.action == "rollback" and to in (None, newest.restored):
        return newest

    _, served = serving.current(root)
    if served is None:
        raise InvalidError(f"Nothing is served from {root.serving()}, so there is nothing to roll back.")
    others = [str(version) for version in serving.stored_versions(root) if version != served.version]
    choices = f"Choose one of {', '.join(others)} with --to." if others else "No other version is stored."
    if not others and damage(served.model_dir):
        choices += " `everlens doctor --repair` lets the next run train a new one."
    target = _fallback(root, served.version) if to is None else to
    if target is None:
        raise InvalidError(f"No model was served before the one in version {served.version}. {choices}")
    if target == served.version:
        raise InvalidError(f"Version {target} is being served already. {choices}")
    problem = damage(root.serving(target))
    if problem:
        raise InvalidError(f"Version {target} cannot be served: {problem}. {choices}")

    record = VersionRecord.of(root.serving(target))
    return _publish(
        root,
        root.serving(target),
        record,
        served.version,
        action="rollback",
        reason=reason,
        restored=target,
        fallback=_fallback(root, target),
        held=True,
    )


def release(root: Root, reason: str) -> Event | None:
    """Lets runs publish again. Returns None if publishing was not held."""
    number, newest = history(root).head()
    if newest is None or not newest.held:
        return None
    _move_to_its_number(root, newest)
    kept = newest.model_dump(include={"version", "run", *_SCORES, "task", "fallback", "anchor"})
    event = Event(action="release", reason=reason, **kept)
    history(root).append(event, after=number)
    return event


def hold(root: Root, reason: str) -> None:
    """Keeps the served model, and lets no run publish."""
    number, served = serving.current(root)
    if served:
        event = Event(action="hold", reason=reason, version=served.version, anchor=served.anchor, held=True)
        history(root).append(event, after=number)


def withdraw(root: Root, reason: str) -> None:
    """Records that nothing is served any more. The version's number is never given out again."""
    number, served = serving.current(root)
    if served:
        event = Event(action="withdraw", reason=reason, version=served.version, anchor=served.anchor)
        history(root).append(event, after=number)
