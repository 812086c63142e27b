"""Finds whose artifacts lie under `tfx/vertex/`, where Vertex AI names each folder after its own job."""

import collections
import contextlib
import datetime
import posixpath
from typing import ClassVar, NamedTuple

from components.artifacts.plan import PLAN_FILE, RunPlan
from components.errors import EverlensError
from components.io import storage
from components.io.documents import Document
from components.io.root import Root

FOLDER = "vertex"


class _PlannedRun(Document):
    """The fields of a plan that every release has written alike."""

    FORMAT: ClassVar[int] = RunPlan.FORMAT

    run: str
    started: datetime.datetime


class VertexArtifacts(NamedTuple):
    folder: str
    run: str
    started: datetime.datetime
    # The file that says so.
    plan: str


def by_job(root: Root) -> list[VertexArtifacts]:
    """Returns the folders that hold exactly one run. Vertex AI puts an output at `.../JOB/TASK/OUTPUT/`."""
    plans = collections.defaultdict(list)
    for path in storage.list_files(root.tfx(FOLDER)):
        task = path.removesuffix(f"/plan/{PLAN_FILE}")
        job = posixpath.dirname(task)
        if task != path and job:
            plans[job].append(root.tfx(FOLDER, path))
    found = []
    for job, (plan, *others) in plans.items():
        if others:
            continue
        with contextlib.suppress(EverlensError, FileNotFoundError):
            planned = _PlannedRun.load(plan)
            found.append(VertexArtifacts(root.tfx(FOLDER, job), planned.run, planned.started, plan))
    return found
