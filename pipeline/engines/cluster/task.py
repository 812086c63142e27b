"""One task on a cluster: what the compiler tells it, its secret, and the result that a failed try leaves."""

import contextlib
import os
import re
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

import pydantic

from components.artifacts.plan import PLAN_FILE, RunPlan
from components.artifacts.result import RESULT_FILE, Outcome
from components.errors import EverlensError, InvalidError
from components.gcp import clients
from components.io import api_calls, progress, storage
from components.io.documents import now
from components.io.root import Root
from components.plan.planning import check_run_id
from components.runs import outcomes, presence, tracking, webhook
from components.runs.clean import clean_after_run
from pipeline.engines.cluster.interface import ClusterEngine

PLANNER = "Plan"
_INGESTER = "ExampleGen"
# The output that the cluster's pages show as metrics.
VERDICT_OUTPUT = "verdict"
# The pause before the second try. Each later one is twice as long.
BACKOFF_SECONDS = 30
LONGEST_PAUSE_SECONDS = 600
# Work in the background ends with the pod, so a first answer is awaited for longer than by a command.
_TRACKER_SECONDS = 5.0
_FAILURES = ("failed", "invalid")


def inert_json(text: str) -> str:
    """Returns the same JSON, holding nothing that KFP, Argo, Kubernetes or Vertex AI would expand."""
    # Neither `{{` nor `$` occurs outside a JSON string.
    return re.sub(r"\{(?=\{)|\$", lambda match: f"\\u{ord(match[0]):04x}", text)


def property_parameter(output: str, custom_property: str) -> str:
    """Names the output parameter that repeats an artifact's property, for a condition to read."""
    return f"{output}-{custom_property}"


class ClusterTask(pydantic.BaseModel):
    # Also keeps the tasks' arguments distinct: KFP takes two with equal arguments for one component.
    node: str
    engine: ClusterEngine
    tries: int = 1
    # The project's name, for MLflow.
    project: str = ""
    needs_gpu: bool = False
    beam_args: list[str] = []
    webhook_secret: str | None = None
    mlflow_secret: str | None = None
    secrets_endpoint: str | None = None


def _from_secret_manager(name: str, task: ClusterTask) -> str:
    from google.cloud import secretmanager_v1

    endpoint = task.secrets_endpoint or "https://secretmanager.googleapis.com"
    client = clients.connect(secretmanager_v1.SecretManagerServiceClient, endpoint)
    service = clients.service("Secret Manager", endpoint, "roles/secretmanager.secretAccessor")
    secret = service.call(
        lambda: client.access_secret_version(name=name, retry=None, timeout=api_calls.REQUEST_SECONDS)
    )
    return secret.payload.data.decode(errors="replace").replace("\0", "")


def load_webhook_secret(task: ClusterTask) -> None:
    """Puts the webhook's URL in the environment. It only warns when it cannot: a webhook fails no run."""
    if task.webhook_secret is None or os.environ.get(webhook.URL_VARIABLE):
        return
    if task.engine == "kubeflow":
        # Kubernetes sets the variable itself.
        progress.warn(f"No webhook is called: there is no secret {task.webhook_secret} with a key `url`.")
        return
    try:
        os.environ[webhook.URL_VARIABLE] = _from_secret_manager(task.webhook_secret, task)
    except EverlensError as error:
        progress.warn(f"No webhook is called: {task.webhook_secret} cannot be read. {error}")


def _load_mlflow_secret(task: ClusterTask) -> None:
    """Puts the secret's lines of NAME=value in the environment, where Kubernetes has not done so."""
    if task.mlflow_secret is None:
        return
    if task.engine == "vertex":
        for line in _from_secret_manager(task.mlflow_secret, task).splitlines():
            name, _, value = line.partition("=")
            if name.strip() in tracking.VARIABLES:
                os.environ[name.strip()] = value.strip()
    if not os.environ.get(tracking.URI_VARIABLE):
        raise EverlensError(f"No secret {task.mlflow_secret} gives {tracking.URI_VARIABLE}.")


def _tell_the_tracker(task: ClusterTask, root: Root, run: str) -> None:
    """Updates MLflow if this task has ended the run. It only warns when it cannot."""
    if not (task.mlflow_secret or os.environ.get(tracking.URI_VARIABLE)):
        return
    try:
        if outcomes.has_ended(root, run):
            _load_mlflow_secret(task)
            tracking.update(root, task.project, warn=progress.warn, answer_seconds=_TRACKER_SECONDS)
    except (EverlensError, OSError) as error:
        progress.warn(f"MLflow was not updated. {error}")


def is_taken(root: Root, run: str) -> bool:
    """Returns whether a run of this id has got further than Plan's own tries."""
    check_run_id(run)
    result = outcomes.stored_result(root, run)
    has_verdict = result is not None and result.outcome not in _FAILURES
    return has_verdict or bool(set(storage.list_names(root.tfx(run))) - {PLANNER})


def _is_retried_here(task: ClusterTask, number: int, error: BaseException) -> bool:
    """Returns whether this process tries again. KFP 2.17 does not retry a task that exits with 1."""
    is_mendable = isinstance(error, Exception) and not isinstance(error, InvalidError)
    return task.engine == "kubeflow" and is_mendable and number < task.tries


