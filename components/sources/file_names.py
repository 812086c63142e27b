"""`data.label_pattern`: labels in the names of files."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from components.artifacts.dataset import REJECTED
from components.io.storage.backend import File
from components.io.text import TextDecoder, class_name
from components.sources import folders
from components.sources.entry import Entry

# `cat.12.jpg` and `great_pyrenees_12.jpg`, then `cat_a1f3.jpg`, then `12_cat.jpg`.
_USUAL = (r"^(\D+?)[ ._(-]*\d+\)?\.\w+$", r"^([^\W_]+)[ ._-]", r"^\d+[ ._-]+(\D+)\.\w+$")


def _label(pattern: re.Pattern[str], path: str) -> str:
    match = pattern.search(path if "/" in pattern.pattern else posixpath.basename(path))
    return class_name(next(filter(None, match.groups()), "") if pattern.groups else match[0]) if match else ""


def entries(images: Sequence[File], pattern: str, decoder: TextDecoder) -> Iterator[Entry]:
    compiled = re.compile(pattern)
    labels = [_label(compiled, "/".join(map(decoder.name, file.path.split("/")))) for file in images]
    splits = folders.given_splits(file.path for file, label in zip(images, labels, strict=True) if label)
    for file, label in zip(images, labels, strict=True):
        if label:
            split = splits[posixpath.dirname(file.path)]
            yield Entry(
                file, label, "" if label in file.path.split("/") and label.lower() == split else split
            )
        else:
            yield Entry(file, status=REJECTED, reason="data.label_pattern finds no label in its name")


def proposed_pattern(images: Sequence[File]) -> str | None:
    paths = [file.path for file in images[:: max(1, len(images) // 5000)]]
    for pattern in _USUAL:
        labels = [label for path in paths if (label := _label(re.compile(pattern), path))]
        if 2 * len(labels) >= len(paths) and 2 <= len(set(labels)) <= len(labels) / 3:
            return pattern
    return None
