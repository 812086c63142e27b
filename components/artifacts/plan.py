"""The Plan node's artifact, from which every later node learns what the run is."""

import datetime
from typing import Any, Literal

import pydantic

from components.artifacts.model_card import Architecture
from components.artifacts.result import Outcome, RunResult
from components.config.train import WEIGHTS_BY_NAME
from components.errors import InvalidError
from components.io import storage
from components.io.documents import Document, now
from components.io.root import Root
from components.settings import Settings

# Raise it when the same images and settings would give another model or another verdict.
TRAINING_VERSION = 2
PLAN_FILE = "plan.json"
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
    # The Trainer takes this one instead, if validation favours it.
    other_view: Architecture | None = None
    # The short side that ingest shrinks larger images to.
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
        return cls.load(storage.join(uri, PLAN_FILE))


def weights_digest(weights: str) -> str:
    if weights in WEIGHTS_BY_NAME:
        return weights
    if not storage.exists(weights) or storage.is_folder(weights):
        raise InvalidError(f"model.weights: there is no file {weights}. Use auto, imagenet, none or a file.")
    return storage.sha256(weights)
