"""Records how each run ended, also one that was killed before it could say so."""

import contextlib
import datetime
import itertools

from components.artifacts.plan import PLAN_FILE, RunPlan
from components.artifacts.result import RESULT_FILE, Outcome, RunResult
from components.errors import EverlensError
from components.io.documents import ConflictError, DamagedError, Journal
from components.io.root import Root
from components.registry.publishing import finish_interrupted
from components.registry.serving import own_publication, served_model
from components.runs import webhook

# A cluster's run that dies leaves no result, and holds no lock. No training job may last longer than this.
LONGEST_RUN = datetime.timedelta(days=8)
# A run enters the history right after it ends, so entries this much older cannot come after it.
_HISTORY_OVERLAP = datetime.timedelta(days=1)


def run_history(root: Root) -> Journal[RunResult]:
    """Returns the journal of every run's result. It lies under `state/`, so it outlives the run folders."""
    return Journal(root.state("runs"), RunResult, is_vital=False)


def last_verdict(root: Root) -> RunResult | None:
    """Returns the result of the newest run that reached the gate."""
    return next((run for run in run_history(root).newest_first() if run.reached_gate), None)


def _is_repeated(earlier: RunResult, result: RunResult) -> bool:
    # A task that was stopped may start again, and then fail for a reason that the owner must hear.
    if earlier.outcome == result.outcome == "failed":
        return earlier.reason == result.reason
    return earlier.outcome == result.outcome


def _record(root: Root, result: RunResult) -> bool:
    """Adds the result to the history unless it is there, and returns whether it was new."""
    journal = run_history(root)
    while True:
        numbers = journal.numbers()
        # Other runs may have ended between a node's two tries.
        recent = journal.newest_first(numbers[-10:])
        last = next((entry for entry in recent if entry.run == result.run), None)
        if last and _is_repeated(last, result):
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
        result.save(root.runs(result.run, RESULT_FILE))
    finally:
        # Also when the disk is full, which is when the owner most needs to hear.
        if is_new:
            # Chat services show `text`.
            text = f"Everlens run {result.run}: {result.outcome}. {result.reason}"
            if result.awaits_approval and result.report:
                text += f"\nThe report is {result.report}"
            webhook.send({**result.model_dump(mode="json"), "root": root.location, "text": text})


def unfinished_result(root: Root, run: str, outcome: Outcome, reason: str) -> RunResult:
    """Returns the result of a run that broke off: that outcome, unless it had published its model."""
    result = RunResult(outcome=outcome, reason=reason, run=run)
    # The served model may be the very thing that is broken.
    with contextlib.suppress(EverlensError, OSError):
        finish_interrupted(root)
        served = served_model(root)
        if served:
            result.version = served.version
            result.model_dir = served.model_dir
        plan = RunPlan.load(root.runs(run, PLAN_FILE))
        event = own_publication(root, run, after=plan.served_version)
        if event:
            result.outcome = "promoted"
            result.reason = event.reason
            result.warnings = [reason]
            result.task = event.task
            result.mean_average_precision = event.mean_average_precision
            result.f1 = event.f1
            result.auroc = event.auroc
            result.false_alarms = event.false_alarms
            result.defects_found = event.defects_found
            result.accuracy = event.accuracy
            result.key = plan.key
    return result


def stored_result(root: Root, run: str) -> RunResult | None:
    """Returns the result in the run's own folder."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, DamagedError):
        return RunResult.load(root.runs(run, RESULT_FILE))
    return None


def is_final(root: Root, result: RunResult) -> bool:
    """Returns whether the run is over. Between a cluster task's tries, the history lacks its failure."""
    if result.outcome != "failed":
        return True
    since = result.finished - _HISTORY_OVERLAP
    recent = itertools.takewhile(lambda entry: entry.finished > since, run_history(root).newest_first())
    return any(entry.run == result.run for entry in recent)


def has_ended(root: Root, run: str) -> bool:
    result = stored_result(root, run)
    return result is not None and is_final(root, result)


def recorded_result(root: Root, run: str) -> RunResult | None:
    _, newest = run_history(root).head()
    return newest if newest and newest.run == run else stored_result(root, run)


def close_dead_run(root: Root, run: str) -> None:
    if recorded_result(root, run) is None:
        reason = "The run was killed, or the machine stopped, before it ended."
        finish(root, unfinished_result(root, run, "failed", reason))
