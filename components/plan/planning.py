"""Decides what a run is to do. The Plan node and the command line's quick check both call this."""

import importlib.metadata
import re
import secrets
from collections.abc import Iterable

from components.artifacts import acceptance, ledger_copy, ledger_entry
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.plan import PLAN_FILE, TRAINING_VERSION, RunPlan, SearchSpace
from components.artifacts.result import REFUSALS
from components.config.decide import DecideSettings
from components.errors import InvalidError
from components.io import storage
from components.io.documents import now
from components.io.root import Root
from components.io.wording import listed
from components.plan.bits import settled_bits, settled_range
from components.plan.run_key import run_key, training_key
from components.plan.search_space import plan_network
from components.plan.undoing import may_undo
from components.registry.publishing import finish_interrupted
from components.registry.serving import Served, served_model
from components.runs import candidates, outcomes
from components.runs.clean import clean_after_run
from components.settings import Settings
from components.sources.survey import survey
from components.sources.surveyed import Survey

_DEFAULT_STORED_SIZE = 256


def new_run_id() -> str:
    """Returns an id that sorts by time, and is a valid job id on Vertex AI and Kubernetes."""
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_run_id(run: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", run):
        raise InvalidError(f"{run!r} cannot be a run id. Use letters, digits and hyphens.")


def _accepted_entry(root: Root, served: ModelCard | None, *, read_only: bool) -> LedgerEntry | None:
    """Returns the ledger's newest entry. Unless `read_only`, it first migrates an earlier release's."""
    served_ledger = served.ledger if served else ""
    entry = ledger_entry.newest_whole(root, served_ledger)
    if entry is None or read_only:
        return entry
    if entry.needs_migration:
        # It loads NumPy and Arrow, which a run with nothing to do need not wait for.
        from components.artifacts import ledger

        ledger.migrate(root)
        return ledger_entry.newest_whole(root, served_ledger)
    ledger_copy.catch_up(root, entry)
    return entry


def _unchanged_reason(settings: Settings, key: str, searched_key: str, served: Served | None) -> str | None:
    """Returns why a run with this key has nothing to do, or None if it has."""
    root = Root(settings.root)
    last = outcomes.last_verdict(root)
    if last is None:
        return None
    # To keep the network that a search has just published is no change.
    if last.key != key and not (last.has_passed and last.key == searched_key):
        return None
    reason = f"The images, labels and settings are the same as in run {last.run}."
    if last.awaits_approval and settings.operations.approve and candidates.waiting(root):
        return f"{reason} Its candidate waits for approval: `{last.approval_command}`"
    # A lifted hold, or a serving folder started afresh, gives the same candidate another chance.
    if last.outcome == "held" and not (served and served.held):
        return None
    if last.outcome == "promoted" and served is None:
        return None
    if last.outcome in ("rejected", "inconclusive") and acceptance.latest(root).time > last.finished:
        return None
    if last.outcome in REFUSALS:
        reason += f" That run was refused as {last.outcome}: {last.reason}"
    return reason


def _check_costs(settings: Settings, present: Iterable[str], served: ModelCard | None) -> None:
    decide = settings.decide
    ended = {*settings.data.rename, *settings.data.retire}
    # A class that has vanished by accident is for the data check to report.
    classes = set(present)
    if served:
        classes |= set(served.classes) - ended
    known = {name.casefold() for name in classes}
    unknown = [repr(name) for name in decide.costs if name.casefold() not in known]
    if unknown:
        raise InvalidError(
            f"decide.costs: no class is called {listed(unknown)}. "
            f"The classes are {listed(sorted(classes), 12)}."
        )


def _decides_otherwise(decide: DecideSettings, served: ModelCard) -> bool:
    if served.decisions.alarm:
        return decide.false_alarms != served.decisions.alarm.asked
    has_other_costs = decide.costs_among(served.classes) != served.decisions.costs
    return has_other_costs or decide.target_accuracy != served.decisions.target_accuracy


def _stored_size(
    settings: Settings,
    served: ModelCard | None,
    architecture: Architecture,
    search: SearchSpace | None,
    source: Survey,
) -> int:
    """Returns a short side that is enough for every network that the run may ask."""
    wanted = settings.data.stored_size
    sizes = [_DEFAULT_STORED_SIZE if wanted == "auto" else wanted, architecture.needed_short_side]
    is_shrunk = source.typical_short_side > architecture.needed_short_side
    if source.task.finds_anomalies and wanted == "auto" and is_shrunk:
        # Compressed at the network's own size, a record scores below its original, and so does the threshold.
        sizes.append(2 * architecture.needed_short_side)
    if search:
        sizes += [candidate.needed_short_side for candidate in search.candidates]
    if served:
        # Another size would mean other pixels, and so every embedding anew.
        sizes += [served.stored_size, served.architecture.needed_short_side]
    return max(sizes)


def _reading(source: Survey, bits: int | None) -> str:
    if source.bits:
        return f"{source.reading} Its 16-bit files count as {bits} bits."
    return source.reading


def make_plan(settings: Settings, run: str, *, force: bool = False, read_only: bool = False) -> RunPlan:
    """Lists the source and pins the served model. A `read_only` plan can be shown, but not run."""
    check_run_id(run)
    root = Root(settings.root)
    if not read_only:
        finish_interrupted(root)
    served = served_model(root)
    card = ModelCard.of(served.model_dir) if served else None
    accepted = _accepted_entry(root, card, read_only=read_only)
    source = survey(settings.data, root, read_only=read_only)
    bits = settled_bits(settings.data, source, accepted)
    architecture, search = plan_network(settings, card, source)
    _check_costs(settings, source.class_counts, card)

    searched = training_key(settings, None, source.fingerprint)
    if search and search.is_open:
        training = searched
    else:
        training = training_key(settings, architecture, source.fingerprint)
    key = run_key(settings, training)
    keeps_weights = False
    if card and not force and card.training_key in (training, searched):
        keeps_weights = _decides_otherwise(settings.decide, card)
    unchanged = None
    if not force and not may_undo(accepted, settings.data, source.fingerprint):
        unchanged = _unchanged_reason(settings, key, run_key(settings, searched), served)
    return RunPlan(
        run=run,
        decision="unchanged" if unchanged else "run",
        reason=unchanged or source.size_in_words,
        key=key,
        training_key=training,
        keeps_weights=keeps_weights,
        code_version=f"{importlib.metadata.version('everlens')}+training{TRAINING_VERSION}",
        settings=settings,
        task=source.task,
        architecture=architecture,
        search=search,
        stored_size=_stored_size(settings, card, architecture, search, source),
        bits=bits,
        value_range=settled_range(settings.data, accepted),
        reading=_reading(source, bits),
        data_fingerprint=source.fingerprint,
        listing=source.listing,
        served_version=served.version if served else None,
    )


def record_plan(plan: RunPlan) -> None:
    """Saves the plan, which holds the configuration, with its run, and ends a run that has nothing to do."""
    # Otherwise an unsafe store would be refused only after all of ingest.
    storage.require_exclusive_creation(plan.root.state())
    plan.save(plan.root.runs(plan.run, PLAN_FILE))
    if plan.decision == "unchanged":
        result = plan.result("unchanged", plan.reason)
        outcomes.finish(plan.root, result)
        clean_after_run(plan.settings, result)
