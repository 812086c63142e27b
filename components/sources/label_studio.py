"""Label Studio's tasks, as `suggest` and `review` write them and as its full JSON export returns them."""

import urllib.parse
import xml.etree.ElementTree as xml
from collections.abc import Iterable, Mapping
from typing import Any

from components.io import storage

# The names in its own template for image classification.
CHOICE, IMAGE = "choice", "image"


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


def chosen_labels(item: Mapping[str, Any]) -> list[str]:
    """A prediction is no label. An annotation that is marked as ground truth overrules the others."""
    annotations = [it for it in item.get("annotations") or [] if not it.get("was_cancelled")]
    annotations = [it for it in annotations if it.get("ground_truth")] or annotations
    results = (result for annotation in annotations for result in annotation.get("result") or [])
    return sorted({choice for result in results for choice in result.get("value", {}).get("choices", [])})
