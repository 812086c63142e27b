"""How a run ended: the Pusher's artifact, and the JSON that `everlens run` prints."""

import datetime
from typing import Literal

import pydantic

from components.artifacts.anomaly_scores import AnomalyScores
from components.artifacts.slices import SliceScores
from components.config.data import TaskName
from components.io.documents import Document, now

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
RESULT_FILE = "result.json"


class RunResult(Document):
    """The fields of `everlens run --json`. Example: `project.run().accuracy`."""

    outcome: Outcome
    reason: str
    run: str | None = None
    # The model that is served afterwards.
    version: int | None = None
    model_dir: str | None = None
    # How the source was read, in one line.
    reading: str | None = None
    task: TaskName | None = None
    # The candidate's.
    model: str | None = None
    # For tags: the mean over the tags, the F1 of all their decisions together, and each tag's own figures.
    mean_average_precision: float | None = None
    f1: float | None = None
    precision: dict[str, float] = {}
    recall: dict[str, float] = {}
    # For anomalies: how well the score ranks defects above sound images, and the shares that are flagged
    # of the sound images and of the defects. Each is None where no such image has a label.
    auroc: float | None = None
    false_alarms: float | None = None
    defects_found: float | None = None
    # The same with intervals and by kind, and what was promised.
    anomalies: AnomalyScores | None = None
    # For tags: the share of the images with every tag right. None for anomalies.
    accuracy: float | None = None
    test_images: int | None = None
    # On the test images that are least like any training image.
    far_accuracy: float | None = None
    # The accuracy at each site, from each camera and in each period.
    slices: SliceScores = {}
    # What to expect at a new one, where a column shows that new ones do worse. The reason is also for None.
    new_group_accuracy: float | None = None
    new_group_reason: str | None = None
    # The share of the test images that the served model gets right, and the candidate wrong.
    right_to_wrong: float | None = None
    # Of the candidate's mistakes on the test images, under `decide.costs`.
    cost: float | None = None
    # The share of the test images that need no review, and the accuracy on those.
    answered_share: float | None = None
    answered_accuracy: float | None = None
    report: str | None = None
    # Whether it is `held` only for `operations.approve`, and the command that then serves it.
    awaits_approval: bool = False
    approval_command: str | None = None
    stages: dict[str, float] = {}
    warnings: list[str] = []
    key: str | None = None
    finished: datetime.datetime = pydantic.Field(default_factory=now)

    @property
    def has_passed(self) -> bool:
        """Returns whether its candidate was served, or lacks only approval."""
        return self.outcome == "promoted" or self.awaits_approval

    @property
    def reached_gate(self) -> bool:
        return self.outcome == "promoted" or self.outcome in REFUSALS
