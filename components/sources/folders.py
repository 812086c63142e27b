"""Class folders, with or without split folders above them."""

import collections
import functools
import itertools
from collections.abc import Iterator

from components.artifacts import records
from components.artifacts.dataset import IGNORED, REJECTED
from components.errors import InvalidError
from components.images import file_kinds
from components.io.storage import disk
from components.io.storage.backend import File
from components.io.text import TextDecoder, class_name
from components.sources.entry import NOT_AN_IMAGE, SPLIT_NAMES, Entry


def _split_folders(source: str, files: list[File]) -> dict[str, str]:
    """The top folders that are splits. `train` beside `bus` and `car` is a class."""
    inside: dict[str, set[str]] = collections.defaultdict(set)
    for file in files:
        parts = file.path.split("/", 2)
        may_be_image = file_kinds.has_image_name(file.path) or "." not in file.path.rpartition("/")[2]
        if len(parts) > 1 and may_be_image and not file_kinds.why_ignored(file.path):
            inside[parts[0]].update(parts[1:-1])
    named = {folder: SPLIT_NAMES[folder.lower()] for folder in inside if folder.lower() in SPLIT_NAMES}
    nested = [folder for folder in named if inside[folder]]
    if named and len(named) == len(inside):
        if not nested:
            raise InvalidError(
                f"The images in {source} lie directly in {' and '.join(named)}, so they have no labels. "
                "Add one folder for each class inside, or set data.source to a manifest."
            )
        return named
    seen = collections.Counter(name for folder in nested for name in inside[folder])
    repeats_classes = any(count > 1 or name in inside for name, count in seen.items())
    if repeats_classes or (nested and len(named) > 1):
        return named
    others = [folder for folder in inside if folder not in named]
    for folder, other in itertools.product(nested, others):
        if named[folder] == records.TRAIN and len(inside[folder]) > 1 and inside[other] == inside[folder]:
            raise InvalidError(
                f"In {source}, {folder} and {other} hold the same folders, so they may be splits or classes. "
                f"If they are splits, rename {other} to val or test. "
                f"If they are classes, rename {folder}, and name it back in data.rename."
            )
    if any(len(inside[folder]) > 1 for folder in nested) and not any(inside[folder] for folder in others):
        raise InvalidError(
            f"In {source}, {nested[0]} may be a split that holds classes, or a class beside {others[0]}. "
            f"If it is a split, move {others[0]} away. "
            "If it is a class, rename it, and name it back in data.rename."
        )
    return {}


def entries(source: str, files: list[File], decoder: TextDecoder) -> Iterator[Entry]:
    splits = _split_folders(source, files)
    has_train = records.TRAIN in splits.values()
    name_of = functools.cache(lambda folder: class_name(decoder.name(folder)))
    for file in files:
        ignored = file_kinds.why_ignored(file.path)
        if ignored or file.problem in (disk.NOT_A_FILE, disk.LOOPING_FOLDER):
            yield Entry(file, status=IGNORED, reason=ignored or file.problem)
            continue
        folders = file.path.split("/", 2)[:-1]
        split = splits.get(folders[0], "") if folders else ""
        if split:
            del folders[0]
        label = name_of(folders[0]) if folders and (split or not has_train) else ""
        if file.problem:
            yield Entry(file, label, split, status=REJECTED, reason=file.problem)
        elif label:
            yield Entry(file, label, split)
        elif file_kinds.has_image_name(file.path):
            place = "outside the split folders" if folders and has_train else "in no class folder"
            yield Entry(file, status=REJECTED, reason=f"it lies {place}, so it has no label")
        else:
            yield Entry(file, status=IGNORED, reason=NOT_AN_IMAGE)
