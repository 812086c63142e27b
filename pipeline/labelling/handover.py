"""Hands images to whoever labels them: as a contact sheet, and as a CSV or Label Studio's tasks."""

import contextlib
import dataclasses
import io
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from components.errors import InvalidError
from components.images.decoding import thumbnail
from components.io import pages, storage
from components.io.spreadsheets import write_csv
from components.io.text import TextDecoder, readable
from components.io.wording import listed
from components.settings import Settings
from components.sources import label_files, manifest
from components.sources.manifest import label_studio
from pipeline.config import output_location

_OWN_COLUMNS = {"path", "label", "suggested", "reason", "score", "note", label_files.FILED_AS}
_OWN_COLUMNS |= {label_studio.IMAGE, label_studio.CHOICE}


class Item(NamedTuple):
    path: str
    label: str
    guess: str | None
    # More columns.
    notes: Mapping[str, object]
    caption: str
    content: bytes | None


def _is_untouched(location: str) -> bool:
    """Whether the file is one that `suggest` or `review` wrote, with no label typed into it."""
    with contextlib.suppress(OSError, InvalidError):
        found = manifest.read(location, decoder := TextDecoder())
        is_ours = {"reason", "score"} & set(found.header) and set(found.header) <= _OWN_COLUMNS
        return bool(is_ours) and not label_files.typed_rows(found, decoder)
    return storage.read_bytes(location) == b"[]"


@dataclasses.dataclass(frozen=True)
class Handover:
    title: str
    sheet: str
    file: str | None
    source: str = ""

    MOST_PICTURES: ClassVar[int] = 500

    @classmethod
    def of(cls, command: str, output: str | os.PathLike[str] | None, settings: Settings) -> "Handover":
        """Checks the names before any work is done."""
        title = f"{settings.name}: {'images to label' if command == 'suggest' else 'labels to check'}"
        if output is None:
            return cls(title, storage.join(settings.root, f"{command}.html"), None)
        file = output_location(output, "-o", settings)
        stem, extension = os.path.splitext(file)
        if extension.lower() not in (".csv", ".json"):
            raise InvalidError("-o takes a .csv file for a spreadsheet, or a .json file for Label Studio.")
        if storage.exists(file) and not _is_untouched(file):
            raise InvalidError(
                f"-o would overwrite {file}, which holds labels or other work. Name a new file."
            )
        config = f"{stem}.xml"
        if extension.lower() == ".json" and storage.exists(config) and not storage.exists(file):
            raise InvalidError(f"-o would overwrite {config}. Name a new file.")
        pages.require_replaceable(f"{stem}.html")
        return cls(title, f"{stem}.html", file, settings.data.source)

    def _document_root(self, paths: Sequence[str]) -> str | None:
        if not (self.file and self.file.lower().endswith(".json")):
            return None
        root = label_studio.document_root(paths, self.source)
        if root == "/":
            raise InvalidError(
                "Label Studio could serve these images only with all of `/` as its document root. "
                "Move their folders into one folder of their own, or give -o a .csv file."
            )
        return root

    def label_studio_steps(self, paths: Sequence[str]) -> str:
        """Returns how to start Label Studio so that it shows these images, or "" if it needs nothing."""
        root = self._document_root(paths)
        if root is None:
            return ""
        storages = listed(label_studio.storages(paths, root), 20)
        return (
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(root)}, "
            f"and add as local storage: {storages}"
        )

    def write(self, items: Sequence[Item], classes: Sequence[str], notes: Sequence[str]) -> None:
        paths = [readable(item.path) for item in items]
        root = self._document_root(paths)
        steps = self.label_studio_steps(paths)
        cards = [
            (item, item.content and thumbnail(item.content, 192)) for item in items[: self.MOST_PICTURES]
        ]
        page = pages.render(
            "pipeline.labelling", "sheet.html", title=self.title, cards=cards, count=len(items), steps=steps
        )
        storage.write_bytes(self.sheet, page.encode())
        if self.file and self.file.lower().endswith(".json"):
            tasks = [
                label_studio.task(readable(it.path), root, {"note": it.caption, **it.notes}, it.guess)
                for it in items
            ]
            storage.write_bytes(self.file, json.dumps(tasks, indent=1).encode())
            config = label_studio.labelling_config(classes or ["first class", "second class"])
            storage.write_bytes(f"{os.path.splitext(self.file)[0]}.xml", config.encode())
        elif self.file:
            rows = ([it.path, it.label, it.guess, *it.notes.values()] for it in items)
            write_csv(text := io.StringIO(), ["path", "label", "suggested", *notes], rows)
            content = readable(text.getvalue())
            # Without the mark, Excel would garble other scripts, and they would come back so.
            storage.write_bytes(self.file, content.encode("ascii" if content.isascii() else "utf-8-sig"))
