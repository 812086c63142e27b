"""Surveys a source whose files have changed, reading only the new ones."""

import functools
import hashlib
import os
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from components.artifacts import ledger, ledger_entry, records
from components.artifacts.catalog import SLICE_PREFIX
from components.artifacts.dataset import IGNORED, REJECTED
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.task import MULTI, NO_TAGS, Task
from components.config.data import DataSettings
from components.errors import InvalidError
from components.images import file_kinds
from components.io import storage, tables
from components.io.root import Root
from components.io.text import readable
from components.io.wording import counted, listed
from components.sources import (
    containers,
    file_names,
    labels,
    listing,
    lone_class,
    sample,
    sound_class,
    sound_names,
    tag_cells,
    task_choice,
)
from components.sources.detect import Source
from components.sources.reading import Reading
from components.sources.surveyed import Survey, reader_key

_HINTS_BY_KIND = {
    "manifest": "Each row needs a label, and a path from the manifest's folder or from data.images.",
    "parquet": "Each row needs a label and an image's bytes.",
    "tfds": "Prepare it with file_format='tfrecord'.",
}
# So few images show too little of what may go wrong with a part.
_FEW_DEFECTS = 50


def _fingerprint(table: pa.Table, groups: np.ndarray, task: Task) -> str:
    slices = sorted(listing.slice_columns(table))
    parts = [tables.column(table, "digest"), tables.keys(table["label"]), tables.keys(table["split"]), groups]
    parts += [tables.keys(table[name]) for name in slices]
    rows = np.stack(parts, axis=1)[~tables.equals(table, "status", IGNORED)]
    digest = hashlib.sha256(rows[np.lexsort(rows.T)].astype("<i8").tobytes())
    digest.update("".join(slices).encode())
    # The same labels under another task make another model.
    if task.name != "single":
        digest.update(f"{task.name}{task.normal}".encode())
    return digest.hexdigest()[:32]


def _pattern_hints(source: Source, data: DataSettings) -> list[str]:
    if source.kind != "folders" or data.label_pattern:
        return []
    images = [file.path for file in source.files if file_kinds.has_image_name(file.path)]
    pattern = file_names.proposed_pattern(images)
    if pattern is None:
        return []
    return [f"If the names of the files give the labels, set data.label_pattern to '{pattern}'."]


def _why_empty(source: Source, table: pa.Table, data: DataSettings) -> str:
    sentences = [f"data.source: {data.source} holds no labelled images."]
    if data.label_pattern:
        sentences.append("Mend data.label_pattern.")
    elif source.kind in _HINTS_BY_KIND:
        sentences.append(_HINTS_BY_KIND[source.kind])
    else:
        sentences.append("Put the images in one folder for each class, or name a manifest.")
        sentences += _pattern_hints(source, data)
        sentences.append("To label them now, use `everlens label FOLDER`.")
        if data.task == "auto":
            sentences.append("If they all show sound parts, set data.task to anomaly.")
        elif data.task == "anomaly":
            sentences.append("Sound images go in a folder called `good`.")
    rejected = table.filter(tables.equals(table, "status", REJECTED))
    for path, row, reason in tables.rows(rejected.slice(0, 1), "path", "row", "reason"):
        where = readable(storage.locate(source.folder, os.fsdecode(path)))
        if row:
            where = f"row {row}, {where}"
        sentences.append(f"The first of {len(rejected):,} rejected is {where}: {reason}.")
    return " ".join([*sentences, *source.reading.warnings])


def _way_to_anomalies(name: str, data: DataSettings, doubt: str) -> str:
    if doubt and not sound_names.is_sound(name):
        return f"To find defects, set data.task to anomaly. {sound_class.ways_past(doubt, name)}"
    keys = f"data.normal to {name!r}"
    if data.task == "single":
        keys = f"data.task to anomaly and {keys}"
    return f"If it is the class of sound parts, set {keys}, and whatever is unlike them will be flagged."


def _why_one_class(source: Source, name: str, data: DataSettings, doubt: str) -> str:
    problem = (
        f"data.source: {data.source} holds a single class, {name!r}, and a classifier needs two or more. "
        "Add a class, or name the folder just above the class folders."
    )
    hints = [*_pattern_hints(source, data), *source.reading.warnings, _way_to_anomalies(name, data, doubt)]
    return " ".join([problem, *hints])


