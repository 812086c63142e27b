"""Runs the training job as a child process: devices cannot be set up once TensorFlow has started."""

from components import lifeline, storage
from components.errors import EverlensError
from components.train import job_spec

JOB_MODULE = "components.train.job"


def run_locally(job_location: str) -> None:
    child = lifeline.start_module(JOB_MODULE)
    try:
        lifeline.send(child, job_location)
        status = child.wait()
    finally:
        # SIGTERM lets the job save its place.
        lifeline.stop(child)
    if status == 0:
        return
    error_file = job_spec.beside(job_location, job_spec.ERROR_FILE)
    if storage.exists(error_file):
        raise EverlensError(storage.read_bytes(error_file).decode())
    hint = " If the machine ran out of memory, lower train.batch_size." if status == -9 else ""
    raise EverlensError(
        f"The training process ended with status {status}. The same command resumes it.{hint}"
    )
