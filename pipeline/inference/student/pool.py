"""The unlabelled images that a student may learn from: those that are tied to no held-out image."""

import dataclasses
import os
import random

import numpy as np
import pyarrow as pa

from components.artifacts import ledger, miniatures
from components.artifacts.decisions import DecisionRule
from components.artifacts.ledger import APPEARANCE_COLUMNS, Ledger
from components.artifacts.miniatures import Miniatures
from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.artifacts.tags import TagRule
from components.artifacts.task import label_of_tags
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import appearance, file_kinds
from components.images.appearance import Appearance
from components.images.decoding import UnreadableImage
from components.ingest.accounting import with_new_pictures
from components.ingest.splits.grouping import GroupingInput, find_groups
from components.io import progress, storage, tables
from components.io.wording import counted, printable
from components.sources import listing
from pipeline.inference.inputs import files_under
from pipeline.inference.student.root_images import RootImages
from pipeline.inference.student.teacher import Teacher, TeacherAnswers

# They are held in memory, at about 25 kB each.
MOST_IMAGES = 20_000
_LEAST_STORED_SIZE = 256


@dataclasses.dataclass(frozen=True)
class PoolFiles:
    """One element for each picture that the root does not know."""

    folder: str
    paths: list[str]
    images: list[Appearance]
    known: int
    unreadable: int


@dataclasses.dataclass(frozen=True)
class ClearPool:
    images: list[StoredImage]
    answers: TeacherAnswers
    # Numbered as the root's own groups are, and beyond.
    groups: np.ndarray
    # Of all that are tied to no held-out image, with the unfamiliar ones.
    untied_ids: np.ndarray


def _listed(folder: str) -> list[str]:
    if not storage.is_folder(folder):
        raise InvalidError(f"--pool: {printable(folder)} is no folder. Name a folder of unlabelled images.")
    paths = sorted(path for path in files_under([folder]) if file_kinds.has_image_name(path))
    if len(paths) > MOST_IMAGES:
        progress.warn(f"The student learns from a random {MOST_IMAGES:,} of the pool's {len(paths):,} files.")
        paths = sorted(random.Random(0).sample(paths, MOST_IMAGES))
    return paths


def read_pool_files(folder: str, accepted: Ledger, card: ModelCard) -> PoolFiles:
    """Returns the pool's pictures as ingest would store them. Raises InvalidError if none can be read."""
    short_side = max(card.architecture.needed_short_side, _LEAST_STORED_SIZE)
    entry = accepted.entry

    def decode(path: str) -> Appearance | None:
        try:
            if storage.total_size(path) > file_kinds.MAX_FILE_BYTES:
                return None
            content = storage.read_bytes(path)
            return appearance.of_file(content, short_side, entry.bits or card.bits, entry.value_range)
        except (OSError, MemoryError, UnreadableImage):
            return None

    paths = _listed(folder)
    decoded = [
        (path, image) for path, image in zip(paths, storage.for_each(decode, paths), strict=True) if image
    ]
    if not decoded:
        raise InvalidError(f"--pool: {printable(folder)} holds no readable image. Name another folder.")
    known_ids = set(accepted.pictures["id"].to_pylist())
    new = {image.id: (path, image) for path, image in decoded if image.id not in known_ids}
    return PoolFiles(
        folder=folder,
        paths=[path for path, _ in new.values()],
        images=[image for _, image in new.values()],
        known=len(decoded) - len(new),
        unreadable=len(paths) - len(decoded),
    )


def _stated_groups(files: PoolFiles, data: DataSettings) -> np.ndarray:
    """Returns each picture's group under `data.group_pattern`, or 0."""
    listed = pa.table({"path": list(map(os.fsencode, files.paths)), "group": [""] * len(files.paths)})
    return listing.groups(listed, files.folder, data)


