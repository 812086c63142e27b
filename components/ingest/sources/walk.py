"""Lists files with a stamp that changes whenever their content may have. It reads none of them."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from components import storage

# A stamp that proves nothing, so the file is read again next time.
UNSETTLED = "unsettled"
UNREADABLE = "cannot be read"
NOT_A_FILE = "not a regular file"
LOOPING_FOLDER = "a link back to a folder above it"


class File(NamedTuple):
    path: str
    size: int = 0
    stamp: str = ""
    problem: str = ""
    # The content's MD5 in base64, where the listing gives it.
    md5: str = ""


def _described(path: str, details: os.stat_result) -> File:
    if not stat.S_ISREG(details.st_mode):
        return File(path, problem=NOT_A_FILE)
    changed = details.st_ctime_ns
    # A second write within one tick of the file system's clock would leave the same times.
    tick = 20_000_000 if changed % 1_000_000_000 else 2_000_000_000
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
    """The local file at `location`, under the name `path`."""
    try:
        return _described(path, os.stat(location))
    except OSError as error:
        return _unreadable(path, location, error)
    except ValueError:
        return File(path, problem="not a valid path")


def _walk_local(folder: str, prefix: str, above: set[str], skip: str) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real == skip:
        return
    if any(f"{ancestor}/".startswith(storage.join(real, "")) for ancestor in above):
        yield File(prefix.rstrip("/"), problem=LOOPING_FOLDER)
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        if not prefix:
            raise
        yield _unreadable(prefix, folder, error)
        return
    for entry in entries:
        path = prefix + entry.name
        try:
            details = entry.stat()
        except OSError as error:
            yield _unreadable(path, entry.path, error)
            continue
        if stat.S_ISDIR(details.st_mode):
            yield from _walk_local(entry.path, f"{path}/", above | {real}, skip)
        else:
            yield _described(path, details)


def walk(folder: str, skip: str = "") -> list[File]:
    """Every file below a folder, by relative path in a fixed order. Nothing below `skip` counts."""
    if not storage.is_remote(folder):
        return list(_walk_local(folder, "", set(), skip and os.path.realpath(skip)))
    start = len(storage.join(folder, ""))
    return sorted(
        File(item.location[start:], item.size, item.generation, md5=item.md5)
        for item in storage.list_objects(folder)
        if not (skip and item.location.startswith(storage.join(skip, "")))
    )


def locate(folder: str, path: str) -> str:
    """A listed path in full. Those from a manifest are in full already."""
    return path if path.startswith(("/", "gs://")) else storage.join(folder, path)
