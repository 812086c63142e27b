"""Opens a sitting, serves its page until it is ended, and closes it."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable

import uvicorn

from components.errors import InvalidError
from components.io import storage
from components.io.root import Root
from components.io.text import readable
from components.io.wording import printable
from components.runs import outcomes
from components.settings import Settings
from components.sources import page_labels
from pipeline.engines.local.supervisor import termination_as_interrupt
from pipeline.inference.server.listener import bound
from pipeline.labelling.page.desk import Desk
from pipeline.labelling.page.pictures import PagePictures
from pipeline.labelling.page.routes import PageRoutes
from pipeline.labelling.page.sitting import PageRequest, Sitting, resume
from pipeline.labelling.results import LabelResult

_HOST = "127.0.0.1"
_SHUTDOWN_SECONDS = 5


def _sitting(settings: Settings, request: PageRequest, folder: str, *, has_source: bool) -> Sitting:
    _, last_run = outcomes.run_history(Root(settings.root)).head()
    request = request.model_copy(update={"last_run": last_run.run if last_run else None})
    if resumed := resume(folder, request):
        return resumed
    # It loads much that a sitting which goes on need not wait for.
    from pipeline.labelling.page.listing import new_sitting

    was_stopped = last_run is not None and last_run.outcome == "bad-data"
    sitting = new_sitting(settings, request, has_source=has_source, was_stopped=was_stopped)
    sitting.save(sitting.location(folder))
    return sitting


def _serve(settings: Settings, desk: Desk, listener: socket.socket, on_open: Callable[[str], None]) -> None:
    token = secrets.token_hex(16)

    def finish() -> None:
        server.should_exit = True

    routes = PageRoutes(settings.name, desk, PagePictures(Root(settings.root)), token, finish)
    config = uvicorn.Config(
        routes.app,
        log_config=None,
        access_log=False,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    listener.listen(config.backlog)
    address = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
    ended = threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            ended.set()

    # In a thread of its own, since a notebook's has an event loop already.
    threading.Thread(target=run, daemon=True).start()
    try:
        with contextlib.suppress(KeyboardInterrupt), termination_as_interrupt():
            on_open(address)
            ended.wait()
    finally:
        finish()
        ended.wait()


def label(
    settings: Settings, request: PageRequest, port: int, on_open: Callable[[str], None], *, has_source: bool
) -> LabelResult:
    if request.count < 1:
        raise InvalidError("The count must be 1 or more.")
    if request.pool and not page_labels.can_name(request.pool):
        name = printable(readable(request.pool))
        raise InvalidError(f"No table can hold the name {name}. Rename the folder.")
    folder = page_labels.folder_in(settings.root)
    if storage.exists(folder) and not storage.is_folder(folder):
        raise InvalidError(f"root: Everlens needs the place of {printable(folder)}. Move that file away.")
    # First, so that a port in use is found before the minutes that picking may take.
    with bound(_HOST, port, "--port") as listener:
        sitting = _sitting(settings, request, folder, has_source=has_source)
        desk = Desk(sitting, folder, settings.data)
        _serve(settings, desk, listener, on_open)
    sitting.release_unlabelled(folder)
    storage.remove_file(sitting.location(folder))
    return desk.result()
