"""Brings an MLflow tracker up to date with a root. Its address may hold a login, so no message quotes it.

The work is done by a process of its own, from the root's histories. So a tracker's fault reaches no run,
and what a tracker misses while it is down is made up for the next time.
"""

import contextlib
import http.client
import importlib.util
import logging
import os
import ssl
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable

from components.errors import EverlensError
from components.io import processes
from components.io.root import Root
from components.runs.tracking import plans

URI_VARIABLE = "MLFLOW_TRACKING_URI"
# What a cluster's secret may hand to a task.
VARIABLES = (
    URI_VARIABLE,
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_EXPERIMENT_NAME",
)
# How long a command waits for a first answer, and then for a tracker that has given one.
ANSWER_SECONDS = 1.0
WORK_SECONDS = 120.0
_LOG = logging.getLogger("everlens")
_MODULE = "components.runs.tracking.update"
_CATCHES_UP = "The next run, rollback or promotion makes up for it."


def _is_up(uri: str) -> bool:
    """Returns whether a server answers there, even if only to ask for a login or a certificate."""
    try:
        parts = urllib.parse.urlsplit(uri)
        health = parts._replace(
            netloc=parts.netloc.rpartition("@")[2], path=f"{parts.path.rstrip('/')}/health"
        )
        urllib.request.urlopen(health.geturl(), timeout=WORK_SECONDS).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except (OSError, ValueError, http.client.HTTPException) as error:
        return isinstance(getattr(error, "reason", error), ssl.SSLError)
    return True


def _within(seconds: float, work: Callable[[], object]) -> object | None:
    """Returns what the work does, or None if it takes longer. It then goes on by itself."""
    results: list[object | None] = [None]
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(seconds)
    return results[-1]


def _outcome(process: processes.Child) -> str:
    """Returns what went wrong, or an empty text."""
    said, _ = process.communicate()
    if process.returncode == 0:
        return ""
    cause = said.decode(errors="replace").strip() or f"its process ended with status {process.returncode}."
    return f"MLflow was not updated: {cause}"


def _problem(root: Root, name: str, uri: str, answer_seconds: float) -> str:
    if importlib.util.find_spec("mlflow") is None:
        return f"{URI_VARIABLE} is set, but nothing is logged without Everlens's `mlflow` extra. Install it."
    is_server = uri.lower().startswith(("http://", "https://"))
    is_up = _within(answer_seconds, lambda: _is_up(uri)) if is_server else True
    if is_up is False:
        return f"MLflow was not updated: the server in {URI_VARIABLE} is down, or out of reach. {_CATCHES_UP}"
    # MLflow's own log would quote the address. In a session of its own, the process outlasts this one.
    process = processes.start_module(
        _MODULE,
        root.location,
        name,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    outcome = _within(WORK_SECONDS if is_up else 0, lambda: _outcome(process))
    if outcome is None:
        return "MLflow is slow to answer, so it is updated in the background."
    return str(outcome)


def update(
    root: Root,
    name: str = "",
    *,
    warn: Callable[[str], None] = _LOG.warning,
    answer_seconds: float = ANSWER_SECONDS,
) -> None:
    """Logs the runs and registers the versions that the tracker lacks, if there is one. It only ever warns.

    `name` is the project's. By default it is the one that the root's runs had.
    """
    uri = os.environ.get(URI_VARIABLE, "").strip()
    if not uri:
        return
    try:
        problem = _problem(root, name, uri, answer_seconds)
    except OSError as error:
        problem = f"MLflow was not updated: {error.strerror}. {_CATCHES_UP}"
    if problem:
        warn(problem)


def follow_served_model(root: Root) -> None:
    """Updates the tracker after a command has changed the served model, or says that it cannot from here."""
    if os.environ.get(URI_VARIABLE, "").strip():
        update(root)
        return
    with contextlib.suppress(EverlensError, OSError):
        settings = plans.newest_settings(root)
        if settings and settings.cloud.mlflow_secret:
            _LOG.warning(
                f"MLflow's alias `champion` may still name the model before, since {URI_VARIABLE} is not set "
                "here and only the cluster's tasks read cloud.mlflow_secret. The next run there moves it."
            )
