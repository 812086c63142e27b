"""Tests whether a store lets exactly one of several writers create an object.

A store that tests the condition and writes later passes two writes in a row, and often a race too.
"""

import concurrent.futures
import contextlib
import io
import re
import time
import uuid
from collections.abc import Callable
from typing import IO

from components.errors import EverlensError

# Creates an object on condition that there is none, and returns the answer's `Server` header.
Create = Callable[[str, bytes | IO[bytes]], str]

RACING_WRITERS = 4
_RACES = 12
_RACE_SECONDS = 3.0
# A store may make the second writer wait for the first, which is safe.
_HOLD_SECONDS = 1.0
_FIRST_SAFE_SEAWEEDFS = (4, 18)
_KNOWN_TO_BE_SAFE = ("AmazonS3", "MinIO")
_OVERLAP = "ignores If-None-Match when writes overlap"


def _seaweedfs_version(server: str) -> tuple[int, int] | None:
    version = re.match(r"SeaweedFS\b.*?(\d+)\.(\d+)", server)
    return (int(version[1]), int(version[2])) if version else None


def _wins(create: Create, location: str, content: bytes | IO[bytes] = b"") -> bool:
    try:
        create(location, content)
    except (FileExistsError, EverlensError):
        # Some stores turn away a second write to one key with an error of their own.
        return False
    return True


def race_winners(create: Create, location: str) -> int:
    """Returns how many of several writers that start at once are told that they created the object."""
    with concurrent.futures.ThreadPoolExecutor(RACING_WRITERS) as executor:
        return sum(executor.map(lambda _: _wins(create, location), range(RACING_WRITERS)))


class _HeldContent(io.BufferedReader):
    """The client reads it when the store asks for it, and so after any test that the store makes first.

    It is no BytesIO, which the client would read in the one thread that makes all requests.
    """

    def __init__(self, meanwhile: Callable[[], None]) -> None:
        super().__init__(io.BytesIO(b"held"))
        self._meanwhile: Callable[[], None] | None = meanwhile

    def read(self, size: int | None = -1) -> bytes:
        if meanwhile := self._meanwhile:
            self._meanwhile = None
            meanwhile()
        return super().read(size)


def overlap_winners(create: Create, location: str) -> int:
    """Returns how many of two writers win, when one makes its whole write in the middle of the other's."""
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        second: list[concurrent.futures.Future[bool]] = []

        def overtake() -> None:
            second.append(executor.submit(_wins, create, location))
            concurrent.futures.wait(second, _HOLD_SECONDS)

        first = _wins(create, location, _HeldContent(overtake))
        return first + sum(future.result() for future in second)


def _loses_a_race(create: Create, new_location: Callable[[], str]) -> bool:
    deadline = time.monotonic() + _RACE_SECONDS
    for _ in range(_RACES):
        if race_winners(create, new_location()) > 1:
            return True
        if time.monotonic() > deadline:
            break
    return False


def _problem(create: Create, new_location: Callable[[], str]) -> str | None:
    location = new_location()
    server = create(location, b"")
    with contextlib.suppress(FileExistsError):
        create(location, b"")
        return "ignores If-None-Match"
    version = _seaweedfs_version(server)
    if version and version < _FIRST_SAFE_SEAWEEDFS:
        return f"is SeaweedFS {version[0]}.{version[1]:02d}, which {_OVERLAP}"
    if version:
        # It lets writers that race wait for seconds.
        return None
    if server in _KNOWN_TO_BE_SAFE:
        return _OVERLAP if race_winners(create, new_location()) > 1 else None
    winners = overlap_winners(create, new_location())
    if winners == 0:
        return "took neither of two overlapping writes, and cannot be shown to be safe"
    # A proxy that collects each request before it passes it on hides both the store's name and an overlap.
    return _OVERLAP if winners > 1 or _loses_a_race(create, new_location) else None


def require_safe(folder: str, create: Create, remove: Callable[[str], None]) -> None:
    """Raises EverlensError for a store on which two runs could both publish. It leaves no object behind."""
    drafts = []

    def new_location() -> str:
        drafts.append(f"{folder}/.draft-{uuid.uuid4().hex}")
        return drafts[-1]

    try:
        problem = _problem(create, new_location)
    finally:
        for draft in drafts:
            remove(draft)
    if problem:
        raise EverlensError(
            f"The store that holds {folder} {problem}. Two runs could overwrite each other there. Put the "
            "root on SeaweedFS 4.18 or later, as in Kubeflow Pipelines 2.17, on a current MinIO, on "
            "Amazon's S3, or on a volume. This store can still hold the source."
        )
