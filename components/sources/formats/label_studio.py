"""Label Studio's tasks, as `suggest` and `review` write them and as its exports return them."""

import dataclasses
import json
import posixpath
import re
import urllib.parse
import xml.etree.ElementTree as xml
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from components.artifacts.task import NO_TAGS, TAG_SEPARATOR
from components.io import storage
from components.io.text import class_name
from components.sources import placeholders
from components.sources.formats.inputs import LabelFile
from components.sources.formats.table import Table, Unreadable, as_cell, from_objects, plain

# The names in its own template for image classification.
CHOICE = "choice"
IMAGE = "image"
# For anomalies: the box in which a kind of defect that has no choice yet is typed.
NEW_KIND = "new_kind"
# What its CSV and JSON-MIN exports add to each row.
BOOKKEEPING = frozenset(["id", "annotationid", "annotator", "createdat", "updatedat", "leadtime"])
# The fields that `suggest` and `review` put into a task.
OWN_FIELDS = frozenset([IMAGE, "path", "note", "reason", "score", "filedas", "change"])
_TAXONOMY = re.compile(r'\[?\{"taxonomy":')
LOCAL_FILES = "/data/local-files/?"
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_REGIONS = re.compile(r'\[?\{.*"[a-z]*labels": *\[')

# Returns the labels in the value of one result.
_NamesIn = Callable[[Mapping[str, Any]], list[str]]


def labelling_config(classes: Iterable[str], *, has_tags: bool = False, takes_new_kind: bool = False) -> str:
    """Returns the labelling interface. With tags, "none" is a choice, since no choice at all says nothing."""
    view = xml.Element("View")
    xml.SubElement(view, "Image", name=IMAGE, value=f"${IMAGE}")
    options = {"choice": "single"}
    if has_tags or takes_new_kind:
        xml.SubElement(view, "Header", value="$note")
    if has_tags:
        message = f"Tick every tag that the image shows, or else {NO_TAGS}."
        options = {"choice": "multiple", "required": "true", "requiredMessage": message}
        classes = [NO_TAGS, *classes]
    choices = xml.SubElement(view, "Choices", {"name": CHOICE, "toName": IMAGE, **options})
    for name in classes:
        xml.SubElement(choices, "Choice", value=name)
    if takes_new_kind:
        hint = "Or type a new kind of defect, and press Enter. It overrules the choice."
        box = {"name": NEW_KIND, "toName": IMAGE, "maxSubmissions": "1", "editable": "true"}
        xml.SubElement(view, "TextArea", box, placeholder=hint)
    xml.indent(view)
    return xml.tostring(view, "unicode")


def document_root(paths: Iterable[str], source: str) -> str | None:
    """Returns the narrowest folder from which Label Studio can serve the local ones of these images.

    It serves only from storages, and refuses one that is the root itself, so each image lies in a subfolder.
    """
    folders = {posixpath.dirname(path) for path in paths if not storage.is_remote(path)}
    if not folders:
        return None
    # One root then serves every review, whichever classes it lists.
    if all(folder.startswith(f"{source}/") for folder in folders):
        return source
    return posixpath.commonpath([posixpath.dirname(folder) for folder in folders])


def storages(paths: Iterable[str], root: str) -> list[str]:
    """Returns the folders just below the document root that hold the local ones of these images."""
    names = {posixpath.relpath(path, root).partition("/")[0] for path in paths if not storage.is_remote(path)}
    return [posixpath.join(root, name) for name in sorted(names)]


def task(
    path: str, root: str | None, notes: Mapping[str, object], guess: str | None, *, has_tags: bool = False
) -> dict[str, Any]:
    """Returns the task for one image below the document `root`. `path` comes back in every export."""
    address = path
    if root and not storage.is_remote(path):
        address = f"{LOCAL_FILES}d={urllib.parse.quote(posixpath.relpath(path, root))}"
    predictions = []
    if guess:
        choices = guess.split(TAG_SEPARATOR) if has_tags else [guess]
        result = {"from_name": CHOICE, "to_name": IMAGE, "type": "choices", "value": {"choices": choices}}
        predictions.append({"model_version": "everlens", "result": [result]})
    return {"data": {IMAGE: address, "path": path, **notes}, "predictions": predictions}


