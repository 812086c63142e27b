"""Writes images to a capture folder, and keeps it within its bounds. Servers share it without a lock."""

import collections
import contextlib
import dataclasses
import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from more_itertools import chunked

from components.images import decoding
from components.io import storage
from pipeline.inference.capture import folder as layout
from pipeline.inference.capture.claims import ClaimedImages
from pipeline.inference.capture.folder import Note, NoteName
from pipeline.inference.capture.limits import CaptureLimits

_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "HEIF": "heic", "DIB": "bmp"}
# So much of a disk stays free, since a root may lie on it too.
_FREE_SHARE = 0.05
_FREE_BYTES = 10**9
_DROPPED_AT_ONCE = 32


class Capture(NamedTuple):
    content: bytes
    note: Note


@dataclasses.dataclass
class _KeptImage:
    name: str
    size: int
    notes: list[NoteName] = dataclasses.field(default_factory=list)

    @property
    def digest(self) -> str:
        return self.name.partition(".")[0]

    def has(self, reason: str) -> bool:
        return any(note.reason == reason for note in self.notes)


def _add(images: dict[str, _KeptImage], note: NoteName) -> None:
    if note.image not in images:
        images[note.image] = _KeptImage(note.image, note.size)
    images[note.image].notes.append(note)


def _file_name(content: bytes) -> str:
    with decoding.opened(content) as image:
        kind = image.format or ""
    return f"{layout.digest_of(content)}.{_EXTENSIONS.get(kind, kind.lower())}"


def _is_repeat(known: _KeptImage | None, reason: str) -> bool:
    """Returns whether nothing is to be added. Without its unsure repeats, the random sample would flatter."""
    return known is not None and (known.has(reason) or reason in ("unsure", "unfamiliar"))


def _surplus(images: Iterable[_KeptImage], limits: CaptureLimits) -> Iterator[_KeptImage]:
    """Yields the oldest of whichever takes more room: the random images, or the others."""
    queues = {is_random: collections.deque[_KeptImage]() for is_random in (False, True)}
    for image in images:
        queues[image.has("random")].append(image)
    sizes = {is_random: sum(image.size for image in queue) for is_random, queue in queues.items()}

    def fullness(*kinds: bool) -> float:
        files = sum(len(queues[kind]) for kind in kinds)
        return max(files / limits.files, sum(sizes[kind] for kind in kinds) / limits.bytes)

    while fullness(False, True) > 1:
        larger = max(queues, key=fullness)
        oldest = queues[larger].popleft()
        sizes[larger] -= oldest.size
        yield oldest


class Keeper:
    def __init__(self, folder: str, limits: CaptureLimits, claimed: ClaimedImages) -> None:
        self._folder = folder
        self._limits = limits
        self._claimed = claimed
        # As of the last look, with those that are claimed.
        self.files = 0
        self.bytes = 0

    def _require_room(self, size: int) -> None:
        if storage.is_remote(self._folder):
            return
        os.makedirs(self._folder, exist_ok=True)
        disk = shutil.disk_usage(self._folder)
        if disk.free - size < min(_FREE_SHARE * disk.total, _FREE_BYTES):
            raise OSError(errno.ENOSPC, "The disk is nearly full")

    def _remove_if_own(self, image: _KeptImage) -> bytes | None:
        """Removes an image's file, and returns its content. One that somebody has changed is theirs."""
        location = storage.join(self._folder, image.name)
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            content = storage.read_bytes(location)
            if layout.digest_of(content) == image.digest and not os.path.islink(location):
                storage.remove_file(location)
                return content
        return None

    def _drop(self, images: Sequence[_KeptImage]) -> None:
        """Removes the images and their notes, and puts back any that was pinned meanwhile."""
        contents = list(map(self._remove_if_own, images))
        # Whoever pins an image then looks that it is there, so one of us sees the other.
        try:
            pinned = self._claimed.pinned()
        except OSError:
            pinned = {image.digest for image in images}
        for image, content in zip(images, contents, strict=True):
            if content and image.digest in pinned:
                storage.write_bytes(storage.join(self._folder, image.name), content)
                continue
            for note in image.notes:
                storage.remove_file(note.location(self._folder))

    def _write(self, name: NoteName, capture: Capture, *, has_file: bool) -> bool:
        """Writes the note first, so that a kill leaves no image that would never be dropped."""
        location = storage.join(self._folder, name.image)
        # Another server has been quicker, or the file is its owner's.
        if not has_file and storage.exists(location):
            return False
        capture.note.save(name.location(self._folder))
        try:
            if not has_file:
                storage.write_bytes(location, capture.content)
        except OSError:
            storage.remove_file(name.location(self._folder))
            raise
        return True

    def keep(self, captures: Sequence[Capture]) -> Iterator[Capture]:
        """Makes room for the captures, and yields each that is new once it is written."""
        images: dict[str, _KeptImage] = {}
        for note in layout.notes_in(self._folder):
            _add(images, note)
        present = set(images)
        new = {}
        for capture in captures:
            name = NoteName.of(capture.note, _file_name(capture.content), len(capture.content))
            if name.size <= self._limits.bytes and not _is_repeat(images.get(name.image), name.reason):
                _add(images, name)
                new[name] = capture
        if new:
            self._require_room(sum(name.size for name in new))
        total = sum(image.size for image in images.values())
        if len(images) > self._limits.files or total > self._limits.bytes:
            claimed = self._claimed.digests()
            droppable = [image for image in images.values() if image.digest not in claimed]
            surplus = [images.pop(image.name) for image in _surplus(droppable, self._limits)]
            for lot in chunked((image for image in surplus if image.name in present), _DROPPED_AT_ONCE):
                self._drop(lot)
        for name, capture in new.items():
            if name.image in images and self._write(name, capture, has_file=name.image in present):
                present.add(name.image)
                yield capture
        self.files = len(images)
        self.bytes = sum(image.size for image in images.values())
