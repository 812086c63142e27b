"""What a root serves, and how that came about."""

import datetime
import itertools

import pydantic

from components.artifacts import ledger_entry, traffic
from components.artifacts.model_card import ModelCard
from components.artifacts.result import REFUSALS, RunResult
from components.artifacts.traffic import Traffic
from components.config import networks
from components.config.data import DataSettings, TaskName
from components.config.networks import SMALL_IMAGE_SIZE
from components.io import storage
from components.io.documents import now
from components.io.root import Root
from components.registry import serving
from components.registry.serving import Action, Event
from components.registry.versions import VersionRecord
from components.runs import candidates, outcomes
from pipeline.production import Production, production_of

_EFFORTS = ("fast", "auto", "thorough")
_SCORES = ("accuracy", "mean_average_precision", "f1", "auroc", "false_alarms", "defects_found")


class Status(pydantic.BaseModel):
    """The fields of `everlens status --json`.

    Example: `project.status(max_age=datetime.timedelta(days=21)).stale`.
    """

    version: int | None = None
    model_dir: str | None = None
    classes: list[str] = []
    cautions: list[str] = []
    model: str | None = None
    better_default: str | None = None
    age_days: float | None = None
    task: TaskName | None = None
    # The run that trained the served model, and its scores then. The first two are for tags.
    run: str | None = None
    mean_average_precision: float | None = None
    f1: float | None = None
    # These three are for anomalies, which have no accuracy.
    auroc: float | None = None
    false_alarms: float | None = None
    defects_found: float | None = None
    accuracy: float | None = None
    # By the labels of random images that a server captured, and by that server's latest answers.
    production: Production | None = None
    traffic: Traffic | None = None
    stale: bool
    refused_in_a_row: int
    held: bool = False
    last_run: RunResult | None
    # The run whose candidate waits for approval, with its `report` and `approval_command`.
    candidate: RunResult | None = None

    model_config = pydantic.ConfigDict(defer_build=True, protected_namespaces=())


class HistoryEntry(pydantic.BaseModel):
    """One change of the served model, as `everlens models --json` lists it.

    Example: `[entry.version for entry in project.models()]`.
    """

    action: Action
    reason: str
    version: int
    run: str | None
    task: TaskName | None
    mean_average_precision: float | None
    f1: float | None
    auroc: float | None
    false_alarms: float | None
    defects_found: float | None
    accuracy: float | None
    restored: int | None
    anchor: int
    held: bool
    time: datetime.datetime
    # None once `clean` has removed it.
    model_dir: str | None

    model_config = pydantic.ConfigDict(defer_build=True, protected_namespaces=())

    @classmethod
    def of(cls, root: Root, event: Event) -> "HistoryEntry":
        model_dir = serving.waiting_folder(root, event) or root.serving(event.version)
        return cls(**dict(event), model_dir=model_dir if storage.is_folder(model_dir) else None)


def _refused_in_a_row(root: Root) -> int:
    """Returns the refusals since a candidate last passed. Runs that failed or were idle do not count."""
    history = outcomes.run_history(root).newest_first()
    since = itertools.takewhile(lambda run: not run.has_passed, history)
    return sum(run.outcome in REFUSALS for run in since)


def _better_default(card: ModelCard, record: VersionRecord) -> str | None:
    """Returns how to get a better network than the one that `auto` chose, if a search may find one."""
    model = record.configuration.get("model", {})
    is_named = model.get("name", "auto") != "auto" or model.get("weights", "auto") != "auto"
    size = model.get("image_size", "auto")
    is_small = size != "auto" and size <= SMALL_IMAGE_SIZE
    if card.task.finds_anomalies:
        # No search is made for these.
        return None
    # The digit network is still the choice for such images.
    if is_named or model.get("mean") or is_small or card.architecture.name == networks.MNIST:
        return None
    if not card.searched_images:
        reason = "A new root would now search among stronger pretrained networks."
    elif _EFFORTS.index(record.configuration["train"]["effort"]) > _EFFORTS.index(card.effort):
        reason = f"This network was chosen with less effort ({card.effort}) than train.effort now allows."
    else:
        return None
    return f"{reason} `everlens run --set model.keep_network=false` searches, and the gate decides."


def status_of(root: Root, max_age: datetime.timedelta | None, data: DataSettings) -> Status:
    served = serving.served_model(root)
    _, last = outcomes.run_history(root).head()
    status = Status(stale=max_age is not None, refused_in_a_row=_refused_in_a_row(root), last_run=last)
    status.candidate = candidates.waiting(root)
    ledger_entry.newest_whole(root, ModelCard.of(served.model_dir).ledger if served else "")
    if served is None:
        return status
    record = VersionRecord.of(served.model_dir)
    card = ModelCard.of(served.model_dir)
    age = now() - record.trained
    of_model = {
        "version": served.version,
        "model_dir": served.model_dir,
        "classes": record.labels,
        "cautions": record.cautions,
        "model": card.architecture.describe(),
        "better_default": _better_default(card, record),
        "age_days": round(age / datetime.timedelta(days=1), 4),
        "task": card.task.name,
        "run": record.run,
        **{name: record.metrics.get(name) for name in _SCORES},
        "production": production_of(root, data),
        "traffic": traffic.latest(root, served.version),
        "stale": max_age is not None and age > max_age,
        "held": served.held,
    }
    return status.model_copy(update=of_model)
