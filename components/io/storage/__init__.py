"""Every read and write of our own, on a disk or in a bucket. A new scheme is one entry in `_BUCKETS`."""

import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

from components.errors import InvalidError
from components.io.credentials import without_credentials
from components.io.processes import usable_cores
from components.io.storage.backend import Backend, File
from components.io.storage.disk import Disk, appearing_whole
from components.io.storage.gcs import GoogleCloudStorage
from components.io.storage.s3 import S3

_DISK = Disk()
_BUCKETS: dict[str, Backend] = {"gs://": GoogleCloudStorage(), "s3://": S3()}
SCHEMES = tuple(_BUCKETS)
# With one slash missing, an address would otherwise become a local folder.
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://|(gs|s3):/", re.IGNORECASE)
_REQUESTS_AT_ONCE = 16
_SMALL_FILE_BYTES = 4096
Value = TypeVar("Value")


def has_scheme(location: str) -> bool:
    return _SCHEME.match(location) is not None


def backend_for(location: str) -> Backend:
    """Returns the disk or the bucket's store. Raises InvalidError for an address of an unknown scheme."""
    scheme = _SCHEME.match(location)
    if scheme is None:
        return _DISK
    if scheme[0] not in _BUCKETS:
        raise InvalidError(
            f"Everlens cannot reach {scheme[0]} addresses such as {without_credentials(location)}. "
            f"Use a local path, {' or '.join(SCHEMES)}."
        )
    if re.match(r"[^/]*[:@]", location[scheme.end() :]):
        # The address is not repeated, since it may hold a password.
        raise InvalidError(
            f"An address is {scheme[0]}BUCKET/FOLDER, with no host or password. "
            "For S3, those go in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return _BUCKETS[scheme[0]]


def is_remote(location: str) -> bool:
    return location.startswith(SCHEMES)


def tensorflow_can_open(location: str) -> bool:
    """Returns False for S3, whose plugin does not load with this TensorFlow. TFX has the same limit."""
    return not location.startswith("s3://")


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def locate(folder: str, path: str) -> str:
    """Returns a listed path in full. Those from a manifest are in full already."""
    return path if path.startswith(("/", *SCHEMES)) else join(folder, path)


def exists(location: str) -> bool:
    return backend_for(location).exists(location)


def is_folder(location: str) -> bool:
    return backend_for(location).is_folder(location)


def total_size(location: str) -> int:
    """Returns the bytes of a file, or of all in a folder. Links are not followed."""
    return backend_for(location).total_size(location)


def listed_md5(location: str) -> str:
    """Returns the `md5` that a listing would now give this file, if any."""
    return backend_for(location).listed_md5(location)


def list_names(folder: str) -> list[str]:
    """Returns the sorted names directly inside a folder; none if it is missing."""
    return backend_for(folder).list_names(folder)


def list_files(folder: str) -> list[str]:
    """Returns the sorted relative paths of all files below a folder. Links are not followed."""
    return backend_for(folder).list_files(folder)


def walk(folder: str, skip: str = "") -> list[File]:
    """Returns every file below a folder but not below `skip`, in a fixed order. Links are followed."""
    return backend_for(folder).walk(folder, skip)


def stream(folder: str) -> Iterator[File]:
    """Yields the files that `walk` gives, in bounded memory. A huge local folder is sorted in parts."""
    return backend_for(folder).stream(folder)


def open_binary(location: str) -> IO[bytes]:
    return backend_for(location).open_binary(location)


def read_bytes(location: str) -> bytes:
    return backend_for(location).read_bytes(location)


def sha256(location: str) -> str:
    digest = hashlib.sha256()
    with open_binary(location) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_bytes(location: str, content: bytes) -> None:
    """Creates or replaces a file. Readers see the old content or the new, never a part."""
    backend_for(location).write_bytes(location, content)


def create_if_absent(location: str, content: bytes) -> None:
    """Creates a whole file, or raises FileExistsError: of several writers exactly one wins."""
    backend_for(location).create_if_absent(location, content)


def require_exclusive_creation(folder: str) -> None:
    """Raises EverlensError now if `create_if_absent` would refuse this folder's store."""
    backend = backend_for(folder)
    if isinstance(backend, S3):
        backend.require_conditional_writes(folder)


def copy_file(source: str, target: str) -> None:
    """Copies without holding the file in memory. The target appears whole."""
    if not is_remote(source) or backend_for(source) is backend_for(target):
        backend_for(target).copy_file(source, target)
    elif is_remote(target):
        with tempfile.TemporaryDirectory(prefix="everlens-") as folder:
            local_copy = join(folder, "file")
            copy_file(source, local_copy)
            copy_file(local_copy, target)
    else:
        with open_binary(source) as reader, appearing_whole(target) as draft, open(draft, "wb") as writer:
            shutil.copyfileobj(reader, writer)


def copy_folder(source: str, target: str) -> None:
    for name in list_files(source):
        copy_file(join(source, name), join(target, name))


def remove(location: str) -> None:
    """Removes a file, or a folder with all in it. A link is removed, never followed.

    It is for what the caller itself has just made. All else goes through `ownership.remove`.
    """
    with contextlib.suppress(FileNotFoundError):
        backend_for(location).remove(location)


def remove_file(location: str) -> None:
    """Removes one file. In a bucket, a folder of the same name stays."""
    with contextlib.suppress(FileNotFoundError):
        backend_for(location).remove_file(location)


def remove_empty_folders(folder: str) -> None:
    """Removes the folder and those below it, as far as they hold no file. Links are not followed."""
    backend_for(folder).remove_empty_folders(folder)


@contextlib.contextmanager
def local_folder(folder: str) -> Iterator[str]:
    """Yields the folder as a local path, for libraries that open files themselves."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="everlens-") as copy:
        copy_folder(folder, copy)
        yield copy


def for_each(action: Callable[[str], Value], locations: Sequence[str]) -> list[Value]:
    """Returns the results in order. A bucket gets several requests at once, since each is mostly waiting."""
    if not any(map(is_remote, locations)):
        return list(map(action, locations))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(action, locations))


def thread_count(folder: str, sizes: Any) -> int:
    """Returns how many threads should read such files. On tiny local ones they would only queue."""
    cores = usable_cores()
    if is_remote(folder):
        return max(cores, _REQUESTS_AT_ONCE)
    return cores if sum(sizes) > _SMALL_FILE_BYTES * len(sizes) else 1
