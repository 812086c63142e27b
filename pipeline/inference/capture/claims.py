"""Finds the captured images that have a label, or that somebody is about to label."""

import os
import re

from components.artifacts import ledger_entry
from components.config.data import DataSettings
from components.io import storage
from components.io.root import Root
from components.io.text import TextDecoder
from components.sources import formats, label_files, page_labels
from pipeline.inference.capture.folder import DIGEST, PINS

_DIGEST = re.compile(DIGEST.encode())
_PARQUET = ".parquet"


def _stamp(location: str) -> object:
    """Returns what changes when the file does, or None if there is no telling."""
    if storage.is_remote(location):
        return storage.listed_md5(location) or None
    details = os.stat(location)
    return details.st_ino, details.st_size, details.st_ctime_ns


def _searchable(location: str) -> bytes:
    if location.lower().endswith(_PARQUET):
        return repr(formats.read_file(location, TextDecoder()).rows).encode()
    # A name is ASCII, so this reads UTF-16 too.
    return storage.read_bytes(location).replace(b"\0", b"")


class ClaimedImages:
    """An image is claimed if a pin or a label file holds its name, in whatever format or column."""

    def __init__(self, folder: str, root: str, data: DataSettings) -> None:
        self._folder = folder
        self._root = root
        self._data = data
        self._by_file: dict[str, tuple[object, set[str]]] = {}

    def _label_files(self) -> list[str]:
        files = page_labels.tables_in(page_labels.folder_in(self._root))
        files += label_files.locations(self._data.labels)
        sources = [self._data.source]
        # The project may have gained sheets since the server started, or the server may know only its root.
        _, accepted = ledger_entry.journal(Root(self._root)).head()
        if accepted:
            files += accepted.label_files
            sources.append((accepted.data_keys or {}).get("source", ""))
        tables = (source for source in sources if source.lower().endswith((*formats.EXTENSIONS, _PARQUET)))
        return [*files, *(table for table in tables if not storage.is_folder(table))]

    def _named_in(self, location: str) -> set[str]:
        stamp = _stamp(location)
        known_stamp, digests = self._by_file.get(location, (None, set()))
        if stamp is None or stamp != known_stamp:
            digests = {digest.decode() for digest in _DIGEST.findall(_searchable(location))}
            self._by_file[location] = (stamp, digests)
        return digests

    def pinned(self) -> set[str]:
        """Returns the digests of those that have been handed out for labelling."""
        pins = storage.join(self._folder, PINS)
        names = [name for name in storage.list_names(pins) if name.endswith(".json")]
        return set().union(*(self._named_in(storage.join(pins, name)) for name in names))

    def digests(self) -> set[str]:
        """Returns those of all. It raises if a file cannot be read, and then nothing may go."""
        return self.pinned().union(*map(self._named_in, self._label_files()))
