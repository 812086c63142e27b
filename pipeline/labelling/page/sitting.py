"""A sitting: the images that one `everlens label` lists. It is stored, so that a killed one can go on."""

import contextlib
import hashlib
import os
import re
import secrets
import socket
from typing import Literal

import pydantic

from components.artifacts.task import Task
from components.errors import EverlensError, InvalidError
from components.io import ownership, storage
from components.io.documents import Document, now
from components.sources import page_labels
from pipeline.inference.capture.folder import pin

# In the order of the page. `stopped` is for the images of a batch that the data check has stopped.
ListKind = Literal["stopped", "doubt", "random", "pick"]
_FILE = re.compile(r"\.(\d{8}-\d{6}-[0-9a-f]{6})-(\d+)\.json")


class PageRequest(pydantic.BaseModel):
    pool: str | None
    review: bool
    count: int
    random_share: float
    # A list that was made before this run is out of date.
    last_run: str | None = None


class PicturePlace(pydantic.BaseModel):
    path: str
    # For an image inside a file of records: the id under which the root's store has it.
    stored_id: int | None = None


class NearImage(PicturePlace):
    label: str


class ListedImage(PicturePlace):
    kind: ListKind
    # As labels are stored. Only an image that is being checked was filed as something.
    guess: str | None = None
    filed_as: str | None = None
    reason: str = ""
    nearest: list[NearImage] = []
    # Whether it was drawn at random earlier, and is now listed for a check.
    was_drawn: bool = False

    @property
    def is_blind(self) -> bool:
        """Whether it judges the model, and so is shown without the model's view of it."""
        return self.kind == "random" or self.was_drawn

    @property
    def key(self) -> str:
        """Returns what the page calls it."""
        return hashlib.sha256(f"{self.path}\0{self.filed_as}".encode()).hexdigest()[:20]

    @property
    def table(self) -> str:
        return page_labels.NEW_LABELS if self.filed_as is None else page_labels.REVIEWS


def _new_name() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class Sitting(Document):
    request: PageRequest
    task: Task
    classes: list[str]
    images: list[ListedImage]
    # Why the data check stops, if it does.
    stop: str | None = None
    # The name under which the images are pinned in a capture folder.
    pin: str | None = None
    name: str = pydantic.Field(default_factory=_new_name)
    # Who writes its tables. Each process that takes it over counts one up.
    attempt: int = 1
    host: str = pydantic.Field(default_factory=socket.gethostname)
    process: int = pydantic.Field(default_factory=os.getpid)

    def location(self, folder: str) -> str:
        return storage.join(folder, f".{self.name}-{self.attempt}.json")

    def tables(self, folder: str) -> dict[str, str]:
        """Returns the location of each kind of table."""
        kinds = (page_labels.NEW_LABELS, page_labels.REVIEWS)
        return {kind: storage.join(folder, self.name + kind) for kind in kinds}

    def release_unlabelled(self, folder: str) -> None:
        """Lets servers drop the captured images that got no label. If this fails, they only keep more."""
        if not (self.pin and self.request.pool):
            return
        table = self.tables(folder)[page_labels.NEW_LABELS]
        with contextlib.suppress(OSError, InvalidError):
            answers = page_labels.read(table, self.task) if storage.exists(table) else {}
            pin(self.request.pool, self.pin, (path for path, label in answers.items() if label))


def _was_killed(sitting: Sitting) -> bool:
    if sitting.host != socket.gethostname():
        return False
    try:
        os.kill(sitting.process, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    return False


def _killed_sittings(folder: str) -> list[Sitting]:
    """Returns the newest first."""
    sittings = []
    for name in filter(_FILE.fullmatch, reversed(storage.list_names(folder))):
        with contextlib.suppress(FileNotFoundError, EverlensError):
            sittings.append(Sitting.load(storage.join(folder, name)))
    return list(filter(_was_killed, sittings))


def _taken_over(killed: Sitting, folder: str) -> Sitting | None:
    """Returns it as this process's, unless another was quicker, or its owner has edited a table."""
    sitting = killed.model_copy(update={"attempt": killed.attempt + 1, "process": os.getpid()})
    try:
        for table in sitting.tables(folder).values():
            ownership.require_replaceable(table)
        storage.create_if_absent(sitting.location(folder), sitting.to_bytes())
    except (InvalidError, FileExistsError):
        return None
    return sitting


def resume(folder: str, request: PageRequest) -> Sitting | None:
    """Returns the last sitting that was killed, if it was for the same request. It ends any others."""
    resumed = None
    for killed in _killed_sittings(folder):
        if resumed is None and killed.request == request:
            resumed = _taken_over(killed, folder)
        else:
            killed.release_unlabelled(folder)
        storage.remove_file(killed.location(folder))
    return resumed
