"""Hands the training job to a Vertex AI CustomJob and follows it.

TFX's own Vertex trainer overwrites every pool's command, and neither reattaches nor cancels.
"""

import contextlib
import functools
import signal
import threading
import uuid
from collections.abc import Iterator
from typing import Any

from components import cloud_calls, google_api, progress, storage
from components.errors import EverlensError, InvalidError
from components.plan.run_plan import RunPlan
from components.settings import Settings
from components.train import vertex_job
from components.train.job_spec import ERROR_FILE, beside

# Beside the job's JSON. It names the CustomJob whose results lie there.
_JOB_NAME_FILE = "vertex-job.txt"
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED")
_DEADLINE_EXCEEDED = 4


def _state(job: Any) -> str:
    # A state that is newer than the client arrives as a number.
    return getattr(job.state, "name", str(job.state)).removeprefix("JOB_STATE_")


class _Jobs:
    """The CustomJobs of one training job."""

    def __init__(self, settings: Settings, job_location: str) -> None:
        from google.cloud.aiplatform_v1 import JobServiceClient

        cloud = settings.cloud
        assert cloud.training is not None
        endpoint = google_api.vertex_endpoint(cloud.training.endpoint, cloud.region)
        self._settings, self._location = settings, job_location
        self._parent = f"projects/{cloud.project}/locations/{cloud.region}"
        self._client = google_api.connect(JobServiceClient, endpoint)
        self._service = google_api.vertex_service(endpoint)

    def _listed(self) -> list[Any]:
        name = vertex_job.display_name(self._location)
        request = {"parent": self._parent, "filter": f'display_name="{name}"'}
        return list(self._client.list_custom_jobs(request, timeout=cloud_calls.REQUEST_SECONDS))

    def all(self) -> list[Any]:
        return self._service.call(self._listed)

    def create(self) -> Any:
        attempt = uuid.uuid4().hex[:12]
        fields = vertex_job.custom_job(self._settings, self._location, attempt)
        request = {"parent": self._parent, "custom_job": {**fields, "labels": {"everlens-attempt": attempt}}}
        return self._service.create_once(
            lambda: self._client.create_custom_job(request, timeout=cloud_calls.REQUEST_SECONDS),
            lambda: next(
                (job for job in self._listed() if job.labels.get("everlens-attempt") == attempt), None
            ),
        )

    def follow(self, name: str) -> Any:
        shown = None

        def look() -> Any:
            nonlocal shown
            job = self._service.call(
                lambda: self._client.get_custom_job(name=name, timeout=cloud_calls.REQUEST_SECONDS)
            )
            if _state(job) != shown:
                shown = _state(job)
                progress.note(f"Vertex AI job {shown.lower()}")
            return job

        return cloud_calls.follow(look, lambda job: _state(job) in _ENDED)

    def cancel_all(self) -> None:
        """By listing, since the stop may have come while a job was being created."""
        for job in self.all():
            if _state(job) not in _ENDED:
                self._service.call(
                    functools.partial(self._client.cancel_custom_job, name=job.name, timeout=10)
                )

    def link(self, name: str) -> str:
        cloud = self._settings.cloud
        return (
            f"https://console.cloud.google.com/vertex-ai/locations/{cloud.region}"
            f"/training/{name.rpartition('/')[2]}?project={cloud.project}"
        )


@contextlib.contextmanager
def _cancelled_on_stop(jobs: _Jobs) -> Iterator[None]:
    """A cluster cancels a task with SIGTERM. After any other end the job runs on, for a retry to find."""
    can_handle = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if can_handle else None
    try:
        yield
    except KeyboardInterrupt:
        try:
            jobs.cancel_all()
        except EverlensError as error:
            progress.warn(f"The Vertex AI job may still be running; cancel it in the console. {error}")
        raise
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def _read_text(location: str) -> str:
    try:
        return storage.read_bytes(location).decode(errors="replace").strip()
    except FileNotFoundError:
        return ""


def _job_to_follow(jobs: _Jobs, job_location: str) -> str:
    recorded = _read_text(beside(job_location, _JOB_NAME_FILE))
    for job in jobs.all():
        if _state(job) == "CANCELLING":
            # It may still be writing its last checkpoint.
            jobs.follow(job.name)
        elif _state(job) not in _ENDED or (_state(job) == "SUCCEEDED" and job.name == recorded):
            return job.name
    return jobs.create().name


def _failure(job: Any, job_location: str, max_hours: float) -> str:
    resumes = "The next run goes on from the last checkpoint."
    if job.error.code == _DEADLINE_EXCEEDED or _state(job) == "EXPIRED":
        return f"ran out of time (cloud.training.max_hours is {max_hours:g}). {resumes}"
    if _state(job) == "CANCELLED":
        return f"was cancelled, or reached cloud.training.max_hours ({max_hours:g}). {resumes}"
    cause = _read_text(beside(job_location, ERROR_FILE)) or job.error.message or "Vertex AI gave no reason."
    return f"failed: {cause}"


def run_on_vertex(plan: RunPlan, job_location: str) -> None:
    """Returns when the job has written its results. A call after a kill takes up the same job."""
    training = plan.settings.cloud.training
    assert training is not None
    if not storage.is_remote(job_location) and not google_api.is_stand_in(training.endpoint):
        raise InvalidError(
            f"root: a Vertex AI job cannot reach {plan.settings.root}. "
            "Use a gs:// root, or remove cloud.training."
        )
    jobs = _Jobs(plan.settings, job_location)
    with _cancelled_on_stop(jobs):
        name = _job_to_follow(jobs, job_location)
        storage.write_bytes(beside(job_location, _JOB_NAME_FILE), name.encode())
        progress.note(f"Training at {jobs.link(name)}")
        job = jobs.follow(name)
    if _state(job) != "SUCCEEDED":
        failure = _failure(job, job_location, training.max_hours)
        raise EverlensError(f"The Vertex AI training job {failure} See {jobs.link(name)}")
