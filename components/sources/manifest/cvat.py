"""The `annotations.xml` of CVAT's own format, in which an image's label is a tag."""

import xml.etree.ElementTree as xml
from typing import Any

from components.sources.manifest.table import Table, Unreadable, from_objects
from components.sources.split_names import split_named


def _fields(image: xml.Element) -> dict[str, Any]:
    # A project's export has a folder for each subset, and a subset may have any name.
    subset = image.get("subset", "")
    return {
        "name": f"{subset}/{image.get('name', '')}".removeprefix("/"),
        "tag": sorted({tag.get("label", "") for tag in image.iterfind("tag")}),
        **({"subset": split_named(subset)} if subset else {}),
    }


def table(content: bytes) -> Table:
    try:
        document = xml.fromstring(content)
    except (xml.ParseError, ValueError, LookupError) as error:
        raise Unreadable(f"it is not valid XML ({error}). Export it again.") from None
    if document.tag != "annotations" or document.find("image/tag") is None:
        raise Unreadable("it holds no tags. Tag the images in CVAT, and export them as CVAT for images 1.1.")
    return from_objects("CVAT's tags", enumerate(map(_fields, document.iterfind("image")), 1), ["tag"])
