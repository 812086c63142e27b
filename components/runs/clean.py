"""Frees what no run, rollback or report needs any more. `state/` is never touched."""

import dataclasses
import datetime
import itertools
import os
import re
from collections.abc import Collection, Iterator

from components.artifacts import store
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import PLAN_FILE, RunPlan
from components.artifacts.result import RunResult
from components.errors import EverlensError
from components.io import progress, storage
from components.io.documents import now
from components.io.root import Root
from components.registry import publishing, serving
from components.registry.serving import publication
from components.registry.versions import damage, remove_model
from components.runs import outcomes
from components.settings import Settings
from components.sources.survey import LATEST_FILE, RETRIES, latest_survey

# A cluster's run that dies leaves no result, and holds no lock. No training job may last longer than this.
_LONGEST_RUN = datetime.timedelta(days=8)
# Until Plan has ended, a run has artifacts and no folder of its own.
_LONGEST_PLAN = datetime.timedelta(days=1)
# A run enters the history right after it ends, so entries this much older cannot come after it.
_HISTORY_OVERLAP = datetime.timedelta(days=1)
_GENERATED_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
# Unasked, nothing else in `store/` is touched: a root may be a folder that its owner uses too.
_CACHES = (
    store.SHARDS,
    store.PACKS,
    store.DECODED,
    store.ACTIVATIONS,
    RETRIES,
    store.LISTINGS,
    store.PROPOSALS,
    store.TASKS,
)


@dataclasses.dataclass(frozen=True)
class Cleaning:
    # Each location with its size in bytes.
    removed: dict[str, int]
    # While there are any, records and checkpoints stay.
    runs_in_progress: list[str]


@dataclasses.dataclass(frozen=True)
class _Run:
    name: str
    plan: RunPlan | None
    ending: RunResult | None
    time: datetime.datetime
    in_progress: bool

    @property
    def reached_gate(self) -> bool:
        return self.ending is not None and self.ending.reached_gate


def _is_final(root: Root, ending: RunResult) -> bool:
    """Between two tries of a cluster's task, its failure is in the run's folder and not in the history."""
    if ending.outcome != "failed":
        return True
    since = ending.finished - _HISTORY_OVERLAP
    recent = itertools.takewhile(
        lambda entry: entry.finished > since, outcomes.run_history(root).newest_first()
    )
    return any(entry.run == ending.run for entry in recent)


def _runs(root: Root, dead_run: str | None) -> list[_Run]:
    """The newest first. A folder with neither a plan nor a result is not ours to judge."""
    runs = []
    for name in storage.list_names(root.runs()):
        ending, planned = outcomes.stored_result(root, name), root.runs(name, PLAN_FILE)
        try:
            plan = RunPlan.load(planned) if storage.exists(planned) else None
        except EverlensError:
            plan = None  # Its configuration may be that of another release.
        if time := (ending.finished if ending else plan.started if plan else None):
            is_dead = name == dead_run or now() - time > _LONGEST_RUN
            over = is_dead or (ending is not None and _is_final(root, ending))
            runs.append(_Run(name, plan, ending, time, in_progress=not over))
    return sorted(runs, key=lambda run: run.time, reverse=True)


def _resumable(runs: list[_Run], keep: int) -> dict[str, str]:
    """The newest run of each key that broke off since the last verdict."""
    found: dict[str, str] = {}
    for run in itertools.takewhile(lambda run: not run.reached_gate, runs):
        if run.plan and run.plan.decision == "run" and len(found) < keep:
            found.setdefault(run.plan.key, run.name)
    return found


def _old_runs(runs: list[_Run], keep: int, resumable: Collection[str]) -> list[str]:
    ended = [run for run in runs if not run.in_progress]
    # Runs that found nothing to do must not push out the last report and its refused candidate.
    last_verdict = next((run for run in ended if run.reached_gate), None)
    # Only its plan shows that a run's checkpoints are still wanted.
    return [run.name for run in ended[keep:] if run is not last_verdict and run.name not in resumable]


def _old_artifacts(root: Root, old: Collection[str]) -> Iterator[str]:
    planned_by_now = f"{now() - _LONGEST_PLAN:%Y%m%d-%H%M%S}"
    artifacts = storage.list_names(root.tfx())
    folders = storage.list_names(root.runs())
    for name in artifacts:
        if name in old or (
            _GENERATED_RUN_ID.fullmatch(name) and name not in folders and name < planned_by_now
        ):
            yield root.tfx(name)


def _old_versions(root: Root, keep: int) -> Iterator[str]:
    _, served = serving.current(root)
    if served is None:
        return
    event = publication(root, served.version)
    for version in serving.stored_versions(root)[:-keep]:
        if version < served.version and version not in (served.anchor, event and event.fallback):
            yield root.serving(version)
    yield from publishing.abandoned_copies(root)


def _finished_checkpoints(root: Root, resumable_keys: Collection[str]) -> Iterator[str]:
    for name in storage.list_names(root.work()):
        key, _, version = name.rpartition("-")
        if key and version.isdigit() and key not in resumable_keys:
            yield root.work(name)


