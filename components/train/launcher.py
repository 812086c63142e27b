"""Runs the training job as a child process: devices cannot be set up once TensorFlow has started."""

import json
import subprocess

from components import lifeline, storage
from components.errors import EverlensError
from components.train import job_spec

_waiting: list[subprocess.Popen] = []


def warm_up() -> None:
    """Starts the child early, so that it loads TensorFlow while the earlier stages run."""
    if not _waiting:
        _waiting.append(lifeline.start_module("components.train.job"))


def run_locally(job_location: str) -> None:
    if _waiting and _waiting[0].poll() is not None:
        lifeline.stop(_waiting.pop())
    warm_up()
    child = _waiting.pop()
    assert child.stdin
    try:
        child.stdin.write(json.dumps(job_location).encode() + b"\n")
        child.stdin.flush()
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
