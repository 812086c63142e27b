"""The answers of one sitting. A change counts only once its table is on the disk."""

import collections
import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from components.artifacts.task import NO_TAGS, label_of_tags
from components.config.data import DataSettings
from components.errors import InvalidError
from components.io import ownership, storage
from components.sources import page_labels
from components.sources.page_labels import SKIPPED
from pipeline.labelling.page import class_keys, class_names
from pipeline.labelling.page.sitting import Sitting
from pipeline.labelling.results import LabelResult


class AnswerChange(pydantic.BaseModel, extra="forbid", strict=True):
    """A new answer for an image. An answer is a label, `SKIPPED`, or None while there is none."""

    image: str
    label: str | None
    # The answer that the page showed then.
    was: str | None


def _flush_names(folder: str) -> None:
    """Makes a rename in the folder outlast a power cut."""
    if not storage.is_remote(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Desk:
    """Several threads may use it at once."""

    def __init__(self, sitting: Sitting, folder: str, data: DataSettings) -> None:
        self.sitting = sitting
        self.images = {image.key: image for image in sitting.images}
        # The same in every sitting of a root. The browser keeps unsent answers under it.
        self.name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self._folder = folder
        self._data = data
        self._tables = sitting.tables(folder)
        self._lock = threading.Lock()
        self._classes = list(sitting.classes)
        self._answers: dict[str, str] = {}
        self._revision = 0
        for kind, location in self._tables.items():
            stored = page_labels.read(location, sitting.task) if storage.exists(location) else {}
            for key, image in self.images.items():
                if image.table == kind and image.path in stored:
                    self._answers[key] = stored[image.path]
        for label in self._answers.values():
            self._classes += [name for name in sitting.task.members(label) if name not in self._classes]
        self._guesses = collections.Counter(
            name for image in sitting.images if image.guess for name in sitting.task.members(image.guess)
        )
        self._keys = class_keys.kept(folder)
        self._assign_keys()

    def _assign_keys(self) -> None:
        offered = [NO_TAGS, *self._classes] if self.sitting.task.has_tags else self._classes
        keys = class_keys.assigned(offered, self._keys, self._guesses)
        if keys != self._keys:
            self._keys = keys
            class_keys.keep(keys, self._folder)

    def state(self, known_revision: int | None = None) -> dict[str, Any]:
        """Returns what the page shows, or only the revision if the page has that one."""
        with self._lock:
            if known_revision == self._revision:
                return {"revision": self._revision}
            return {
                "revision": self._revision,
                "classes": [*self._classes],
                "keys": self._keys,
                "answers": {**self._answers},
            }

    def _class(self, text: str) -> str:
        name = class_names.spelt(text, self._classes, self.sitting.task, self._data)
        if name not in self._classes:
            self._classes.append(name)
            self._assign_keys()
            self._revision += 1
        return name

    def add_class(self, text: str) -> str:
        """Returns the name under which the class is offered from now on."""
        with self._lock:
            return self._class(text)

    def _spelt(self, label: str | None) -> str | None:
        if not label:
            return label
        names = list(map(self._class, self.sitting.task.members(label)))
        return label_of_tags(names) if self.sitting.task.has_tags else names[0]

    def _write(self, kind: str, answers: Mapping[str, str]) -> None:
        location = self._tables[kind]
        rows = []
        for key, image in self.images.items():
            if image.table == kind and key in answers:
                rows.append([image.path, answers[key], *filter(None, [image.filed_as])])
        if rows:
            ownership.write(location, page_labels.table_bytes(location, rows, self.sitting.task))
        else:
            ownership.remove_output(location)
        _flush_names(self._folder)

    def _save(self, kind: str, labels: Mapping[str, str | None]) -> None:
        changed = {**self._answers, **labels}
        answers = {key: label for key, label in changed.items() if label is not None}
        if answers != self._answers:
            self._write(kind, answers)
            self._answers = answers
            self._revision += 1

    def _checked(self, change: AnswerChange) -> str | None:
        """Returns the answer to save, or raises InvalidError."""
        if change.image not in self.images:
            raise InvalidError("That image is not in this list. Reload the page.")
        label = self._spelt(change.label)
        # A change that is sent again finds its own answer.
        if self._answers.get(change.image) not in (change.was, label):
            raise InvalidError("Another tab had answered otherwise. Its answer stays, and is shown now.")
        return label

    def apply(self, changes: Sequence[AnswerChange]) -> dict[str, str]:
        """Saves the changes, and returns by image why any was refused."""
        with self._lock:
            by_table: dict[str, dict[str, str | None]] = {}
            refused = {}
            for change in changes:
                try:
                    label = self._checked(change)
                except InvalidError as error:
                    refused[change.image] = str(error)
                    continue
                by_table.setdefault(self.images[change.image].table, {})[change.image] = label
            for kind, labels in by_table.items():
                self._save(kind, labels)
            return refused

    def result(self) -> LabelResult:
        with self._lock:
            labelled = sum(label != SKIPPED for label in self._answers.values())
        return LabelResult(
            images=len(self.images),
            labelled=labelled,
            skipped=len(self._answers) - labelled,
            tables=list(filter(storage.exists, self._tables.values())),
        )
