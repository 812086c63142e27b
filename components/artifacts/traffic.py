"""How often a server's latest answers were unsure or unfamiliar. A server that captures tells its root."""

import contextlib
import datetime

import pydantic

from components.artifacts.store import is_new_name
from components.errors import EverlensError
from components.io import ownership, storage
from components.io.documents import Document, now
from components.io.root import Root

# A server that has been silent for this much longer than another has stopped.
_SILENCE = datetime.timedelta(hours=1)
_KEPT_FOR = datetime.timedelta(days=30)


class FlagShare(pydantic.BaseModel, defer_build=True):
    share: float
    # On the version's test images, or else on the first that it answered. None until that is known.
    usual: float | None
    has_risen: bool


class Traffic(Document):
    """One server's latest answers from one version."""

    version: int
    images: int
    needs_review: FlagShare
    unfamiliar: FlagShare
    # The folder that the server captures to.
    capture: str | None = None
    time: datetime.datetime = pydantic.Field(default_factory=now)

    @property
    def has_risen(self) -> bool:
        return self.needs_review.has_risen or self.unfamiliar.has_risen

    def in_words(self) -> str:
        parts = []
        for flag, words in ((self.needs_review, "need review"), (self.unfamiliar, "are unfamiliar")):
            rise = f", up from {flag.usual:.0%}" if flag.has_risen else ""
            parts.append(f"{flag.share:.0%} {words}{rise}")
        return f"Of the last {self.images:,} images that version {self.version} saw, {'; '.join(parts)}."


def _reports(root: Root) -> dict[str, Traffic]:
    reports = {}
    for name in storage.list_names(root.state("traffic")):
        # Another server may have removed it, and a damaged one is soon out of date.
        with contextlib.suppress(FileNotFoundError, EverlensError):
            if is_new_name(name, ".json"):
                reports[root.state("traffic", name)] = Traffic.load(root.state("traffic", name))
    return reports


def record(root: Root, server: str, report: Traffic) -> None:
    """Replaces the report of the server that `store.new_name` named so."""
    report.save(root.state("traffic", f"{server}.json"))


def remove_old(root: Root) -> None:
    for location, report in _reports(root).items():
        if now() - report.time > _KEPT_FOR:
            ownership.remove(location)


def latest(root: Root, version: int) -> Traffic | None:
    """Returns the newest report on a version. Of servers that run together, one with a rise goes first."""
    reports = [report for report in _reports(root).values() if report.version == version]
    if not reports:
        return None
    newest = max(report.time for report in reports)
    current = (report for report in reports if newest - report.time < _SILENCE)
    return max(current, key=lambda report: (report.has_risen, report.time))
