"""Keeps libraries' noise off the terminal, and draws a progress bar on it."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """At the level of file descriptors, since TensorFlow's C++ ignores `sys.stderr` and its own log level."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        for stream in streams:
            stream.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


def run_with_bar(task: Callable[[int], None], count: int) -> None:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    # Drawn only between tasks, since a task may silence the terminal.
    for number in track(
        range(count),
        "Reading",
        auto_refresh=False,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ):
        task(number)
