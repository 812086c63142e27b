"""What the command line needs of a cluster. `kubeflow.py` and `vertex.py` provide it."""

import dataclasses
import hashlib
import json
import re
from typing import Any, Literal, Protocol

from components.errors import InvalidError
from components.settings import Settings
from pipeline.engines.cron import Cron

ClusterEngine = Literal["kubeflow", "vertex"]
Parameters = dict[str, str | int]


def cluster_name(name: str) -> str:
    """The configuration's `name` in the characters that every cluster allows. Two names never share one."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:32].strip("-")
    if plain != name:
        plain = f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")
    return plain if plain.partition("-")[0] == "everlens" else f"everlens-{plain}"


@dataclasses.dataclass(frozen=True)
class Spec:
    """A PipelineSpec, and for Kubeflow its PlatformSpec, in their JSON form."""

    pipeline: dict[str, Any]
    platform: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    id: str
    link: str


@dataclasses.dataclass(frozen=True)
class JobState:
    # The cluster's own word, in lower case.
    name: str
    ending: Literal["succeeded", "failed", "cancelled"] | None
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class Timing:
    cron: Cron
    zone: str


@dataclasses.dataclass(frozen=True)
class Schedule:
    id: str
    # Five fields, where the cluster's expression can be put so.
    cron: str
    timezone: str
    paused: bool
    root: str | None
    # Of all that the schedule was made from.
    digest: str | None


class Cluster(Protocol):
    def submit(self, spec: Spec, run: str, parameters: Parameters) -> Job: ...

    def state(self, job: Job) -> JobState: ...

    def schedules(self) -> list[Schedule]:
        """All that bear the configuration's name."""

    def create_schedule(
        self, spec: Spec, timing: Timing, parameters: Parameters, digest: str, *, paused: bool
    ) -> Schedule: ...

    def set_paused(self, schedule: Schedule, paused: bool) -> None: ...

    def delete_schedule(self, schedule: Schedule) -> None: ...


def own_schedules(cluster: Cluster, settings: Settings) -> list[Schedule]:
    """Refuses to touch those of another project that has the same name."""
    schedules = cluster.schedules()
    for schedule in schedules:
        if schedule.root not in (None, settings.root):
            raise InvalidError(
                f"The schedule {cluster_name(settings.name)} belongs to the root {schedule.root}. "
                "Choose another `name`; or, if the root has moved, first delete the schedule "
                "with --set root=THE_OLD_ROOT."
            )
    return schedules


def apply_schedule(cluster: Cluster, settings: Settings, spec: Spec, timing: Timing) -> tuple[Schedule, str]:
    """Leaves exactly one schedule, and says whether it was created, replaced or unchanged.

    Neither cluster can change a schedule's pipeline. The new one is made before the old ones go,
    so an interrupted call loses nothing, and the next call finishes it.
    """
    # No run id: each scheduled run makes its own.
    parameters: Parameters = {"root": settings.root}
    recipe = [dataclasses.asdict(spec), str(timing.cron), timing.zone, parameters]
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:32]

    existing = own_schedules(cluster, settings)
    paused = any(schedule.paused for schedule in existing)
    kept = next((schedule for schedule in existing if schedule.digest == digest), None)
    change = "unchanged" if existing == [kept] else "replaced" if existing else "created"
    kept = kept or cluster.create_schedule(spec, timing, parameters, digest, paused=paused)
    if kept.paused != paused:
        cluster.set_paused(kept, paused)
    for schedule in cluster.schedules():
        if schedule.id != kept.id:
            cluster.delete_schedule(schedule)
    return dataclasses.replace(kept, paused=paused), change
