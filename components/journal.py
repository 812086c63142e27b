"""Numbered, immutable entries under `state/`, changed by compare-and-swap."""

import re
from collections.abc import Iterator
from typing import Generic

from components import storage
from components.documents import AnyDocument
from components.errors import EverlensError

_ENTRY_NAME = re.compile(r"(\d{8})\.json")


class ConflictError(EverlensError):
    """Someone else wrote the next entry first."""


class Journal(Generic[AnyDocument]):
    def __init__(self, folder: str, entry_type: type[AnyDocument]) -> None:
        self.folder = folder
        self._entry_type = entry_type

    def numbers(self) -> list[int]:
        matches = map(_ENTRY_NAME.fullmatch, storage.list_names(self.folder))
        return [int(match[1]) for match in matches if match]

    def read(self, number: int) -> AnyDocument:
        return self._entry_type.load(self._location(number))

    def head(self) -> tuple[int, AnyDocument | None]:
        """The newest entry with its number, or (0, None)."""
        numbers = self.numbers()
        return (numbers[-1], self.read(numbers[-1])) if numbers else (0, None)

    def newest_first(self) -> Iterator[AnyDocument]:
        return map(self.read, reversed(self.numbers()))

    def append(self, entry: AnyDocument, *, after: int) -> int:
        """Adds an entry, provided that entry `after` is still the newest."""
        try:
            storage.create_exclusively(self._location(after + 1), entry.to_bytes())
        except FileExistsError:
            raise ConflictError(
                f"Another run or command changed {self.folder} at the same moment. Try again."
            ) from None
        return after + 1

    def _location(self, number: int) -> str:
        return storage.join(self.folder, f"{number:08d}.json")
