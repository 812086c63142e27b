"""Hands images to whoever labels them: as a contact sheet, and as a CSV or Label Studio's tasks."""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from components.errors import InvalidError
from components.images.decoding import thumbnail
from components.io import pages, storage
from components.io.spreadsheets import write_csv
from components.io.text import TextDecoder, readable
from components.settings import Settings
from components.sources import manifest
from components.sources.manifest import label_studio
from pipeline.config import output_location


class Item(NamedTuple):
    path: str
    label: str
    guess: str | None
    # More columns.
    notes: Mapping[str, object]
    caption: str
    content: bytes | None


def _holds_labels(location: str) -> bool:
    with contextlib.suppress(OSError, InvalidError):
        return any(row.label for row in manifest.read(location, TextDecoder()).rows)
    return False


@dataclasses.dataclass(frozen=True)
class Handover:
    title: str
    sheet: str
    file: str | None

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
        return cls(title, f"{stem}.html", file)

    def require_unlabelled(self) -> None:
        if self.file and _holds_labels(self.file):
            raise InvalidError(f"-o would overwrite {self.file}, which holds labels. Name a new file.")

    def write(self, items: Sequence[Item], classes: Sequence[str], notes: Sequence[str]) -> None:
        cards = [
            (item, item.content and thumbnail(item.content, 192)) for item in items[: self.MOST_PICTURES]
        ]
        page = pages.render(
            "pipeline.labelling", "sheet.html", title=self.title, cards=cards, count=len(items)
        )
        storage.write_bytes(self.sheet, page.encode())
        if self.file and self.file.lower().endswith(".json"):
            tasks = [
                label_studio.task(readable(it.path), {"note": it.caption, **it.notes}, it.guess)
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
