"""The Plan node's artifact, from which every later node learns what the run is."""

import datetime
from typing import Any, Literal

import pydantic

from components import storage
from components.documents import Document
from components.model_card import Architecture
from components.result import Outcome, RunResult, now
from components.root import Root
from components.settings import Settings

FILE_NAME = "plan.json"
# The artifact's custom property that the DAG branches on.
DECISION = "decision"
# In `work`, beside one folder for each run that is training.
CHECKPOINTS = "checkpoints"


class RunPlan(Document):
    run: str
    decision: Literal["run", "unchanged"]
    reason: str
    key: str
    code_version: str
    settings: Settings
    architecture: Architecture
    # The shorter side that ingest shrinks larger images to.
    stored_size: int
    data_fingerprint: str
    # Where the source's listing lies, so that ingest reads the very files that the key covers.
    listing: str
    served_version: int | None
    started: datetime.datetime = pydantic.Field(default_factory=now)

    @property
    def root(self) -> Root:
        return Root(self.settings.root)

    @property
    def served_dir(self) -> str | None:
        return None if self.served_version is None else self.root.serving(self.served_version)

    @property
    def work(self) -> str:
        """Where training keeps its progress until the run has a verdict."""
        return self.root.work(f"{self.key}-{self.served_version or 0}")

    def result(self, outcome: Outcome, reason: str, **fields: Any) -> RunResult:
        """This run's result. The pinned model stays served unless `fields` say otherwise."""
        served = {"version": self.served_version, "model_dir": self.served_dir}
        return RunResult(outcome=outcome, reason=reason, run=self.run, key=self.key, **(served | fields))

    @classmethod
    def from_artifact(cls, uri: str) -> "RunPlan":
        return cls.load(storage.join(uri, FILE_NAME))
