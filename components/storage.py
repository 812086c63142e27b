"""Every read and write of our own, on a local path or a `gs://` address alike."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, Any, NamedTuple


class StoredObject(NamedTuple):
    location: str
    size: int
    generation: str


def is_remote(location: str) -> bool:
    return location.startswith("gs://")


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def _bucket() -> Any:
    import fsspec  # Slow to import, and local roots never need it.

    # Other runs write to the same root, so a remembered listing would be wrong.
    return fsspec.filesystem("gs", use_listings_cache=False)


def exists(location: str) -> bool:
    return _bucket().exists(location) if is_remote(location) else os.path.exists(location)


def is_folder(location: str) -> bool:
    return _bucket().isdir(location) if is_remote(location) else os.path.isdir(location)


def open_binary(location: str) -> IO[bytes]:
    return _bucket().open(location, "rb") if is_remote(location) else open(location, "rb")


def read_bytes(location: str) -> bytes:
    if is_remote(location):
        return _bucket().cat_file(location)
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


def _write_durably(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_bytes(location: str, content: bytes) -> None:
    """Creates or replaces a file. Readers see the old content or the new, never a part."""
    if is_remote(location):
        _bucket().pipe_file(location, content)
        return
    with _draft_beside(location) as draft:
        _write_durably(draft, content)
        os.replace(draft, location)


def create_exclusively(location: str, content: bytes) -> None:
    """Creates a whole file, or raises FileExistsError: of several writers exactly one wins."""
    if is_remote(location):
        _bucket().pipe_file(location, content, mode="create")
        return
    with _draft_beside(location) as draft:
        _write_durably(draft, content)
        # As exclusive as O_EXCL, and a kill cannot leave the file half written.
        os.link(draft, location)


def list_names(folder: str) -> list[str]:
    """The sorted names directly inside a folder; none if it is missing."""
    try:
        if not is_remote(folder):
            return sorted(os.listdir(folder))
        prefix = join(folder.removeprefix("gs://"), "")
        paths = _bucket().ls(folder, detail=False)
    except FileNotFoundError:
        return []
    return sorted({path[len(prefix) :].rstrip("/") for path in paths} - {""})


def list_objects(prefix: str) -> Iterator[StoredObject]:
    """Every object below a `gs://` folder, less the zero-byte folder markers."""
    for name, details in _bucket().find(prefix, detail=True).items():
        if details["type"] == "file" and not name.endswith("/"):
            yield StoredObject(f"gs://{name}", int(details["size"]), str(details["generation"]))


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
    with open_binary(source) as reader:
        if is_remote(target):
            with _bucket().open(target, "wb") as writer:
                shutil.copyfileobj(reader, writer)
            return
        with _draft_beside(target) as draft:
            with open(draft, "wb") as writer:
                shutil.copyfileobj(reader, writer)
                writer.flush()
                os.fsync(writer.fileno())
            os.replace(draft, target)


def copy_folder(source: str, target: str) -> None:
    for name in list_files(source):
        copy_file(join(source, name), join(target, name))


def remove(location: str) -> None:
    """Removes a file, or a folder with all in it. A link is removed, never followed."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(location):
            _bucket().rm(location, recursive=True)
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
