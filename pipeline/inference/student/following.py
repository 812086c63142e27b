"""Shows the progress of work in this process and its training job, as a run's is shown."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from rich.console import Console

from components.io import progress
from components.io.processes import silenced
from pipeline.engines.local.display import Display
from pipeline.engines.local.supervisor import termination_as_interrupt

_POLL_SECONDS = 0.2


def stage(name: str) -> None:
    progress.emit("stage", name=name, time=time.time())


@contextlib.contextmanager
def _reporting_to(events: str) -> Iterator[None]:
    before = os.environ.get(progress.FILE_VARIABLE, "")
    os.environ[progress.FILE_VARIABLE] = events
    try:
        yield
    finally:
        os.environ[progress.FILE_VARIABLE] = before


@contextlib.contextmanager
def followed(scratch: str) -> Iterator[list[str]]:
    """Drops all output but the progress. Yields the list that holds the warnings once the block has ended."""
    location = os.path.join(scratch, "events.jsonl")
    has_ended = threading.Event()
    with (
        open(location, "w+b") as events,
        open(os.dup(2), "w") as terminal,
        _reporting_to(location),
        termination_as_interrupt(),
    ):
        display = Display(events, Console(file=terminal, highlight=False))

        def follow() -> None:
            while not has_ended.wait(_POLL_SECONDS):
                display.follow()

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        succeeded = False
        try:
            with silenced():
                yield display.warnings
            succeeded = True
        finally:
            has_ended.set()
            follower.join()
            display.close(succeeded=succeeded)
