"""Hands images to whoever labels them: as a contact sheet, and as a CSV or Label Studio's tasks."""

import dataclasses
import io
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from components.artifacts.task import ANOMALOUS, NO_TAGS, SINGLE, TAG_SEPARATOR, Task
from components.errors import InvalidError
from components.images.decoding import thumbnail
from components.io import ownership, pages, storage
from components.io.spreadsheets import write_csv
from components.io.text import readable
from components.io.wording import listed
from components.settings import Settings
from components.sources.formats import label_studio
from pipeline.outputs import output_location

PICTURE_SIZE = 192
# Offered until a source or `data.normal` has named it.
_USUAL_SOUND_CLASS = "good"
_HOW_TO_NAME = "In the column `label`, give one of the labels below, or the name of a new kind of defect."


class Item(NamedTuple):
    path: str
    label: str
    guess: str | None
    # More columns.
    notes: Mapping[str, object]
    caption: str
    content: bytes | None
    # For anomalies: the image under its defect map, as a data URL.
    defect_map: str | None = None


def _write_tasks(
    file: str, items: Sequence[Item], classes: Sequence[str], document_root: str | None, task: Task
) -> None:
    """Writes Label Studio's tasks, and beside them its labelling configuration."""
    tasks = []
    for item in items:
        notes = {"note": item.caption, **item.notes}
        path = readable(item.path)
        tasks.append(label_studio.task(path, document_root, notes, item.guess, has_tags=task.has_tags))
    ownership.write(file, json.dumps(tasks, indent=1).encode())
    noun = "tag" if task.has_tags else "class"
    names = classes or [f"first {noun}", f"second {noun}"]
    config = label_studio.labelling_config(names, has_tags=task.has_tags, takes_new_kind=task.finds_anomalies)
    ownership.write(f"{os.path.splitext(file)[0]}.xml", config.encode())


def _write_table(file: str, items: Sequence[Item], notes: Sequence[str]) -> None:
    rows = ([item.path, item.label, item.guess, *item.notes.values()] for item in items)
    text = io.StringIO()
    write_csv(text, ["path", "label", "suggested", *notes], rows)
    content = readable(text.getvalue())
    # Without the mark, Excel would garble other scripts, and they would come back so.
    ownership.write(file, content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _how_to_type(tags: Sequence[str]) -> str:
    example = TAG_SEPARATOR.join(tags[:2] or ["crack", "dent"])
    return (
        f"In the column `label`, give all of an image's tags, as in {example}, or {NO_TAGS} if it has none. "
        "An empty cell says nothing."
    )


def anomaly_labels(classes: Sequence[str], task: Task) -> list[str]:
    """Returns the sound class, the kinds of defect, and the label for a defect of no stated kind."""
    sound = task.normal or _USUAL_SOUND_CLASS
    return [sound, *(name for name in classes if name not in (sound, ANOMALOUS)), ANOMALOUS]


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
        subject = "images to label" if command == "suggest" else "labels to check"
        title = f"{settings.name}: {subject}"
        if output is None:
            sheet = storage.join(settings.root, f"{command}.html")
            ownership.require_replaceable(sheet, is_root_page=True)
            return cls(title, sheet, None)
        file = output_location(output, "-o", settings, "sheet")
        stem, extension = os.path.splitext(file)
        if extension.lower() not in (".csv", ".json"):
            raise InvalidError("-o takes a .csv file for a spreadsheet, or a .json file for Label Studio.")
        companions = [".html", ".xml"] if extension.lower() == ".json" else [".html"]
        for companion in companions:
            ownership.require_replaceable(stem + companion, option="-o")
        return cls(title, f"{stem}.html", file, settings.data.source)

    @property
    def _is_for_label_studio(self) -> bool:
        return self.file is not None and self.file.lower().endswith(".json")

    def _document_root(self, paths: Sequence[str]) -> str | None:
        if not self._is_for_label_studio:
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

    def _write_sheet(self, items: Sequence[Item], steps: str, classes: Sequence[str], task: Task) -> None:
        cards = []
        for item in items[: self.MOST_PICTURES]:
            cards.append((item, thumbnail(item.content, PICTURE_SIZE) if item.content else None))
        page = pages.render(
            "pipeline.labelling",
            "sheet.html",
            title=self.title,
            cards=cards,
            count=len(items),
            steps=steps,
            choices=classes if task.has_tags or task.finds_anomalies else [],
            noun="tags" if task.has_tags else "labels",
        )
        ownership.write(self.sheet, page.encode(), is_root_page=self.file is None)

    def write(
        self, items: Sequence[Item], classes: Sequence[str], notes: Sequence[str], task: Task = SINGLE
    ) -> None:
        """Writes the sheet, and the file if one was named. `notes` are the names of the items' notes."""
        paths = [readable(item.path) for item in items]
        steps = self.label_studio_steps(paths)
        is_for_spreadsheet = self.file is not None and not self._is_for_label_studio
        if task.has_tags and is_for_spreadsheet:
            steps = _how_to_type(classes)
        if task.finds_anomalies:
            classes = anomaly_labels(classes, task)
            steps = _HOW_TO_NAME if is_for_spreadsheet else steps
        self._write_sheet(items, steps, classes, task)
        if self.file is None:
            return
        if self._is_for_label_studio:
            _write_tasks(self.file, items, classes, self._document_root(paths), task)
        else:
            _write_table(self.file, items, notes)
