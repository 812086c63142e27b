"""What a root's runs were configured with. A command such as `rollback` may know only the root."""

import contextlib

from components.artifacts.plan import PLAN_FILE, RunPlan
from components.errors import EverlensError
from components.io.root import Root
from components.runs import outcomes
from components.settings import Settings


def plan_of(root: Root, run: str) -> RunPlan | None:
    """Returns None for a run that failed early, was cleaned away, or has another release's configuration."""
    with contextlib.suppress(EverlensError, FileNotFoundError):
        return RunPlan.load(root.runs(run, PLAN_FILE))
    return None


def newest_settings(root: Root) -> Settings | None:
    for result in outcomes.run_history(root).newest_first():
        if plan := plan_of(root, result.run or ""):
            return plan.settings
    return None
