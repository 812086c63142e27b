"""A local disk, where a file appears whole by a rename, and links may lead anywhere."""

import collections
import contextlib
import dataclasses
import errno
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from typing import IO

from more_itertools import chunked

from components.io.storage.backend import Backend, File

# A stamp that proves nothing, so the file is read again next time.
UNSETTLED = "unsettled"
UNREADABLE = "cannot be read"
NOT_A_FILE = "not a regular file"
LOOPING_FOLDER = "a link back to a folder above it"
_DEEPEST = 100
_MOST_VISITS = 8
# Links that double at each level would otherwise never end.
LISTED_ALREADY = f"a link to a folder that was listed {_MOST_VISITS} times already"
# These are no files that could be mended.
PASSED_OVER = (NOT_A_FILE, LOOPING_FOLDER, LISTED_ALREADY)
_SORTED_AT_ONCE = 50_000


@contextlib.contextmanager
def _draft_beside(path: str) -> Iterator[str]:
    folder = os.path.dirname(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".draft-{uuid.uuid4().hex}")
    try:
        yield draft
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _flush_to_disk(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def appearing_whole(path: str) -> Iterator[str]:
    """Yields a local path to write to, which becomes `path` once the block has ended well."""
    with _draft_beside(path) as draft:
        yield draft
        _flush_to_disk(draft)
        # A private file stays private. There may be none yet, and some file systems have no modes.
        with contextlib.suppress(OSError):
            shutil.copymode(path, draft)
        os.replace(draft, path)


def _described(path: str, details: os.stat_result) -> File:
    if not stat.S_ISREG(details.st_mode):
        return File(path, problem=NOT_A_FILE)
    changed = details.st_ctime_ns
    # A second write within one tick of the file system's clock would leave the same times.
    counts_whole_seconds = changed % 1_000_000_000 == 0
    tick = 2_000_000_000 if counts_whole_seconds else 20_000_000
    if abs(time.time_ns() - changed) < tick:
        return File(path, details.st_size, UNSETTLED)
    return File(path, details.st_size, f"{changed} {details.st_mtime_ns} {details.st_ino}")


def _unreadable(path: str, location: str, error: OSError) -> File:
    if error.errno == errno.ELOOP:
        return File(path, problem="a link that loops")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return File(path, problem="a link to nothing" if os.path.islink(location) else "no such file")
    return File(path, problem=f"{UNREADABLE} ({error.strerror})")


def describe(path: str, location: str) -> File:
    """Returns the local file at `location`, under the name `path`."""
    try:
        return _described(path, os.stat(location))
    except OSError as error:
        return _unreadable(path, location, error)
    except ValueError:
        return File(path, problem="not a valid path")


@dataclasses.dataclass
class _FolderWalk:
    """One pass through a folder and all below it, which follows links."""

    # The real path of a folder to leave out.
    skip: str = ""
    # None sorts each folder as a whole.
    sorted_at_once: int | None = None
    visits: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def files(self, folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[File]:
        """Yields the files below a folder, with `prefix` before each path."""
        real_path = os.path.realpath(folder)
        if real_path == self.skip:
            return
        if problem := self._enter(real_path, ancestors):
            yield File(prefix.rstrip("/"), problem=problem)
            return
        try:
            for entry in self._entries(folder):
                path = prefix + entry.name
                try:
                    details = os.stat(entry.path)
                except OSError as error:
                    yield _unreadable(path, entry.path, error)
                    continue
                if stat.S_ISDIR(details.st_mode):
                    yield from self.files(entry.path, f"{path}/", (*ancestors, real_path))
                else:
                    yield _described(path, details)
        except OSError as error:
            if not prefix:
                raise
            yield _unreadable(prefix, folder, error)

    def _enter(self, real_path: str, ancestors: tuple[str, ...]) -> str:
        """Counts a visit to a folder, and returns why it is not to be listed, if so."""
        if any(f"{ancestor}/".startswith(os.path.join(real_path, "")) for ancestor in ancestors):
            return LOOPING_FOLDER
        self.visits[real_path] += 1
        if len(ancestors) > _DEEPEST:
            return f"it lies deeper than the limit of {_DEEPEST} folders"
        return LISTED_ALREADY if self.visits[real_path] > _MOST_VISITS else ""

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as listing:
            for entries in chunked(listing, self.sorted_at_once):
                yield from sorted(entries, key=lambda entry: entry.name)


class Disk(Backend):
    def exists(self, location: str) -> bool:
        return os.path.exists(location)

    def is_folder(self, location: str) -> bool:
        return os.path.isdir(location)

    def total_size(self, location: str) -> int:
        if os.path.islink(location) or not os.path.isdir(location):
            return os.lstat(location).st_size
        return sum(os.lstat(os.path.join(location, name)).st_size for name in self.list_files(location))

    def listed_md5(self, location: str) -> str:
        return ""

    def list_names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return sorted(os.listdir(folder))
        return []

    def list_files(self, folder: str) -> list[str]:
        paths = []
        for parent, _, names in os.walk(folder):
            paths += [os.path.relpath(os.path.join(parent, name), folder) for name in names]
        return sorted(paths)

    def walk(self, folder: str, skip: str) -> list[File]:
        real_skip = os.path.realpath(skip) if skip else ""
        return list(_FolderWalk(real_skip).files(folder))

    def stream(self, folder: str) -> Iterator[File]:
        return _FolderWalk(sorted_at_once=_SORTED_AT_ONCE).files(folder)

    def open_binary(self, location: str) -> IO[bytes]:
        return open(location, "rb")

    def read_bytes(self, location: str) -> bytes:
        with open(location, "rb") as file:
            return file.read()

    def write_bytes(self, location: str, content: bytes) -> None:
        with appearing_whole(location) as draft, open(draft, "wb") as file:
            file.write(content)

    def create_if_absent(self, location: str, content: bytes) -> None:
        with _draft_beside(location) as draft:
            with open(draft, "wb") as file:
                file.write(content)
            _flush_to_disk(draft)
            # As exclusive as O_EXCL, and a kill cannot leave the file half written.
            os.link(draft, location)

    def copy_file(self, source: str, target: str) -> None:
        with open(source, "rb") as reader, appearing_whole(target) as draft, open(draft, "wb") as writer:
            shutil.copyfileobj(reader, writer)

    def remove(self, location: str) -> None:
        if os.path.isdir(location) and not os.path.islink(location):
            shutil.rmtree(location)
        else:
            os.unlink(location)

    def remove_file(self, location: str) -> None:
        os.unlink(location)

    def remove_empty_folders(self, folder: str) -> None:
        if os.path.islink(folder):
            return
        for inner, _, _ in os.walk(folder, topdown=False):
            # The system refuses for a folder that holds anything.
            with contextlib.suppress(OSError):
                os.rmdir(inner)
