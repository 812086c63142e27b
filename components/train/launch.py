"""Has a training job run to its end, in a child process or on Vertex AI."""

import signal

from components.errors import EverlensError
from components.io import processes, storage
from components.settings import Settings
from components.train.job_spec import ERROR_FILE, JOB_MODULE, beside


def run_locally(job_location: str) -> None:
    """Runs it as a child process, since devices cannot be set up once TensorFlow has started."""
    child = processes.start_module(JOB_MODULE)
    try:
        processes.send(child, job_location)
        status = child.wait()
    finally:
        # SIGTERM lets the job save its place.
        processes.stop(child)
    if status == 0:
        processes.start_successor(JOB_MODULE)
        return
    error_file = beside(job_location, ERROR_FILE)
    if storage.exists(error_file):
        raise EverlensError(storage.read_bytes(error_file).decode())
    message = f"The training process ended with status {status}. The same command resumes it."
    if status == -signal.SIGKILL:
        message += " If the machine ran out of memory, lower train.batch_size."
    raise EverlensError(message)


def run_job(settings: Settings, job_location: str) -> None:
    storage.remove(beside(job_location, ERROR_FILE))
    if settings.cloud.training is None:
        run_locally(job_location)
        return
    from components.train.vertex import run_on_vertex

    run_on_vertex(settings, job_location)