def _tries_made(task: ClusterTask, root: Root, run: str) -> int:
    numbers = re.findall(r"try-(\d+)", " ".join(storage.list_names(root.tfx(run, task.node))))
    return max(map(int, numbers), default=0)


def _refuse_a_try_too_many(task: ClusterTask, root: Root, run: str) -> None:
    """Fails a pod that KFP 2.16 starts again, although it has used up the tries and reported the end."""
    # Plan's earlier tries may be those of a run that this one was cloned from.
    if task.engine != "kubeflow" or task.node == PLANNER:
        return
    try:
        is_spent = _tries_made(task, root, run) >= task.tries
        result = outcomes.stored_result(root, run)
    except (EverlensError, OSError):
        # The tries wait for a root that is out of reach.
        return
    if is_spent and result is not None and result.outcome in _FAILURES:
        raise EverlensError(f"{task.node} has no try left, so start a new run. It failed: {result.reason}")


class TaskAttempt:
    """A failure is written to the run's folder at once, and withdrawn when the next try starts.

    It enters the history and reaches the webhook unless a retry is sure to follow. The cluster does
    not say which try this is, so the tries count themselves.
    """

    def __init__(self, task: ClusterTask, root: Root, run: str, at_least: int = 1) -> None:
        """`at_least` counts tries that could not reach the root, and so left no trace there."""
        self.root = root
        self.run = run
        self._task = task
        self._result_location = root.runs(run, RESULT_FILE)
        self.number = max(at_least, _tries_made(task, root, run) + 1)
        self.folder = root.tfx(run, task.node, f"try-{self.number}")

    def _is_retried(self, error: BaseException) -> bool:
        """Returns whether another try is sure to follow."""
        if self._task.engine == "kubeflow":
            # KFP 2.16 does not replace a deleted pod, so a stop may be the end.
            return _is_retried_here(self._task, self.number, error)
        # On a schedule, each try of Plan names a run of its own, so none would ever be the last.
        return self.number < self._task.tries and self._task.node != PLANNER

    def verdict(self) -> dict[str, Any]:
        """Returns what the cluster's page shows as this task's metrics."""
        result = outcomes.stored_result(self.root, self.run)
        if result is None:
            return {"run": self.run, "outcome": "the run goes on"}
        fields = {"run", "outcome", "reason", "version", "model_dir", "accuracy", "test_images", "report"}
        fields |= {"mean_average_precision", "f1", "auroc", "false_alarms", "defects_found"}
        return result.model_dump(mode="json", include=fields, exclude_none=True)

    def __enter__(self) -> "TaskAttempt":
        storage.write_bytes(storage.join(self.folder, "started"), now().isoformat().encode())
        earlier = outcomes.stored_result(self.root, self.run)
        if earlier and earlier.outcome in _FAILURES:
            storage.remove(self._result_location)
        return self

    def _reason(self, error: BaseException) -> str:
        if isinstance(error, KeyboardInterrupt):
            return f"{self._task.node} was stopped: the run was cancelled, or its machine was taken away."
        if isinstance(error, EverlensError):
            return str(error)
        last_line = "".join(traceback.format_exception_only(error)).strip().rpartition("\n")[2]
        return f"{self._task.node} failed: {last_line[:1000]}"

    def _record(self, error: BaseException) -> None:
        # What went wrong after the verdict does not undo it.
        if outcomes.stored_result(self.root, self.run) is not None:
            return
        outcome: Outcome = "invalid" if isinstance(error, InvalidError) else "failed"
        result = outcomes.unfinished_result(self.root, self.run, outcome, self._reason(error))
        if result.outcome == "failed" and self._is_retried(error):
            result.save(self._result_location)
            return
        outcomes.finish(self.root, result)
        plan_location = self.root.runs(self.run, PLAN_FILE)
        # A pod that is being stopped has seconds left. A run that failed in Plan has left no settings.
        if isinstance(error, Exception) and storage.exists(plan_location):
            clean_after_run(RunPlan.load(plan_location).settings, result)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            # Where the root is out of reach, the first error is the one for the task's log.
            with contextlib.suppress(EverlensError, OSError):
                self._record(error)


def _look_at_other_runs(task: ClusterTask, root: Root, run: str) -> None:
    if task.node == PLANNER:
        presence.close_stopped_runs(root)
    if task.node == _INGESTER:
        presence.wait_for_turn(root, run)


def _try_until_done(task: ClusterTask, root: Root, run: str, work: Callable[[TaskAttempt], None]) -> None:
    number = 0
    while True:
        number += 1
        try:
            with TaskAttempt(task, root, run, number) as attempt:
                number = attempt.number
                _look_at_other_runs(task, root, run)
                return work(attempt)
        except Exception as error:
            if not _is_retried_here(task, number, error):
                raise
            traceback.print_exc()
        try:
            time.sleep(min(BACKOFF_SECONDS * 2 ** (number - 1), LONGEST_PAUSE_SECONDS))
        except KeyboardInterrupt:
            with TaskAttempt(task, root, run, number):  # It reports the stop.
                raise


def try_task(task: ClusterTask, root: Root, run: str, work: Callable[[TaskAttempt], None]) -> None:
    _refuse_a_try_too_many(task, root, run)
    try:
        with presence.announced(root, run, lambda: task.node, on_cluster=True):
            _try_until_done(task, root, run, work)
    except Exception:
        _tell_the_tracker(task, root, run)
        raise
    _tell_the_tracker(task, root, run)
