"""Binds the port, loads the model and runs Uvicorn until it is told to stop."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

import uvicorn

from components.errors import InvalidError
from components.io.processes import silenced
from components.io.root import Root
from components.io.wording import printable
from components.registry.serving import published_model
from pipeline.engines.local.supervisor import termination_as_interrupt
from pipeline.inference.server.follower import Follower
from pipeline.inference.server.limits import Limits
from pipeline.inference.server.observers import Observers

_log = logging.getLogger("everlens.serve")
# Less than the 30 that Kubernetes gives a pod.
_SHUTDOWN_SECONDS = 20


def bound(host: str, port: int, options: str = "--host or --port") -> socket.socket:
    """Returns a socket that does not listen yet. `options` are those by which a user chooses another."""
    if not host.strip():
        raise InvalidError("--host is empty. To listen on every address, give 0.0.0.0.")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise InvalidError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another {options}."
        ) from None
    return listener


def _url(host: str, listener: socket.socket) -> str:
    name = f"[{host}]" if listener.family == socket.AF_INET6 else host
    return f"http://{name}:{listener.getsockname()[1]}/"


def serve(
    root: Root, name: str, host: str, port: int, limits: Limits, make_observers: Callable[[], Observers]
) -> int | None:
    """Serves until stopped, and returns the last version. The port opens once a model has answered."""
    published_model(root)
    with bound(host, port) as listener:
        with silenced():
            observers = make_observers()
            follower = Follower(root)
        from pipeline.inference.server.app import Server  # It imports TensorFlow, which the follower sets up.

        app = Server(follower, name, limits, observers).app
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        threading.Thread(target=follower.follow, daemon=True).start()
        listener.listen(config.backlog)
        _log.info("Serving version %s at %s", follower.predictor.version, _url(host, listener))
        if follower.predictor.limitation:
            _log.warning(follower.predictor.limitation)
        if observers.folder:
            _log.info("Capturing to %s", printable(observers.folder))
        if observers.shadow_run:
            _log.info("Comparing with the candidate of run %s, until that is served", observers.shadow_run)
        # Uvicorn finishes the requests in hand, and then raises the signal again.
        with contextlib.suppress(KeyboardInterrupt), termination_as_interrupt(), observers.working():
            uvicorn.Server(config).run([listener])
        follower.stopped.set()
    return follower.predictor.version