def _refuse_one_label(
    source: Source, label_counts: dict[str, int], data: DataSettings, root: Root, doubt: Callable[[], str]
) -> None:
    # With accepted data to compare with, the data check can say which class went missing.
    if len(label_counts) > 1 or ledger.exists(root):
        return
    [label] = label_counts
    if data.task != "multi":
        raise InvalidError(_why_one_class(source, label, data, doubt()))
    problem = (
        f"data.source: every image in {data.source} has the label {label!r}, so there is nothing to learn. "
        f"Add images with other tags, or with none: a folder or a cell called {NO_TAGS} says so."
    )
    raise InvalidError(" ".join([problem, *source.reading.warnings]))


def _notice_one_trained_class(
    source: Source, usable: pa.Table, data: DataSettings, doubt: Callable[[], str]
) -> None:
    """Raises HasSoundOnly if only a sound class has training images, and InvalidError for another one."""
    trained = _trained_classes(usable)
    if len(trained) != 1:
        return
    [name] = trained
    if sound_names.is_sound(name):
        raise task_choice.HasSoundOnly(f"only {name!r} has training images")
    if len(tables.counts(usable["label"])) > 1:
        problem = (
            f"data.source: in {data.source} only {name!r} has training images, and a classifier needs two "
            f"such classes. {_way_to_anomalies(name, data, doubt())}"
        )
        raise InvalidError(" ".join([problem, *source.reading.warnings]))


def _notice_few_defects(label_counts: dict[str, int], reading: Reading) -> None:
    """Points to anomalies if a new root is about to become a classifier of sound parts and a few others."""
    sound = list(filter(sound_names.is_sound, label_counts))
    others = [count for name, count in label_counts.items() if name not in sound]
    if len(sound) == 1 and others and max(others) < _FEW_DEFECTS:
        reading.warnings.append(
            f"The classes beside {sound[0]!r} have only {counted(sum(others), 'image')}, and a classifier "
            "finds only the kinds of defect that it has seen. To flag unseen kinds too, set data.task to "
            "anomaly."
        )


def _trained_classes(usable: pa.Table) -> list[str]:
    is_trained = tables.equals(usable, "split", "") | tables.equals(usable, "split", records.TRAIN)
    return list(tables.counts(usable["label"].filter(is_trained)))


def _task(
    source: Source,
    table: pa.Table,
    usable: pa.Table,
    data: DataSettings,
    root: Root,
    accepted: LedgerEntry | None,
) -> Task:
    """Returns the task, with its sound class. Raises InvalidError if the labels leave nothing to learn."""
    label_counts = tables.counts(usable["label"])
    # It may list folders, so it is worked out only for a lone class.
    doubt = functools.partial(lone_class.doubt, source, table, data)
    if data.task == "auto":
        _notice_one_trained_class(source, usable, data, doubt)
        if not data.is_for_another_source:
            _notice_few_defects(label_counts, source.reading)
    if data.task != "anomaly":
        _refuse_one_label(source, label_counts, data, root, doubt)
    # Another source is only scored, so it may be all sound or all defects.
    elif not data.is_for_another_source:
        normal = sound_class.choose(label_counts, _trained_classes(usable), data, accepted, doubt)
        return Task(name="anomaly", normal=normal)
    return Task.of(data)


def _anomalies_in_words(normal: str, label_counts: dict[str, int]) -> str:
    start = f"The task is anomaly: {normal!r} is the sound class"
    kinds = sorted(label_counts.keys() - {normal})
    if not kinds:
        return f"{start}, and no defect has a label yet."
    return f"{start}, beside {counted(len(kinds), 'kind')} of defect: {listed(kinds)}."


def _tags_in_words(reading: Reading, label_counts: dict[str, int]) -> str:
    several = sum(count for label, count in label_counts.items() if len(MULTI.members(label)) > 1)
    parted = f", parted by {tag_cells.SEPARATORS[reading.tag_separator]}" if reading.tag_separator else ""
    start = f"The labels are tags{parted}, so the task is multi"
    # What copies in several folders have together is known only once they are decoded.
    if not several:
        return f"{start}."
    return f"{start}: {several:,} of {sum(label_counts.values()):,} images have several."


