"""One try of a task on a cluster: its folder, and the result that its failure leaves."""

import contextlib
import traceback
from types import TracebackType
from typing import Any

from components import result, storage
from components.errors import EverlensError, InvalidError
from components.plan import run_plan
from components.plan.planning import check_run_id
from components.push.clean import clean_after_run
from components.result import Outcome, RunResult
from components.root import Root
from pipeline.engines.broken_runs import broken_off
from pipeline.engines.task import PLANNER, Task

_FAILURES = ("failed", "invalid")


def _result(root: Root, run: str) -> RunResult | None:
    try:
        return RunResult.load(root.runs(run, result.FILE_NAME))
    except FileNotFoundError:
        return None


def is_taken(root: Root, run: str) -> bool:
    """Whether a run of this id has got further than Plan's own tries."""
    check_run_id(run)
    ending = _result(root, run)
    has_verdict = ending is not None and ending.outcome not in _FAILURES
    return has_verdict or bool(set(storage.list_names(root.tfx(run))) - {PLANNER})


class TaskTry:
    """A failure is written to the run's folder at once, and withdrawn when the next try starts.

    Only one that no retry will follow enters the history and reaches the webhook. The cluster does
    not say which try this is, so the tries count themselves.
    """

    def __init__(self, task: Task, root: Root, run: str) -> None:
        self.root, self.run, self._task = root, run, task
        self._result_location = root.runs(run, result.FILE_NAME)
        self._number = 1 + len(storage.list_names(root.tfx(run, task.node)))
        self.folder = root.tfx(run, task.node, f"try-{self._number}")

    def verdict(self) -> dict[str, Any]:
        """What the cluster's page shows as this task's metrics."""
        ending = _result(self.root, self.run)
        if ending is None:
            return {"run": self.run, "outcome": "the run goes on"}
        shown = {"run", "outcome", "reason", "version", "model_dir", "accuracy", "test_images", "report"}
        return ending.model_dump(mode="json", include=shown, exclude_none=True)

    def __enter__(self) -> "TaskTry":
        storage.write_bytes(storage.join(self.folder, "started"), result.now().isoformat().encode())
        if (earlier := _result(self.root, self.run)) and earlier.outcome in _FAILURES:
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
        if _result(self.root, self.run) is not None:
            return
        outcome: Outcome = "invalid" if isinstance(error, InvalidError) else "failed"
        ending = broken_off(self.root, self.run, outcome, self._reason(error))
        # On a schedule, each try of Plan names a run of its own, so none would ever be the last.
        if ending.outcome != "failed" or self._number >= self._task.tries or self._task.node == PLANNER:
            result.finish(self.root, ending)
            # A run that failed in Plan has left no settings here, and next to nothing else.
            if storage.exists(planned := self.root.runs(self.run, run_plan.FILE_NAME)):
                clean_after_run(run_plan.RunPlan.load(planned).settings, ending)
        else:
            ending.save(self._result_location)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            # Where the root is out of reach, the first error is the one for the task's log.
            with contextlib.suppress(EverlensError, OSError):
                self._record(error)
