"""The history of the served model. Its newest entry says all that holds now."""

import datetime
from typing import Literal

import pydantic

from components.documents import Document
from components.journal import Journal
from components.result import now
from components.root import Root

# `publish` is a run's own promotion. The others are the commands of those names.
Action = Literal["publish", "promote", "rollback", "release"]


class Event(Document):
    action: Action
    reason: str
    # What is served from now on, and the run that trained it.
    version: int
    run: str | None = None
    accuracy: float | None = None
    # The version of which a rollback made this one a copy.
    restored: int | None = None
    # Where a rollback without `--to` goes from here.
    fallback: int | None = None
    anchor: int
    held: bool = False
    # The folder in `serving/` where the version waits until this entry is written.
    incoming: str | None = None
    time: datetime.datetime = pydantic.Field(default_factory=now)


def history(root: Root) -> Journal[Event]:
    return Journal(root.state("serving"), Event)


def publication(root: Root, version: int) -> Event | None:
    """The entry that gave out a version number."""
    for event in history(root).newest_first():
        if event.version == version and event.action != "release":
            return event
    return None


def own_publication(root: Root, run: str, *, after: int | None) -> Event | None:
    """The entry by which a run published, if it did. `after` is the version that it began with."""
    for event in history(root).newest_first():
        if event.version <= (after or 0):
            break
        if (event.action, event.run) == ("publish", run):
            return event
    return None
