"""The images that were drawn at random for labelling. They are a fair sample, so they are tested on."""

import datetime
from collections.abc import Iterator

import pydantic

from components.artifacts.store import is_new_name, new_name
from components.artifacts.task import Task
from components.io import storage
from components.io.documents import DamagedError, Document
from components.io.root import Root

# How far back from a version's last answer they are scored. Older ones would hide a recent fall.
RECENT = datetime.timedelta(days=28)


class ServedAnswer(pydantic.BaseModel, defer_build=True):
    """What a server answered for an image."""

    # As it would be stored.
    label: str
    task: Task
    version: int
    # That of the model's root, without which its version means nothing.
    ledger: str
    time: datetime.datetime


class DrawnImage(pydantic.BaseModel, defer_build=True):
    id: int
    # Its file's name, and its place in the order of the draw.
    name: str
    turn: int
    # If so, nobody was asked for its label.
    had_label: bool = False
    # Only for an image that a server captured.
    served: ServedAnswer | None = None


class _Draw(Document):
    images: list[DrawnImage]


def _files(root: Root) -> list[str]:
    names = storage.list_names(root.state("sampled"))
    return [root.state("sampled", name) for name in names if is_new_name(name, ".json")]


def images(root: Root) -> list[DrawnImage]:
    return [image for location in _files(root) for image in _Draw.load(location).images]


def record(root: Root, drawn: list[DrawnImage]) -> None:
    known = {(image.id, image.name) for image in images(root)}
    new = [image for image in drawn if (image.id, image.name) not in known]
    if new:
        _Draw(images=new).save(root.state("sampled", f"{new_name()}.json"))


def damaged_files(root: Root) -> Iterator[str]:
    for location in _files(root):
        try:
            _Draw.load(location)
        except DamagedError:
            yield location
