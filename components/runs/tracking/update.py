"""`python -m components.runs.tracking.update ROOT NAME` updates the tracker, or prints why it could not."""

import contextlib
import fcntl
import os
import signal
import sys

from components.errors import EverlensError
from components.io import processes
from components.io.root import Root

# Nobody may be left to end this process.
_LONGEST_SECONDS = 3600
# MLflow would try for minutes, and report to its makers.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def _update(root: Root, name: str) -> None:
    from mlflow import MlflowClient

    from components.runs.tracking.experiment import Experiment, project_name
    from components.runs.tracking.registered_model import RegisteredModel

    name = name or project_name(root)
    client = MlflowClient()
    experiment = Experiment(client, root, name)
    experiment.log_new_runs()
    RegisteredModel(client, root, name, experiment).follow_the_root()


def _cause(error: Exception) -> str:
    """Returns words that hold no secret. MLflow's own messages quote the address and the server's answer."""
    if isinstance(error, EverlensError):
        return str(error)
    code = getattr(error, "error_code", type(error).__name__)
    return f"it failed with {code}. Check the server, MLFLOW_TRACKING_URI, and the login."


def main(location: str, name: str) -> None:
    signal.alarm(_LONGEST_SECONDS)
    os.environ.update(_DEFAULTS | os.environ)
    try:
        # Two updates at once would log a run twice. Locking this file keeps them apart, and writes nowhere.
        with open(__file__, "rb") as lock, processes.silenced():
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            _update(Root(location), name)
    except Exception as error:  # noqa: BLE001 - the parent reads the cause
        print(_cause(error))
        processes.exit_now(1)
    processes.exit_now(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
