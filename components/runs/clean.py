"""Finds what no run, rollback or report needs any more. `ownership` says which of it may go."""

import dataclasses
import datetime
import itertools
import os
import re
from collections.abc import Collection, Iterator

from components.artifacts import store
from components.artifacts.plan import PLAN_FILE, RunPlan
from components.artifacts.result import RunResult
from components.errors import EverlensError
from components.io import own_names, ownership, progress, storage
from components.io.documents import now
from components.io.root import Root
from components.registry import publishing, serving
from components.registry.versions import has_graph
from components.runs import candidates, outcomes, vertex_artifacts
from components.runs.caches import unused_in_store
from components.settings import Settings

# Until Plan has ended, a run has artifacts and no folder of its own.
_LONGEST_PLAN = datetime.timedelta(days=1)
GENERATED_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
# What the Evaluator says about each test image.
_PER_IMAGE = "/per_image.npz"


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
    result: RunResult | None
    time: datetime.datetime
    in_progress: bool

    @property
    def reached_gate(self) -> bool:
        return self.result is not None and self.result.reached_gate

    @property
    def had_work(self) -> bool:
        return self.plan is not None and self.plan.decision == "run"


def _stored_plan(root: Root, run: str) -> RunPlan | None:
    location = root.runs(run, PLAN_FILE)
    try:
        return RunPlan.load(location) if storage.exists(location) else None
    except EverlensError:
        return None  # Its configuration may be that of another release.


def _run_in(root: Root, name: str, dead_run: str | None) -> _Run | None:
    """Returns the run in that folder of `runs/`. None if the folder is not Everlens's to judge."""
    result = outcomes.stored_result(root, name)
    plan = _stored_plan(root, name)
    if any(record and record.run != name for record in (plan, result)):
        return None  # The owner's copy of a run.
    if result:
        time = result.finished
    elif plan:
        time = plan.started
    else:
        return None
    is_dead = name == dead_run or now() - time > outcomes.LONGEST_RUN
    is_over = is_dead or (result is not None and outcomes.is_final(root, result))
    return _Run(name, plan, result, time, in_progress=not is_over)


def _runs(root: Root, dead_run: str | None) -> list[_Run]:
    """Returns the newest first."""
    runs = (_run_in(root, name, dead_run) for name in storage.list_names(root.runs()))
    return sorted(filter(None, runs), key=lambda run: run.time, reverse=True)


def _resumable(runs: list[_Run], keep: int) -> dict[str, str]:
    """Returns, by key, the newest run that broke off since the last verdict."""
    run_by_key: dict[str, str] = {}
    for run in itertools.takewhile(lambda run: not run.reached_gate, runs):
        if run.plan and run.had_work and len(run_by_key) < keep:
            run_by_key.setdefault(run.plan.key, run.name)
    return run_by_key


def _old_runs(runs: list[_Run], keep: int, resumable: Collection[str]) -> list[str]:
    ended = [run for run in runs if not run.in_progress]
    # Runs that found nothing to do must not push out the last report and its refused candidate.
    last_verdict = next((run for run in ended if run.reached_gate), None)
    # Only its plan shows that a run's checkpoints are still wanted.
    return [run.name for run in ended[keep:] if run is not last_verdict and run.name not in resumable]


@dataclasses.dataclass(frozen=True)
class _Versions:
    """What is served, and the history's entry for each stored version. Other folders are not Everlens's."""

    served: serving.Served | None
    publications: dict[int, serving.Event]

    @classmethod
    def of(cls, root: Root) -> "_Versions":
        _, served = serving.current(root)
        stored = serving.stored_versions(root)
        history = serving.history(root)
        publications = {}
        for event in filter(None, map(history.read_if_whole, reversed(history.numbers()))):
            if event.version < min(stored, default=0):
                break
            if event.incoming and event.version in stored:
                publications[event.version] = event
        return cls(served, publications)

    def old(self, root: Root, keep: int) -> list[int]:
        """Returns the versions that are not served, not among the newest, and no anchor or fallback."""
        if self.served is None:
            return []
        published = sorted(self.publications)
        # Of a version that was cleaned before, only its owner's files may be left.
        whole = [version for version in published if has_graph(root.serving(version))]
        wanted: set[int | None] = {self.served.anchor, *whole[-keep:]}
        if self.served.version in self.publications:
            wanted.add(self.publications[self.served.version].fallback)
        return [version for version in published if version < self.served.version and version not in wanted]

    def runs(self, without: Collection[int] = ()) -> tuple[str | None, set[str]]:
        """Returns the run that trained the served model, and those of all stored versions but `without`."""
        runs = {version: event.run for version, event in self.publications.items() if version not in without}
        served_run = runs.get(self.served.version) if self.served else None
        return served_run, set(filter(None, runs.values()))


def served_runs(root: Root) -> tuple[str | None, set[str]]:
    """Returns the run that trained the served model, and those of all that a rollback may serve again."""
    return _Versions.of(root).runs()


def removable_files(location: str, *, keeps_per_image: bool = False) -> list[str]:
    """Returns the files there that may go. Where one stays, so does the receipt that vouches for it."""
    files = ownership.own_files(location)
    if keeps_per_image and any(file.endswith(_PER_IMAGE) for file in files):
        return [file for file in files if not file.endswith((_PER_IMAGE, own_names.RECEIPT))]
    return files


