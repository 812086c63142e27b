"""Child processes that end with their parent, even if it is killed outright."""

import contextlib
import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO

_GRACE_SECONDS = 20
# As `-m`, but without the current folder, which may hold another package of the same name.
_RUN_MODULE = (
    "import runpy, sys; sys.path = [*filter(None, sys.path)]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


class _Forked:
    """A module run as a program in a copy of this process. It offers what is used here of `Popen`."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        reader, writer = os.pipe()
        self.stdin: IO[bytes] = open(writer, "wb")  # noqa: SIM115 - closed by `stop`.
        self._process = multiprocessing.get_context("fork").Process(
            target=self._run, args=(module, environment, reader)
        )
        self._process.start()
        os.close(reader)
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def _run(self, module: str, environment: Mapping[str, str], reader: int) -> None:
        for child in (self, *_standing_by.values()):
            assert child.stdin
            child.stdin.close()
        os.dup2(reader, 0)
        sys.stdin, sys.argv = open(0, closefd=False), [module]  # noqa: SIM115
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(environment)
        runpy.run_module(module, run_name="__main__")

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout or 0)
        return self._process.exitcode


Child = subprocess.Popen | _Forked
_standing_by: dict[str, Child] = {}


def stand_by(module: str, environment: Mapping[str, str] | None = None) -> None:
    """Starts a module that waits for a line of input, so that `start_module` has it ready.

    On Linux it is a fork, which shares all that has been imported so far: importing TensorFlow once more
    would be a third of a small run's work. So call this before TensorFlow has run anything.
    """
    _standing_by[module] = (
        _Forked(module, environment or {})
        if sys.platform == "linux"
        else start_module(module, environment=environment)
    )


def start_module(module: str, *arguments: str, environment: Mapping[str, str] | None = None) -> Child:
    """Runs `python -m module` on this process's import path, holding its standard input open."""
    if (ready := _standing_by.pop(module, None)) and ready.poll() is None:
        return ready
    return subprocess.Popen(
        [sys.executable, "-c", _RUN_MODULE, module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
    )


def send(process: Child, text: str) -> None:
    """Gives the child its line of input. If it has died, its exit status will say so."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(json.dumps(text).encode() + b"\n")
        process.stdin.flush()


def exit_with_parent() -> None:
    """In the child: exits as soon as standard input closes, which the parent's death does."""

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