def _in_words(reading: Reading, usable: pa.Table, slices: list[str], task: Task) -> str:
    clauses = [f"Read as {reading.words or 'rows of data.labels'}"]
    if reading.ignored_columns:
        clauses.append(f"ignoring {listed((f'`{name}`' for name in reading.ignored_columns), 8)}")
    sentences = [", ".join([*clauses, *reading.remarks]) + "."]
    if task.has_tags:
        sentences.append(_tags_in_words(reading, tables.counts(usable["label"])))
    if task.finds_anomalies:
        sentences.append(_anomalies_in_words(task.normal, tables.counts(usable["label"])))
    given = [split for split in records.SPLITS if split in tables.counts(usable["split"])]
    sentences.append(f"It gives the splits {', '.join(given)}." if given else "It gives no splits.")
    sentences += [f"{origin} gives groups." for origin in dict.fromkeys(reading.groups)]
    if slices:
        sentences.append(f"Scores are given by {listed(f'`{name}`' for name in slices)}.")
    return " ".join(sentences)


def _recall(accepted: LedgerEntry, data: DataSettings, reading: Reading) -> None:
    """Tells the readers what the root has accepted."""
    renamed = (old for old, new in data.rename.items() if new in accepted.class_ids)
    reading.accepted_classes = frozenset([*accepted.class_ids, *renamed])
    reading.accepted_normal = accepted.task.normal
    reading.had_loose_sound_images = accepted.has_loose_sound_images


def _known_rows(source: Source, data: DataSettings, previous: Survey | None) -> pa.Table:
    """Returns the last listing, unless what it says of the labels inside records may no longer hold."""
    if previous is None:
        return listing.SCHEMA.empty_table()
    # A record's own label is lost where `data.labels` had corrected it.
    is_stale = previous.has_labels or previous.reader != reader_key(data)
    # Until the root has accepted their names, tags are told apart by all the cells together.
    is_stale = is_stale or (data.task == "multi" and not source.reading.is_settled)
    # Labels that were not UTF-8 are decoded again.
    is_guessed = source.kind == "tfrecords" and previous.encodings
    if is_guessed or (is_stale and source.kind in containers.KINDS):
        return listing.SCHEMA.empty_table()
    return listing.read_cached(previous.table)


def rescan(
    source: Source, data: DataSettings, root: Root, previous: Survey | None, location: str
) -> tuple[Survey, pa.Table]:
    """Returns the survey that belongs at `location`, and its listing. It writes nothing.

    Under the task `auto` it may raise HasTags or HasSoundOnly, for `task_choice.read`.
    """
    _, accepted = ledger_entry.journal(root).head()
    if accepted:
        _recall(accepted, data, source.reading)
    as_given, first_rows = listing.build(source, data, _known_rows(source, data, previous))
    table = labels.labelled(as_given, data, source.reading)
    usable = table.filter(tables.equals(table, "status", ""))
    label_counts = tables.counts(usable["label"])
    if not label_counts:
        raise InvalidError(_why_empty(source, table, data))
    task = _task(source, table, usable, data, root, accepted)
    tested = usable["label"].filter(tables.equals(usable, "split", records.TEST))

    container = containers.Containers(source.kind, source.folder, data.role_keys)
    appearance = sample.appearance(container, usable)
    sample_size = sample.SIZE if ledger.exists(root) else sample.SIZE_FOR_DEPTH
    slices = [name.removeprefix(SLICE_PREFIX) for name in listing.slice_columns(table)]
    surveyed = Survey(
        fingerprint=_fingerprint(table, listing.groups(table, source.folder, data), task),
        images=len(usable),
        task=task,
        class_counts=task.class_counts(label_counts),
        typical_short_side=appearance.short_side,
        typical_aspect=appearance.aspect,
        greyscale=appearance.is_grey,
        listing=location,
        given_test_counts=task.class_counts(tables.counts(tested)),
        given_test_images=len(tested),
        kind=source.kind,
        folder=source.folder,
        reader=reader_key(data),
        reading=_in_words(source.reading, usable, slices, task),
        warnings=source.reading.warnings,
        first_rows=first_rows,
        slices=slices,
        bits=sample.needed_bits(container, usable, sample_size) if appearance.is_deep else None,
        has_loose_sound_images=source.reading.has_loose_sound_images,
        has_labels=bool(source.labels),
        label_files=source.reading.label_files,
        encodings=sorted(source.decoder.used),
    )
    return surveyed, as_given