def _is_task(item: Mapping[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and ("annotations" in item or "predictions" in item)


def _deciding_annotations(item: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the annotations that were not skipped. Ground truth overrules the others."""
    finished = []
    for annotation in item.get("annotations") or []:
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            finished.append(annotation)
    ground_truth = [annotation for annotation in finished if annotation.get("ground_truth")]
    return ground_truth or finished


def _choices(value: Mapping[str, Any]) -> list[str]:
    return [*value.get("choices", []), *("/".join(branch) for branch in value.get("taxonomy", []))]


def _region_labels(value: Mapping[str, Any]) -> list[str]:
    """Returns the classes of a region, which it has under a key such as `rectanglelabels`."""
    return [name for key, names in value.items() if key.endswith("labels") for name in names]


def _typed_kinds(annotation: Mapping[str, Any]) -> set[str]:
    texts = []
    for result in annotation.get("result") or []:
        if result.get("from_name") == NEW_KIND:
            texts += result.get("value", {}).get("text", [])
    return {text.strip() for text in texts} - {""}


def _answers(item: Mapping[str, Any], names_in: _NamesIn) -> list[dict[str, set[str]]]:
    """Returns the labels of each of a task's annotations, by their control's name. A prediction is none."""
    answers = []
    for annotation in _deciding_annotations(item):
        chosen: dict[str, set[str]] = {}
        for result in annotation.get("result") or []:
            if names := names_in(result.get("value", {})):
                control = class_name(str(result.get("from_name") or CHOICE))
                chosen.setdefault(control, set()).update(names)
        # The choice is filled in with a guess, which whoever types a kind may well leave standing.
        if kinds := _typed_kinds(annotation):
            chosen[CHOICE] = kinds
        answers.append(chosen)
    return answers


def _answers_by_task(file: LabelFile, names_in: _NamesIn) -> list[list[dict[str, set[str]]]]:
    by_task = []
    for number, item in file.json_objects:
        try:
            by_task.append(_answers(item, names_in))
        except (AttributeError, TypeError):
            raise Unreadable(
                f"row {number} is no task of Label Studio's. Export it again, as JSON."
            ) from None
    return by_task


def is_own(fields: Collection[str]) -> bool:
    """Says whether a task is from `suggest` or `review`, where "none of the tags" is a choice."""
    return "note" in fields and "path" in fields


def _refuse_empty_export(file: LabelFile) -> None:
    """Raises Unreadable for an export without a task, which lacks even the columns of the images."""
    start = file.text[:200].strip()
    is_bare_header = "\n" not in start and set(map(plain, re.split("[,\t]", start))) <= BOOKKEEPING
    if start.split() in (["[]"], ["[", "]"]) or (is_bare_header and "annotation_id" in start):
        raise Unreadable("it has no rows. Export it again once something is labelled, or remove it.")


def read(file: LabelFile) -> Table | None:
    """Returns the table of a full JSON export. Its CSV and JSON-MIN are plain tables."""
    _refuse_empty_export(file)
    if not any(_is_task(item) for _, item in file.json_objects):
        return None
    by_task = _answers_by_task(file, _choices)
    if not any(map(any, by_task)):
        by_task = _answers_by_task(file, _region_labels)
    controls = list(dict.fromkeys(name for answers in by_task for answer in answers for name in answer))
    controls = controls or [CHOICE]
    objects = []
    meanings = {}
    for (number, item), answers in zip(file.json_objects, by_task, strict=True):
        # A task's own data may have a field of a control's name, and that is nobody's annotation.
        fields = dict(item["data"] if _is_task(item) else item)
        for control in controls:
            sets = {frozenset(answer.get(control, ())) for answer in answers}
            if is_own(fields):
                sets.discard(frozenset())
            fields[control] = sorted(set().union(*sets)) if sets else None
            if len(sets) > 1:
                meanings[number, control] = placeholders.DISPUTED
        objects.append((number, fields))
    table = from_objects("Label Studio's tasks", objects, controls)
    return dataclasses.replace(table, tag_meanings={**table.tag_meanings, **meanings})


def is_flat_export(header: Iterable[str]) -> bool:
    """Says whether the columns are those of its CSV or JSON-MIN, which have a row for each annotation."""
    return {"annotationid", "annotator"} <= set(map(plain, header))


def with_typed_kinds(table: Table) -> Table:
    """Returns a CSV or JSON-MIN export in which each typed kind has taken the place of its row's choice."""
    if NEW_KIND not in table.header or not is_flat_export(table.header):
        return table
    box = table.header.index(NEW_KIND)
    if CHOICE not in table.header:
        return dataclasses.replace(table, header=[*table.header[:box], CHOICE, *table.header[box + 1 :]])
    rows = []
    for (number, cells), kind in zip(table.rows, table.column(box), strict=True):
        filled = cells + [""] * (len(table.header) - len(cells))
        if kind:
            filled[table.header.index(CHOICE)] = kind
        rows.append((number, filled))
    return dataclasses.replace(table, rows=rows)


def unpacked(cell: str) -> str:
    """Returns a taxonomy's or the regions' cell as full JSON would give it, and any other cell as it is."""
    if not (_TAXONOMY.match(cell) or _REGIONS.match(cell)):
        return cell
    try:
        values = json.loads(cell if cell.startswith("[") else f"[{cell}]")
        return as_cell(
            sorted({name for value in values for name in _choices(value) or _region_labels(value)})
        )
    except (ValueError, TypeError, AttributeError):
        raise Unreadable(
            f"the cell {cell[:60]!r} is no taxonomy or region. Export the tasks as JSON."
        ) from None


def file_path(address: str) -> str:
    """Returns the path in a server's address, and anything else as it is."""
    if not address.startswith((LOCAL_FILES, "/data/upload/", "http://", "https://")):
        return address
    path, _, query = address.partition("?")
    if path.endswith("/data/local-files/"):
        return "/" + urllib.parse.unquote(query.removeprefix("d=")).lstrip("/")
    return urllib.parse.unquote(re.sub(r"^https?://[^/]*", "", path))


def name_before_upload(name: str) -> str:
    return _UPLOAD_PREFIX.sub("", name)


def is_upload(path: str) -> bool:
    """Says whether the path is that of an image which was uploaded to the server, and lies there."""
    return re.search(r"(^|/)upload/[0-9]+/[0-9a-f]{8}-[^/]+$", path) is not None


def name_after_upload(name: str) -> str:
    """Returns what the server makes of a file's name, but for its prefix."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
