"""The tables in which `everlens label` keeps its answers. A run reads them as it reads `data.labels`."""

import contextlib
import functools
import io
import json
import os
import posixpath
import re
from collections.abc import Iterable, Sequence

from components.artifacts.task import NO_TAGS, TAG_SEPARATOR, Task, label_of_tags
from components.io import storage
from components.io.spreadsheets import as_typed, write_csv
from components.io.text import TextDecoder, readable
from components.sources import cells, manifest, tag_cells

FOLDER = "page-labels"
# The column in which a review keeps the label that it doubted.
FILED_AS = "filed_as"
# The answer for an image that was looked at, and given no label.
SKIPPED = ""
NEW_LABELS = "-picks.csv"
REVIEWS = "-review.csv"
_TABLE = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}-(picks|review)\.csv")
_PLAIN_TAG = re.compile(r"\w[\w.-]*")


def folder_in(root: str) -> str:
    """Returns one location, by whichever link the root is reached. The tables' paths start from it."""
    return storage.join(root if storage.is_remote(root) else os.path.realpath(root), FOLDER)


def is_table(location: str) -> bool:
    folder, name = posixpath.split(location)
    return posixpath.basename(folder) == FOLDER and _TABLE.fullmatch(name) is not None


def tables_in(folder: str) -> list[str]:
    """Returns the oldest first. Other files in the folder are their owner's, and are not read."""
    if posixpath.basename(folder) != FOLDER:
        return []
    with contextlib.suppress(NotADirectoryError):
        return list(filter(is_table, (storage.join(folder, name) for name in storage.list_names(folder))))
    return []


def can_name(path: str) -> bool:
    """Returns whether a table can hold the path so that it is read back as it is."""
    return path == readable(path).strip() and not re.search(r"[\r\n\0]", path)


@functools.lru_cache(maxsize=1 << 14)
def _path_cell(path: str, folder: str) -> str:
    """Returns a relative path for what lies beside the root, so that the two can move together."""
    project = posixpath.dirname(posixpath.dirname(folder))
    if storage.is_remote(folder) or project == "/" or not path.startswith(f"{project}/"):
        return path
    return os.path.relpath(path, folder)


def _label_cell(label: str, task: Task, *, is_review: bool) -> str:
    """Returns the label, or a JSON list of its names where a reader might take them apart or for none."""
    names = task.members(label)
    if task.has_tags:
        is_plain = all(map(_PLAIN_TAG.fullmatch, names))
    else:
        # A correction of the source's own label is taken as it stands.
        is_plain = is_review or not (re.search(r"[|;,+&/]| and ", label) or cells.has_none(label))
    return label if is_plain else json.dumps(names, ensure_ascii=False)


def table_bytes(location: str, answers: Iterable[Sequence[str]], task: Task) -> bytes:
    """Returns the table that belongs at a location.

    An answer is a full path and a label, and in a review also the label that was doubted.
    """
    folder = posixpath.dirname(location)
    is_review = location.endswith(REVIEWS)
    rows = (
        [_path_cell(path, folder), *(_label_cell(label, task, is_review=is_review) for label in labels)]
        for path, *labels in answers
    )
    text = io.StringIO()
    write_csv(text, ["path", "label", FILED_AS] if is_review else ["path", "label"], rows)
    content = text.getvalue()
    # Without the mark, Excel would garble other scripts.
    return content.encode("ascii" if content.isascii() else "utf-8-sig")


def _label_in(cell: str, task: Task) -> str:
    cell = as_typed(cell)
    if task.has_tags and cell not in (SKIPPED, NO_TAGS):
        return label_of_tags(tag_cells.as_given(cell))
    return TAG_SEPARATOR.join(cells.members(cell) or [cell])


def read(location: str, task: Task) -> dict[str, str]:
    """Returns a table's labels by their images' full paths."""
    folder = posixpath.dirname(location)
    answers = {}
    for row in manifest.probe(location, TextDecoder(), {"path": "path", "label": "label"}).rows:
        path = storage.locate(folder, row.path)
        answers[path if storage.is_remote(path) else posixpath.normpath(path)] = _label_in(row.label, task)
    return answers


def answers(root: str, task: Task, kind: str = "") -> dict[str, str]:
    """Returns what `read` does, for all of a root's tables, or for those of `NEW_LABELS` or `REVIEWS`."""
    newest: dict[str, str] = {}
    for location in tables_in(folder_in(root)):
        if location.endswith(kind):
            for path, label in read(location, task).items():
                newest[path] = label or newest.get(path, SKIPPED)
    return newest
