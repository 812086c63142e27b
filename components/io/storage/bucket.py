"""What all object stores have in common, over their fsspec file system."""

import abc
import concurrent.futures
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

from components.io.storage.backend import Backend, File


class Bucket(Backend):
    """A subclass adds the calls in which fsspec would expand patterns, or hold a whole listing."""

    @abc.abstractmethod
    def file_system(self, location: str) -> AbstractContextManager[Any]:
        """Inside the block, the service's errors become messages about `location`."""

    @abc.abstractmethod
    def objects(self, folder: str) -> Iterator[File]:
        """All below a folder, by full address. A folder marker's ends in a slash."""

    @abc.abstractmethod
    def object_size(self, location: str) -> int | None:
        """None if no object has this very name."""

    @abc.abstractmethod
    def delete_object(self, location: str) -> None:
        """Does nothing if there is none."""

    def exists(self, location: str) -> bool:
        return self.object_size(location) is not None or self.is_folder(location)

    def total_size(self, location: str) -> int:
        return self.object_size(location) or sum(file.size for file in self.objects(location))

    def stream(self, folder: str) -> Iterator[File]:
        start = len(folder.rstrip("/")) + 1
        return (it._replace(path=it.path[start:]) for it in self.objects(folder) if not it.path.endswith("/"))

    def walk(self, folder: str, skip: str) -> list[File]:
        prefix, skipped = f"{folder.rstrip('/')}/", (f"{skip.rstrip('/')}/",) if skip else ()
        return sorted(file for file in self.stream(folder) if not (prefix + file.path).startswith(skipped))

    def list_files(self, folder: str) -> list[str]:
        return [file.path for file in self.walk(folder, "")]

    def open_binary(self, location: str) -> IO[bytes]:
        with self.file_system(location) as files:
            return files.open(location, "rb")

    def read_bytes(self, location: str) -> bytes:
        with self.file_system(location) as files:
            return files.cat_file(location)

    def write_bytes(self, location: str, content: bytes) -> None:
        with self.file_system(location) as files:
            files.pipe_file(location, content)

    def copy_file(self, source: str, target: str) -> None:
        if source.partition("://")[0] == target.partition("://")[0]:
            with self.file_system(source) as files:
                files.cp_file(source, target)
            return
        # An upload that fails leaves nothing, where a file opened for writing would commit its first part.
        with open(source, "rb"), self.file_system(target) as files:
            files.put_file(source, target)

    def remove(self, location: str) -> None:
        names = [*(file.path for file in self.objects(location)), location.rstrip("/")]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(self.delete_object, names))
