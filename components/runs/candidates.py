"""The candidates that runs have kept: the one that waits for approval, and any that was refused."""

import itertools
import shlex

from components.artifacts.result import RunResult
from components.errors import InvalidError
from components.io.root import Root
from components.registry import serving
from components.registry.versions import damage, has_graph
from components.runs import outcomes

CANDIDATE_FOLDER = "candidate"


def approval_command(run: str) -> str:
    return shlex.join(["everlens", "promote", run, "--reason", "approved"])


def result_of(root: Root, run: str) -> RunResult:
    """Returns how a run ended, or raises InvalidError."""
    result = next((past for past in outcomes.run_history(root).newest_first() if past.run == run), None)
    if result is None:
        raise InvalidError(f"No run {run} has ended under {root.location}. See `everlens status`.")
    return result


def kept_folder(root: Root, refusal: RunResult) -> str:
    """Returns where a run that did not publish keeps its candidate, or raises InvalidError."""
    assert refusal.run
    if not refusal.reached_gate:
        raise InvalidError(f"Run {refusal.run} ended as {refusal.outcome}, with no candidate.")
    folder = root.runs(refusal.run, CANDIDATE_FOLDER)
    if not has_graph(folder) or damage(folder):
        raise InvalidError(
            f"The candidate of run {refusal.run} is gone. `everlens run --force` trains another."
        )
    return folder


def chosen_model(root: Root, version: int | None, run: str | None) -> tuple[int | None, str]:
    """Returns the number and folder of a version, or of a run's model. A candidate has no number."""
    if run is None:
        return serving.published_model(root, version)
    if version is not None:
        raise InvalidError("--version and --run each name a model. Give one of them.")
    result = result_of(root, run)
    if result.outcome == "promoted":
        return serving.published_model(root, result.version)
    return None, kept_folder(root, result)


def successor(root: Root, run: str) -> RunResult | None:
    """Returns the newest later run whose candidate passed the gate, or was promoted."""
    later = itertools.takewhile(lambda past: past.run != run, outcomes.run_history(root).newest_first())
    return next((past for past in later if past.has_passed), None)


def waiting(root: Root) -> RunResult | None:
    """Returns the result of the run whose candidate waits for approval, if there is one."""
    history = outcomes.run_history(root).newest_first()
    passed = next((past for past in history if past.has_passed), None)
    if passed is None or passed.run is None or not passed.awaits_approval:
        return None
    _, served = serving.current(root)
    # The gate's word holds only against the model that was served then.
    is_current = passed.version == (served.version if served else None) and not (served and served.held)
    return passed if is_current and has_graph(root.runs(passed.run, CANDIDATE_FOLDER)) else None
