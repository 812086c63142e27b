"""The optional folder of images that every model must get right, one subfolder a class."""

from collections.abc import Mapping

from components import storage
from components.errors import InvalidError
from components.evaluate.verdict import Finding
from components.ingest import file_kinds
from components.ingest.sources import walk
from components.ingest.sources.entry import class_name
from components.wording import counted, listed


def file_names(folder: str) -> list[str]:
    """Links are followed, as in a source."""
    files = [file for file in walk.walk(folder) if not file_kinds.why_ignored(file.path)]
    for file in files:
        if file.problem:
            raise InvalidError(f"gate.must_pass: {folder}/{file.path}: {file.problem}. Mend or remove it.")
    return [file.path for file in files]


def _is_image(folder: str, name: str) -> bool:
    if file_kinds.has_image_name(name):
        return True
    with storage.open_binary(storage.join(folder, name)) as file:
        return file_kinds.starts_like_image(file.read(file_kinds.HEAD_BYTES))


def expected_labels(folder: str | None, renamed: Mapping[str, str]) -> dict[str, str]:
    """Each image's location with its class."""
    if folder is None:
        return {}
    labels = {}
    for name in file_names(folder):
        parts = name.split("/")
        if not _is_image(folder, name):
            continue
        if len(parts) == 1:
            raise InvalidError(f"gate.must_pass: {name} has no class. Move it to {folder}/<class name>/.")
        label = class_name(parts[0])
        labels[storage.join(folder, name)] = renamed.get(label, label)
    if not labels:
        raise InvalidError(f"gate.must_pass: {folder} holds no images. Add some, or remove the key.")
    return labels


def all_right(
    expected: Mapping[str, str], given: Mapping[str, str | None], unreadable: Mapping[str, str]
) -> Finding:
    for path, problem in unreadable.items():
        raise InvalidError(f"gate.must_pass: cannot read {path} ({problem}). Replace or remove it.")
    wrong = [path for path, label in expected.items() if given[path] != label]
    images = counted(len(expected), "must-pass image")
    if not wrong:
        return Finding(rule="must pass", status="passed", text=f"It gets none of {images} wrong.")
    examples = listed([f"{path} as {given[path] or 'nothing'}" for path in wrong], 3)
    return Finding(
        rule="must pass",
        status="harm",
        text=f"It gets {len(wrong):,} of {images} wrong: {examples}.",
        classes=list(dict.fromkeys(expected[path] for path in wrong)),
    )
