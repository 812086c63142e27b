"""This process's output and exit, and children that end with it even if it is killed outright."""

import contextlib
import ctypes
import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

_GRACE_SECONDS = 20
# As `-m`, but without the current folder, which may hold another package of the same name.
_RUN_MODULE = (
    "import runpy, sys; sys.path = [*filter(None, sys.path)]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)
Child = subprocess.Popen
_started_early: dict[str, Child] = {}
# By a module: what to start early once it has ended, with its environment.
_successors: dict[str, tuple[str, Mapping[str, str]]] = {}


def start_early(module: str, environment: Mapping[str, str] | None = None) -> None:
    """Starts a module that waits for a line of input. Its imports are done when `start_module` asks."""
    _started_early[module] = start_module(module, environment=environment)


def start_early_after(first: str, module: str, environment: Mapping[str, str]) -> None:
    """Puts `start_early` off until `start_successor(first)`, so that the two never hold memory at once."""
    _successors[first] = (module, environment)


def start_successor(ended: str) -> None:
    if ended in _successors:
        start_early(*_successors.pop(ended))


def start_module(
    module: str, *arguments: str, environment: Mapping[str, str] | None = None, **options: Any
) -> Child:
    """Runs `python -m module` on this process's import path, holding its standard input open.

    The `options` are Popen's.
    """
    ready = _started_early.pop(module, None)
    if ready and ready.poll() is None:
        return ready
    return subprocess.Popen(
        [sys.executable, "-c", _RUN_MODULE, module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
        **options,
    )


def send(process: Child, text: str) -> None:
    """Gives the child its line of input. If it has died, its exit status will say so."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(json.dumps(text).encode() + b"\n")
        process.stdin.flush()


def exit_now(status: int) -> NoReturn:
    """Exits without unloading TensorFlow, which takes seconds, and waits for any peer that is gone."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def exit_with_parent() -> None:
    """Makes this child exit as soon as standard input closes, which the parent's death does."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def stop(process: Child) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops all output, by file descriptor. TensorFlow's C++ ignores `sys.stderr` and its own log level."""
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


def release_freed_memory() -> None:
    """Hands it back to the system. glibc would keep gigabytes that TensorFlow's threads have freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
