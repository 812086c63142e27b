"""How numbered tasks are run: by Beam in a pipeline, and in this process for `everlens check`."""

import os
from collections.abc import Callable
from typing import Any

from components import storage

Task = Callable[[int], None]
# Calls a task with each number below a count, in any order and in any process.
Runner = Callable[[Task, int], None]

_REQUESTS_AT_ONCE = 16
_SMALL_FILE_BYTES = 4096


def thread_count(folder: str, sizes: Any) -> int:
    """Threads for files of these sizes. On tiny local files they would only queue for the interpreter."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if storage.is_remote(folder):
        return max(cores, _REQUESTS_AT_ONCE)
    return cores if sum(sizes) > _SMALL_FILE_BYTES * len(sizes) else 1
