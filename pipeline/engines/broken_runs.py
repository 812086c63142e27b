"""The result of a run that ended without recording one, on any engine."""

import contextlib
from collections.abc import Iterator

from components import result, storage
from components.errors import EverlensError
from components.plan import run_plan
from components.push.history import own_publication
from components.push.serving import served_model
from components.result import Outcome, RunResult
from components.root import Root
from pipeline.engines.local_lock import run_lock


def broken_off(root: Root, run: str, outcome: Outcome, reason: str) -> RunResult:
    """It has that outcome, unless it had already published its model."""
    ending = RunResult(outcome=outcome, reason=reason, run=run)
    # The served model may be the very thing that is broken.
    with contextlib.suppress(EverlensError, OSError):
        if served := served_model(root):
            ending.version, ending.model_dir = served.version, served.model_dir
        plan = run_plan.RunPlan.load(root.runs(run, run_plan.FILE_NAME))
        if event := own_publication(root, run, after=plan.served_version):
            ending.outcome, ending.reason, ending.warnings = "promoted", event.reason, [reason]
            ending.accuracy, ending.key = event.accuracy, plan.key
    return ending


def recorded_result(root: Root, run: str) -> RunResult | None:
    _, newest = result.attempts(root).head()
    if newest and newest.run == run:
        return newest
    location = root.runs(run, result.FILE_NAME)
    return RunResult.load(location) if storage.exists(location) else None


def close_dead_run(root: Root, run: str) -> None:
    if recorded_result(root, run) is None:
        reason = "The run was killed, or the machine stopped, before it ended."
        result.finish(root, broken_off(root, run, "failed", reason))


@contextlib.contextmanager
def taking_over(root: Root, run: str | None = None) -> Iterator[None]:
    """Holds the lock. Only its next holder learns of a run that died with it, so it must record that run."""
    with run_lock(root, run) as dead_run:
        if dead_run:
            close_dead_run(root, dead_run)
        yield