def _runs_with_old_artifacts(root: Root, old: Collection[str], runs: list[_Run]) -> Iterator[str]:
    planned_by_now = f"{now() - _LONGEST_PLAN:%Y%m%d-%H%M%S}"
    known = {run.name for run in runs}
    for name in storage.list_names(root.tfx()):
        if name in old:
            yield name
        elif name not in known:
            is_past_planning = GENERATED_RUN_ID.fullmatch(name) and name < planned_by_now
            # A run has a receipt once it has ended.
            if is_past_planning or storage.exists(root.tfx(name, own_names.RECEIPT)):
                yield name


def _old_vertex_artifacts(
    root: Root, old: Collection[str], runs: list[_Run], served_run: str | None, stored_runs: Collection[str]
) -> dict[str, list[str]]:
    """Returns the folders that Vertex AI made for old runs, each with those of its files that go."""
    known = {run.name for run in runs}
    unwanted = {}
    for job in vertex_artifacts.by_job(root):
        is_old = job.run in old or (job.run not in known and now() - job.started > outcomes.LONGEST_RUN)
        if is_old and job.run != served_run:
            files = ownership.own_files(job.folder)
            # Without its plan, a later cleaning could not tell whose the folder is.
            kept = (_PER_IMAGE, job.plan) if job.run in stored_runs else ()
            unwanted[job.folder] = [file for file in files if not file.endswith(kept)]
    return unwanted


def _finished_checkpoints(root: Root, resumable_keys: Collection[str]) -> Iterator[str]:
    for name in storage.list_names(root.work()):
        key, _, version = name.rpartition("-")
        if key and version.isdigit() and key not in resumable_keys:
            yield root.work(name)


def _runs_without_artifacts(runs: list[_Run], keep: int) -> set[str]:
    """Returns the runs whose artifacts are trimmed unasked. Idle runs push out none."""
    worked = [run for run in runs if run.had_work]
    idle = {run.name for run in runs if not run.in_progress} - {run.name for run in worked}
    return {*idle, *_old_runs(worked, keep, ())}


def _lies_under(root: Root, location: str) -> bool:
    """Returns whether the location is in the root, with no link on the way that leads out of it."""
    if storage.is_remote(location):
        return location.startswith(storage.join(root.location, ""))
    inside = os.path.realpath(root.location)
    parent = os.path.realpath(os.path.dirname(location))
    return os.path.commonpath([inside, parent]) == inside


def _sizes(location: str, files: list[str]) -> dict[str, int]:
    """Returns the bytes that are freed: by folder if all of it goes, and else by file."""
    if files == [location] or 0 < len(files) == len(storage.list_files(location)):
        return {location: storage.total_size(location)}
    return {file: storage.total_size(file) for file in files}


def _remove(root: Root, unwanted: dict[str, list[str]], dry_run: bool) -> dict[str, int]:
    """Removes the files that `unwanted` gives for each location, and returns the bytes that this frees."""
    removed: dict[str, int] = {}
    for location, files in unwanted.items():
        # A run that failed early leaves empty folders in `tfx/`. Elsewhere they may be the owner's.
        is_artifacts = location.startswith(root.tfx(""))
        if not (files or is_artifacts) or not _lies_under(root, location):
            continue
        removed |= _sizes(location, files)
        if dry_run:
            continue
        ownership.remove_files(files)
        if files != [location]:
            storage.remove_empty_folders(location)
    return removed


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
    all versions, reports and candidates, and every network's embeddings of the images in use.
    """
    if not outcomes.run_history(root).numbers():
        return Cleaning({}, [])
    if not dry_run:
        publishing.finish_interrupted(root)
    runs = _runs(root, dead_run)
    in_progress = [run.name for run in runs if run.in_progress]
    resumable = _resumable(runs, keep)
    versions = _Versions.of(root)
    old_versions = [] if caches_only else versions.old(root, keep)
    served_run, stored_runs = versions.runs(without=old_versions)

    folders = [] if in_progress else list(_finished_checkpoints(root, resumable))
    if caches_only:
        old_runs = _runs_without_artifacts(runs, keep)
    else:
        old_runs = set(_old_runs(runs, keep, resumable.values()))
    if waiting := candidates.waiting(root):
        old_runs -= {waiting.run}
    if not caches_only:
        folders += map(root.runs, sorted(old_runs))
        folders += map(root.serving, old_versions)
        folders += publishing.abandoned_copies(root)

    # Each location, with those of its files that go.
    unwanted: dict[str, list[str]] = {}
    if not in_progress:
        unused = unused_in_store(root, spare, keeps_any_network=caches_only)
        unwanted |= {file: [file] for file in unused}
    for name in sorted(set(_runs_with_old_artifacts(root, old_runs, runs)) - {served_run}):
        unwanted[root.tfx(name)] = removable_files(root.tfx(name), keeps_per_image=name in stored_runs)
    unwanted |= _old_vertex_artifacts(root, old_runs, runs, served_run, stored_runs)
    unwanted |= {folder: removable_files(folder) for folder in folders}
    return Cleaning(_remove(root, unwanted, dry_run), in_progress)


def clean_after_run(settings: Settings, result: RunResult, *spare: str) -> None:
    """Cleans however the run ended, since a long row of failures or idle runs must not fill the disk."""
    root = Root(settings.root)
    caches_only = not settings.operations.clean_after_run
    if caches_only and result.outcome == "unchanged":
        return
    if not result.reached_gate:
        # The next run may go on with this one's ingest, or get the earlier data back.
        of_ingest = (store.SHARDS, store.PACKS, store.DECODED, store.MINIATURES)
        spare += tuple(map(root.store, (*of_ingest, store.ACTIVATIONS, store.EMBEDDINGS)))
    try:
        clean(root, settings.operations.keep, dry_run=False, spare=spare, caches_only=caches_only)
    except (EverlensError, OSError) as error:
        progress.warn(f"Cleaning up after the run failed: {error}")
