"""The serving folder, and what is served from it.

A version is published in three steps: it is copied to a folder that model servers ignore, the
history names it, and it moves to its number. The second step decides. After a kill, whoever
looks next takes the third.
"""

import dataclasses
import os
import re

from components import storage
from components.errors import EverlensError
from components.push.history import Event, history
from components.push.version_record import VersionRecord, copy_model, damage, has_graph, remove_model
from components.root import Root


@dataclasses.dataclass(frozen=True)
class Served:
    version: int
    model_dir: str
    held: bool
    # The best version so far, which a candidate must also match.
    anchor: int


def stored_versions(root: Root) -> list[int]:
    names = storage.list_names(root.serving())
    return sorted(int(name) for name in names if re.fullmatch(r"[1-9][0-9]*", name))


def complete_publication(root: Root, event: Event) -> bool:
    """Moves the entry's version to its number, and says whether that was still to do."""
    target = root.serving(event.version)
    if event.incoming is None or has_graph(target):
        return False
    incoming = storage.join(root.serving(), event.incoming)
    if not has_graph(incoming):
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


def current(root: Root) -> tuple[int, Served | None]:
    """The number of the history's newest entry and what is served, whole or not."""
    # Listed first, so that a version published meanwhile is known to the history read next.
    stored = stored_versions(root)
    number, event = history(root).head()
    if event:
        complete_publication(root, event)
    # A model server takes the highest number, also one that the history has lost.
    for version in reversed(stored):
        if version > (event.version if event else 0) and has_graph(root.serving(version)):
            return number, Served(version, root.serving(version), bool(event and event.held), version)
    if event is None:
        return number, None
    return number, Served(event.version, root.serving(event.version), event.held, event.anchor)


def require_whole(model_dir: str, *, read_content: bool = False) -> None:
    if problem := damage(model_dir, read_content=read_content):
        raise EverlensError(
            f"The served model {model_dir} cannot be read: {problem}. Restore it from a backup, "
            "or serve an earlier version with `everlens rollback`."
        )


def served_model(root: Root) -> Served | None:
    """None only if nothing was ever published. A served model that is missing or damaged is an error."""
    _, served = current(root)
    if served:
        require_whole(served.model_dir)
    return served
