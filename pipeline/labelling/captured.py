"""What a server's notes add to a pool: a fair sample of its traffic, and the images that were disputed."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Sequence

from components.artifacts import sampled
from components.errors import EverlensError
from components.io import storage
from components.io.wording import printable
from pipeline.inference.capture import folder as layout
from pipeline.inference.capture.folder import Note, NoteName
from pipeline.labelling import drawing
from pipeline.labelling.drawing import AT_RANDOM, PickedImage
from pipeline.labelling.encoder import Encoder
from pipeline.labelling.pool import appearance_of
from pipeline.labelling.selection import Pick


def _named(folder: str, reason: str) -> list[NoteName]:
    return [name for name in layout.notes_in(folder) if name.reason == reason]


def _note(folder: str, name: NoteName) -> Note | None:
    # The server may have dropped it since the listing.
    with contextlib.suppress(FileNotFoundError, EverlensError):
        return Note.load(name.location(folder))
    return None


def images_seen(folder: str) -> int:
    """Returns about how many images the folder was chosen from, or 0 if that is unknown."""
    names = _named(folder, "random")
    note = _note(folder, names[-1]) if names else None
    return round(len(names) / note.random_share) if note and note.random_share else 0


def kept_at_random(folder: str) -> dict[str, NoteName]:
    """Returns them by path, in the draw's order, which starts with the last version's recent answers."""
    names = _named(folder, "random")
    # By time, since a folder may outlast a root and its numbers.
    last_seen = {name.version: name.moment for name in names}

    def place(path: str) -> tuple[float, int, bool, int]:
        name = by_path[path]
        until = last_seen[name.version]
        return -until.timestamp(), -name.version, until - name.moment > sampled.RECENT, drawing.turn_of(path)

    by_path = {storage.join(folder, name.image): name for name in names}
    return {path: by_path[path] for path in sorted(by_path, key=place)}


def draw(
    folder: str, answered: Collection[str], labelled_ids: Collection[int], count: int, encoder: Encoder
) -> list[PickedImage]:
    """Returns images that the server kept at random, and records the draw.

    One that has a label already is recorded and not returned. To leave out earlier picks, or the images that
    repeat a labelled one, would make the sample unfair.
    """
    recorded = {image.name for image in sampled.images(encoder.root)}
    by_path = kept_at_random(folder)
    to_label: dict[int, PickedImage] = {}
    records = []
    for path in by_path:
        if len(to_label) == count:
            break
        if path in answered and by_path[path].image in recorded:
            continue
        note = _note(folder, by_path[path])
        appearance = appearance_of(path, encoder)
        if note is None or appearance is None:
            continue
        image = PickedImage(path, AT_RANDOM, appearance)
        record = drawing.record_of(image)
        record.served = note.served
        record.had_label = path in answered or appearance.id in labelled_ids or appearance.id in to_label
        records.append(record)
        if not record.had_label:
            to_label[appearance.id] = image
    sampled.record(encoder.root, records)
    if not by_path:
        warnings.warn(
            "The server has kept no image at random, so none is for the test set. Raise --capture-share.",
            stacklevel=2,
        )
    return list(to_label.values())


def disputed(folder: str, answered: Collection[str], encoder: Encoder) -> Iterator[PickedImage]:
    """Yields the unlabelled images on which a candidate differed from the served model, the newest first."""
    for name in reversed(_named(folder, "disputed")):
        path = storage.join(folder, name.image)
        note = None if path in answered else _note(folder, name)
        appearance = appearance_of(path, encoder) if note else None
        if note and appearance:
            served = note.served
            other = note.candidate_label or "nothing"
            reason = f"Unsure, as version {served.version} said {served.label}, and a candidate {other}."
            pick = Pick(-1, served.label, note.answer.get("label"), reason, note.answer.get("anomaly_score"))
            yield PickedImage(path, pick, appearance)


def pinned(folder: str, owner: str, paths: Sequence[str]) -> set[str]:
    """Keeps servers from dropping the images, and returns those that none had dropped before."""
    try:
        layout.pin(folder, owner, paths)
    except OSError as error:
        warnings.warn(
            f"{printable(folder)} cannot be written ({error.strerror}), so a server may drop these images "
            "before they have labels.",
            stacklevel=2,
        )
    return {
        path for path, exists in zip(paths, storage.for_each(storage.exists, paths), strict=True) if exists
    }