def require_known_subjects(files: PoolFiles, accepted: Ledger, data: DataSettings) -> None:
    """Raises InvalidError if the pool might show a test image's patient or part, and nothing would tell."""
    is_tested = tables.equals(accepted.pictures, "split", ledger.TEST)
    if not files.paths or not tables.column(accepted.pictures, "group")[is_tested].any():
        return
    unnamed = np.flatnonzero(_stated_groups(files, data) == 0)
    if not len(unnamed):
        return
    problem = "nothing says which of them the pool's images show"
    if data.group_pattern:
        problem = (
            f"data.group_pattern finds none for {counted(len(unnamed), 'file')} of the pool, such as "
            f"{printable(files.paths[unnamed[0]])}. It reads the path below the pool's folder"
        )
    raise InvalidError(
        f"--pool: the test images belong to groups, such as patients or parts, and {problem}. "
        "To learn from a test image's group would make the student's score too good. "
        "If the pool shows no group that the labelled images have, add --unrelated-pool."
    )


def _guessed_labels(card: ModelCard, classes: list[str], probabilities: np.ndarray) -> list[str]:
    names = np.array(classes)
    if card.task.has_tags:
        return [label_of_tags(names[row]) for row in TagRule.of(card).tags(probabilities)]
    return names[DecisionRule.of(card).labels(probabilities)].tolist()


def _groups(files: PoolFiles, guesses: list[str], accepted: Ledger, data: DataSettings) -> np.ndarray:
    """Returns the group of each of the ledger's pictures and then of the pool's, as ingest finds them."""
    known = accepted.pictures
    columns = {name: [getattr(image, name) for image in files.images] for name in ("id", *APPEARANCE_COLUMNS)}
    pictures = with_new_pictures(known, pa.table(columns))
    is_in_use = np.append(tables.column(known, "live"), np.ones(len(guesses), bool))
    classes, labels = tables.codes(pa.chunked_array([[*known["label"].to_pylist(), *guesses]]))
    source = GroupingInput(
        classes=np.where(is_in_use, classes, -1),
        file_pictures=np.arange(len(known), len(pictures)),
        file_groups=_stated_groups(files, data),
        find_related=data.group_related,
        tag_sets=labels if accepted.entry.task.has_tags else (),
    )
    known_and_new = accepted.miniatures + Miniatures((miniatures.table_of(files.images),))
    return find_groups(pictures, known_and_new, source)[1].groups


def clear_pool(
    files: PoolFiles, images: RootImages, teacher: Teacher, data: DataSettings
) -> ClearPool | None:
    """Returns the pictures that are familiar to the teacher and tied to no held-out image, if any are."""
    left_out = {"known already": files.known, "unreadable": files.unreadable}
    pool = None
    if files.images:
        answers = teacher.of_files((image.stored for image in files.images), len(files.images))
        guesses = _guessed_labels(teacher.card, images.classes, answers.probabilities)
        splits = tables.column(images.accepted.pictures, "split")
        known_groups, groups = np.split(_groups(files, guesses, images.accepted, data), [len(splits)])
        is_held_out = np.isin(splits, (ledger.VALIDATION, ledger.TEST, ledger.RETIRED))
        is_tied = np.isin(groups, known_groups[is_held_out])
        is_clear = ~is_tied & ~answers.unfamiliar
        left_out["related to held-out images"] = int(is_tied.sum())
        left_out["unfamiliar"] = int((answers.unfamiliar & ~is_tied).sum())
        clear = [files.images[row] for row in np.flatnonzero(is_clear)]
        stored = [StoredImage(image.id, "", image.stored) for image in clear]
        untied_ids = np.array([image.id for image in files.images])[~is_tied]
        pool = ClearPool(stored, answers.where(is_clear), groups[is_clear], untied_ids) if clear else None
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    used = counted(len(pool.images) if pool else 0, "image")
    report = progress.note if pool else progress.warn
    report(f"The pool adds {used}{f'; left out: {reasons}' if reasons else ''}.")
    return pool
