"""Every read and write of our own, on a local path or a `gs://` address alike."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, NamedTuple

from components import bucket


class StoredObject(NamedTuple):
    location: str
    size: int
    generation: str
    # In base64. A composite object has none.
    md5: str = ""


def is_remote(location: str) -> bool:
    return location.startswith("gs://")


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def exists(location: str) -> bool:
    if is_remote(location):
        return bucket.is_file(location) or bucket.is_folder(location)
    return os.path.exists(location)


def is_folder(location: str) -> bool:
    return bucket.is_folder(location) if is_remote(location) else os.path.isdir(location)


def open_binary(location: str) -> IO[bytes]:
    return bucket.open_binary(location) if is_remote(location) else open(location, "rb")


def read_bytes(location: str) -> bytes:
    if is_remote(location):
        return bucket.read(location)
    with open(location, "rb") as file:
        return file.read()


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
    """A local path to write to, which becomes `path` once the block has ended well."""
    with _draft_beside(path) as draft:
        yield draft
        _flush_to_disk(draft)
        os.replace(draft, path)


def write_bytes(location: str, content: bytes) -> None:
    """Creates or replaces a file. Readers see the old content or the new, never a part."""
    if is_remote(location):
        bucket.write(location, content)
        return
    with appearing_whole(location) as draft, open(draft, "wb") as file:
        file.write(content)


def create_exclusively(location: str, content: bytes) -> None:
    """Creates a whole file, or raises FileExistsError: of several writers exactly one wins."""
    if is_remote(location):
        bucket.create(location, content)
        return
    with _draft_beside(location) as draft:
        with open(draft, "wb") as file:
            file.write(content)
        _flush_to_disk(draft)
        # As exclusive as O_EXCL, and a kill cannot leave the file half written.
        os.link(draft, location)


def list_names(folder: str) -> list[str]:
    """The sorted names directly inside a folder; none if it is missing."""
    try:
        return sorted(bucket.names(folder) if is_remote(folder) else os.listdir(folder))
    except FileNotFoundError:
        return []


def list_objects(prefix: str) -> Iterator[StoredObject]:
    """Every object below a `gs://` folder, less the zero-byte folder markers."""
    return (StoredObject(*fields) for fields in bucket.objects(prefix) if not fields[0].endswith("/"))


def list_files(folder: str) -> list[str]:
    """The sorted relative paths of all files below a folder."""
    if is_remote(folder):
        return sorted(item.location[len(join(folder, "")) :] for item in list_objects(folder))
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    )


def copy_file(source: str, target: str) -> None:
    """Copies without holding the file in memory. The target appears whole."""
    if is_remote(target):
        (bucket.copy if is_remote(source) else bucket.upload)(source, target)
        return
    with open_binary(source) as reader, appearing_whole(target) as draft, open(draft, "wb") as writer:
        shutil.copyfileobj(reader, writer)


def copy_folder(source: str, target: str) -> None:
    for name in list_files(source):
        copy_file(join(source, name), join(target, name))


def remove(location: str) -> None:
    """Removes a file, or a folder with all in it. A link is removed, never followed."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(location):
            bucket.remove(location)
        elif os.path.isdir(location) and not os.path.islink(location):
            shutil.rmtree(location)
        else:
            os.unlink(location)


@contextlib.contextmanager
def local_folder(folder: str) -> Iterator[str]:
    """The folder as a local path, for libraries that open files themselves."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="everlens-") as copy:
        copy_folder(folder, copy)
        yield copy