def _caches(root: Root, runs: list[_Run], keep: int, unused: list[str]) -> list[str]:
    """Those of `unused` that are surely ours, and the artifacts of old runs but the served model's."""
    folders = tuple(f"{root.store(name)}/" for name in _CACHES)
    worked = [run for run in runs if run.plan and run.plan.decision == "run"]
    work = {run.plan.work for run in worked if run.plan}
    _, newest = serving.history(root).head()
    idle = {run.name for run in runs if not run.in_progress} - {run.name for run in worked}
    old = {*idle, *_old_runs(worked, keep, ())} - {newest and newest.run}
    return [*(it for it in unused if it.startswith(folders) or it in work), *_old_artifacts(root, old)]


def _lies_under(root: Root, location: str) -> bool:
    """False also if a link on the way leads out of the root."""
    if storage.is_remote(location):
        return location.startswith(storage.join(root.location, ""))
    inside, parent = os.path.realpath(root.location), os.path.realpath(os.path.dirname(location))
    return os.path.commonpath([inside, parent]) == inside


def clean(
    root: Root,
    keep: int,
    dry_run: bool,
    *,
    dead_run: str | None = None,
    spare: Collection[str] = (),
    caches_only: bool = False,
) -> Cleaning:
    """Keeps the newest `keep` runs and versions. `dead_run` has no result, yet is known to be over.

    `spare` names files and folders under `store/` that stay in any case. With `caches_only`, so do
    all versions, reports, candidates and embeddings, and whatever Everlens may not have made.
    """
    # A folder that Everlens never ran in may have a `work` or `store` of its own.
    if not outcomes.run_history(root).numbers():
        return Cleaning({}, [])
    if not dry_run:
        publishing.finish_interrupted(root)
    runs = _runs(root, dead_run)
    in_progress = [run.name for run in runs if run.in_progress]
    resumable = _resumable(runs, keep)
    unused = [] if in_progress else [*unused_in_store(root, spare), *_finished_checkpoints(root, resumable)]
    if caches_only:
        unwanted = _caches(root, runs, keep, unused)
    else:
        old = _old_runs(runs, keep, resumable.values())
        unwanted = [
            *unused,
            *_old_artifacts(root, set(old)),
            *map(root.runs, old),
            *_old_versions(root, keep),
        ]
    removed = {place: storage.total_size(place) for place in unwanted if _lies_under(root, place)}
    for location in () if dry_run else removed:
        is_model = location.startswith(root.serving()) and not os.path.islink(location)
        (remove_model if is_model else storage.remove)(location)
    return Cleaning(removed, in_progress)


def clean_after_run(settings: Settings, ending: RunResult, *spare: str) -> None:
    """However the run ended: a long row of failures or of idle runs must not fill the disk either."""
    root, caches_only = Root(settings.root), not settings.operations.clean_after_run
    if caches_only and ending.outcome == "unchanged":
        return
    if not ending.reached_gate:
        # The next run may go on with this one's ingest, or get the earlier data back.
        spare += tuple(
            map(root.store, (store.SHARDS, store.PACKS, store.DECODED, store.ACTIVATIONS, store.EMBEDDINGS))
        )
    try:
        clean(root, settings.operations.keep, dry_run=False, spare=spare, caches_only=caches_only)
    except (EverlensError, OSError) as error:
        progress.warn(f"Cleaning up after the run failed: {error}")


def _embeddings_in_use(root: Root) -> list[str]:
    """The served model's, and labelling's. Until a model is served, the next search may need any."""
    _, served = serving.current(root)
    if served is None or damage(served.model_dir):
        return [root.store(store.EMBEDDINGS)]
    keys, note = [ModelCard.of(served.model_dir).embeddings], root.store(store.LABELLING_KEY_FILE)
    keys += [storage.read_bytes(note).decode(errors="replace")] if storage.exists(note) else []
    return [root.store(store.EMBEDDINGS, key) for key in keys if key]


def unused_in_store(root: Root, spare: Collection[str] = ()) -> list[str]:
    """The locations under `store/` that the latest data does not need, less those in `spare`."""
    names = (
        *store.INDEX_FILES,
        LATEST_FILE,
        store.PREDICTIONS_FILE,
        store.VIEW_TRIAL_FILE,
        store.TIES_FILE,
        store.BITS_FILE,
        store.LABELLING_KEY_FILE,
    )
    needed = set(map(root.store, (*names, *store.InUse.of(root).record_files)))
    if surveyed := latest_survey(root):
        needed |= {surveyed.listing, surveyed.table, root.store(RETRIES, surveyed.fingerprint)}
    for name in storage.list_names(root.store(store.ACTIVATIONS)):
        if root.store(store.SHARDS, name.rpartition(".")[0]) in needed:
            needed.add(root.store(store.ACTIVATIONS, name))
    spared = tuple(
        f"{location}/" for location in (*spare, root.store(store.LEDGER_COPY), *_embeddings_in_use(root))
    )
    locations = map(root.store, storage.list_files(root.store()))
    return [it for it in locations if it not in needed and not f"{it}/".startswith(spared)]
