"""Follows a run on a cluster to the same result as a local run's."""

import sys

from components import cloud_calls, result
from components.errors import EverlensError
from components.result import RunResult
from components.root import Root
from pipeline.engines.cluster import Cluster, Job, JobState


def follow(cluster: Cluster, job: Job) -> JobState:
    shown = None

    def look() -> JobState:
        nonlocal shown
        state = cluster.state(job)
        if state.name != shown:
            shown = state.name
            print(f"  {result.now():%H:%M:%S} UTC  {shown}", file=sys.stderr)
        return state

    return cloud_calls.follow(look, lambda state: state.ending is not None)


def verdict(root: Root, run: str, state: JobState) -> RunResult:
    location = root.runs(run, result.FILE_NAME)
    try:
        recorded = RunResult.load(location)
    except FileNotFoundError:
        recorded, obstacle = None, f"{location} is out of this machine's reach"
    except (EverlensError, OSError) as error:
        recorded, obstacle = None, f"{location} cannot be read ({str(error).rstrip('.')})"

    has_verdict = recorded is not None and recorded.outcome not in ("failed", "invalid")
    if recorded is not None and (has_verdict or state.ending == "failed"):
        return recorded
    if state.ending == "cancelled":
        return RunResult(outcome="failed", reason="The run was cancelled on the cluster.", run=run)
    if state.ending == "failed":
        cause = state.detail.strip().rstrip(".") or "see the log of the task that failed"
        return RunResult(outcome="failed", reason=f"The run failed on the cluster: {cause}.", run=run)
    if recorded is not None:
        obstacle = f"{location} is that of a try that failed"
    reason = (
        f"The run succeeded on the cluster, but its verdict is unknown: {obstacle}. "
        "The run's page shows it, and so does `everlens status` where the root is in reach."
    )
    return RunResult(outcome="submitted", reason=reason, run=run)
