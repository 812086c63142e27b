"""The layout of a capture folder. An image is named by its content, and has a note for each reason."""

import datetime
import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from components.artifacts.sampled import ServedAnswer
from components.io import storage
from components.io.documents import Document

# They are hidden, so that `predict` and other programs find only images in the folder.
NOTES = ".everlens-notes"
PINS = ".everlens-kept"
DIGEST = "[0-9a-f]{32}"
# `disputed` is for an image on which the candidate and the served model differ.
CaptureReason = Literal["random", "unsure", "unfamiliar", "disputed"]
_TIME = "%Y%m%d-%H%M%S-%f"
_NOTE_NAME = re.compile(
    rf"(\d{{8}}-\d{{6}}-\d{{6}})-(random|unsure|unfamiliar|disputed)-v(\d+)-(\d+)-({DIGEST}\.\w+)\.json"
)


class Note(Document):
    """Why an image was kept, and what the server said of it."""

    reason: CaptureReason
    served: ServedAnswer
    # As the server gave it, without the probabilities.
    answer: dict[str, Any]
    # The share of all images that the server kept at random.
    random_share: float
    # For a disputed image: the candidate's run, and its label as it would be stored.
    candidate_run: str | None = None
    candidate_label: str | None = None


class NoteName(NamedTuple):
    """What a note's name says, so that one listing is enough to keep the bounds. It sorts by time."""

    time: str
    reason: str
    version: int
    size: int
    # The image's name in the folder.
    image: str

    @classmethod
    def of(cls, note: Note, image: str, size: int) -> "NoteName":
        return cls(note.served.time.strftime(_TIME), note.reason, note.served.version, size, image)

    @property
    def moment(self) -> datetime.datetime:
        return datetime.datetime.strptime(self.time, _TIME).replace(tzinfo=datetime.timezone.utc)

    def location(self, folder: str) -> str:
        name = f"{self.time}-{self.reason}-v{self.version}-{self.size}-{self.image}.json"
        return storage.join(folder, NOTES, name)


class _Pins(Document):
    images: list[str]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@functools.lru_cache(maxsize=1 << 17)
def _parsed(name: str) -> NoteName | None:
    match = _NOTE_NAME.fullmatch(name)
    return NoteName(match[1], match[2], int(match[3]), int(match[4]), match[5]) if match else None


def notes_in(folder: str) -> list[NoteName]:
    """Returns the oldest first. A folder to which no server has captured has none."""
    return list(filter(None, map(_parsed, storage.list_names(storage.join(folder, NOTES)))))


def is_capture_folder(folder: str) -> bool:
    return storage.is_folder(storage.join(folder, NOTES))


def pin(folder: str, owner: str, paths: Iterable[str]) -> None:
    """Tells servers not to drop these images. It replaces what the same `owner` pinned before."""
    location = storage.join(folder, PINS, f"{owner}.json")
    names = sorted(path.rpartition("/")[2] for path in paths)
    if names:
        _Pins(images=names).save(location)
    else:
        storage.remove_file(location)
