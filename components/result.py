"""How a run ended. Whichever node ends a run calls `finish`."""

import datetime
from typing import Literal

import pydantic

from components import webhook
from components.documents import Document
from components.journal import ConflictError, Journal
from components.root import Root

Outcome = Literal[
    "promoted", "unchanged", "submitted", "failed", "invalid", "bad-data", "rejected", "inconclusive", "held"
]
EXIT_STATUS: dict[Outcome, int] = {
    "promoted": 0,
    "unchanged": 0,
    "submitted": 0,
    "failed": 1,
    "invalid": 2,
    "bad-data": 3,
    "rejected": 4,
    "inconclusive": 4,
    "held": 4,
}
REFUSALS: tuple[Outcome, ...] = ("rejected", "inconclusive", "held")
FILE_NAME = "result.json"


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc)


class RunResult(Document):
    outcome: Outcome
    reason: str
    run: str | None = None
    # The model that is served afterwards.
    version: int | None = None
    model_dir: str | None = None
    # The candidate's.
    accuracy: float | None = None
    test_images: int | None = None
    report: str | None = None
    stages: dict[str, float] = {}
    warnings: list[str] = []
    key: str | None = None
    finished: datetime.datetime = pydantic.Field(default_factory=now)

    @property
    def reached_gate(self) -> bool:
        return self.outcome == "promoted" or self.outcome in REFUSALS


def attempts(root: Root) -> Journal[RunResult]:
    """Every run's result. It lies under `state/`, so it outlives the run folders."""
    return Journal(root.state("runs"), RunResult)


def _record(root: Root, result: RunResult) -> bool:
    """Says whether the result is new."""
    journal = attempts(root)
    while True:
        numbers = journal.numbers()
        # Other runs may have ended between a node's two tries.
        recent = map(journal.read, reversed(numbers[-10:]))
        if next((entry.outcome for entry in recent if entry.run == result.run), None) == result.outcome:
            return False
        try:
            journal.append(result, after=max(numbers, default=0))
            return True
        except ConflictError:
            continue


def finish(root: Root, result: RunResult) -> None:
    """Records the result and tells the webhook, once. A retried node may call this again."""
    assert result.run is not None
    is_new = True
    try:
        is_new = _record(root, result)
        result.save(root.runs(result.run, FILE_NAME))
    finally:
        # Also when the disk is full, which is when the owner most needs to hear.
        if is_new:
            # Chat services show `text`.
            text = f"Everlens run {result.run}: {result.outcome}. {result.reason}"
            webhook.send({**result.model_dump(mode="json"), "root": root.location, "text": text})
