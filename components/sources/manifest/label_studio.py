"""Label Studio's tasks, as `suggest` and `review` write them and as its exports return them."""

import re
import urllib.parse
import xml.etree.ElementTree as xml
from collections.abc import Iterable, Mapping
from typing import Any

from components.io import storage

# The names in its own template for image classification.
CHOICE, IMAGE = "choice", "image"
# What its CSV and JSON-MIN exports add to each row.
BOOKKEEPING = frozenset(["id", "annotationid", "annotator", "createdat", "updatedat", "leadtime"])
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def labelling_config(classes: Iterable[str]) -> str:
    view = xml.Element("View")
    xml.SubElement(view, "Image", name=IMAGE, value=f"${IMAGE}")
    choices = xml.SubElement(view, "Choices", name=CHOICE, toName=IMAGE, choice="single")
    for name in classes:
        xml.SubElement(choices, "Choice", value=name)
    xml.indent(view)
    return xml.tostring(view, "unicode")


def task(path: str, notes: Mapping[str, object], guess: str | None) -> dict[str, Any]:
    """`path` comes back in every export. Local files are served from below LOCAL_FILES_DOCUMENT_ROOT=/."""
    address = (
        path if storage.is_remote(path) else f"/data/local-files/?d={urllib.parse.quote(path.lstrip('/'))}"
    )
    result = {"from_name": CHOICE, "to_name": IMAGE, "type": "choices", "value": {"choices": [guess]}}
    predictions = [{"model_version": "everlens", "result": [result]}] if guess else []
    return {"data": {IMAGE: address, "path": path, **notes}, "predictions": predictions}


def is_task(item: Mapping[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and ("annotations" in item or "predictions" in item)


def chosen_labels(item: Mapping[str, Any]) -> dict[str, list[str]]:
    """By the control's name. A prediction is no label, and ground truth overrules other annotations."""
    annotations = [it for it in item.get("annotations") or [] if not it.get("was_cancelled")]
    annotations = [it for it in annotations if it.get("ground_truth")] or annotations
    chosen: dict[str, set[str]] = {}
    for result in (result for annotation in annotations for result in annotation.get("result") or []):
        value = result.get("value", {})
        if names := [*value.get("choices", []), *map("/".join, value.get("taxonomy", []))]:
            chosen.setdefault(str(result.get("from_name") or CHOICE), set()).update(names)
    return {control: sorted(names) for control, names in chosen.items()}


def file_path(address: str) -> str:
    """The path in an address of its server's, or of any other's. Anything else stays as it is."""
    if not address.startswith(("/data/local-files/?", "/data/upload/", "http://", "https://")):
        return address
    path, _, query = address.partition("?")
    if path.endswith("/data/local-files/"):
        return "/" + urllib.parse.unquote(query.removeprefix("d=")).lstrip("/")
    return urllib.parse.unquote(re.sub(r"^https?://[^/]*", "", path))


def name_before_upload(name: str) -> str:
    return _UPLOAD_PREFIX.sub("", name)
