"""Decides what a run is to do. The Plan node and the command line's quick check both call this."""

import re
import secrets

from components import result
from components.errors import InvalidError
from components.ingest.survey import survey
from components.model_card import ModelCard
from components.plan import run_plan
from components.plan.architecture import choose_architecture
from components.plan.run_key import code_version, run_key
from components.plan.run_plan import RunPlan
from components.push.clean import clean_after_run
from components.push.serving import served_model
from components.root import Root
from components.settings import Settings

_DEFAULT_STORED_SIZE = 256


def new_run_id() -> str:
    """Sorts by time, and is a valid job id on Vertex AI and Kubernetes."""
    return f"{result.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_run_id(run: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", run):
        raise InvalidError(f"{run!r} cannot be a run id. Use letters, digits and hyphens.")


def _unchanged_reason(root: Root, key: str, *, serving: bool, held: bool) -> str | None:
    last = next((run for run in result.attempts(root).newest_first() if run.reached_gate), None)
    if last is None or last.key != key:
        return None
    # A lifted hold, or a serving folder started afresh, gives the same candidate another chance.
    if (last.outcome == "held" and not held) or (last.outcome == "promoted" and not serving):
        return None
    reason = f"The images, labels, settings and code are the same as in run {last.run}."
    if last.outcome in result.REFUSALS:
        reason += f" That run was refused as {last.outcome}: {last.reason}"
    return reason


def make_plan(settings: Settings, run: str, *, force: bool = False) -> RunPlan:
    """Lists the source and pins the served model. It writes only rebuildable files under `store/`."""
    check_run_id(run)
    root = Root(settings.root)
    served = served_model(root)
    served_architecture = ModelCard.of(served.model_dir).architecture if served else None
    source = survey(settings.data, root)
    architecture = choose_architecture(settings, served_architecture, source.typical_side, source.greyscale)

    wanted = settings.data.stored_size
    stored_size = max(
        _DEFAULT_STORED_SIZE if wanted == "auto" else wanted,
        architecture.source_side,
        served_architecture.source_side if served_architecture else 0,
    )
    key = run_key(settings, architecture, source.fingerprint)
    held = served is not None and served.held
    unchanged = None if force else _unchanged_reason(root, key, serving=served is not None, held=held)
    return RunPlan(
        run=run,
        decision="unchanged" if unchanged else "run",
        reason=unchanged or f"{source.images:,} images in {len(source.class_counts):,} classes",
        key=key,
        code_version=code_version(),
        settings=settings,
        architecture=architecture,
        stored_size=stored_size,
        data_fingerprint=source.fingerprint,
        listing=source.listing,
        served_version=served.version if served else None,
    )


def record_plan(plan: RunPlan) -> None:
    """Saves the plan, which holds the configuration, with its run, and ends a run that has nothing to do."""
    plan.save(plan.root.runs(plan.run, run_plan.FILE_NAME))
    if plan.decision == "unchanged":
        result.finish(plan.root, ending := plan.result("unchanged", plan.reason))
        clean_after_run(plan.settings, ending)
