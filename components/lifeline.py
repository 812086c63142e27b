"""Ties a child process to its parent, even if the parent is killed outright."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping

_GRACE_SECONDS = 20


def start_module(
    module: str, *arguments: str, environment: Mapping[str, str] | None = None
) -> subprocess.Popen:
    """Runs `python -m module` on this process's import path, holding its standard input open."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
    )


def exit_with_parent() -> None:
    """In the child: exits as soon as standard input closes, which the parent's death does."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def stop(process: subprocess.Popen) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.stdin:
        process.stdin.close()
