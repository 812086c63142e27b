"""Accounts for every listed file, and proposes the next ledger. It reads and writes nothing."""

import collections
import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components import records
from components.errors import InvalidError
from components.ingest import copies, ledger, sides, store, tables
from components.ingest.index import LOOKS
from components.ingest.ledger import Ledger
from components.ingest.settings import DataSettings
from components.ingest.sources.entry import DUPLICATE, IGNORED, REJECTED, USED, shown
from components.ingest.splits import ENOUGH_IMAGES

CHANGED_MEANWHILE = "it changed or vanished while it was being read; the next run will look again"
NO_TRAINING_IMAGES = "its class has no training images"
CONFLICT = "the same picture is filed under"


@dataclasses.dataclass(frozen=True)
class Account:
    # The listing with its final `status`, `reason` and `split`, and `picture`: a ledger row, or -1.
    files: pa.Table
    proposed: Ledger
    # Test pictures that a link to training put out of the test set in this run.
    retired: int
    # Pictures that stay on their side although the source now names the other one.
    overruled: int


def _mark(files: pa.Table, chosen: np.ndarray, status: str, reasons: str | list[str]) -> pa.Table:
    return tables.with_columns(
        files,
        status=tables.replaced(files["status"], chosen, status),
        reason=tables.replaced(files["reason"], chosen, reasons),
    )


def _with_pictures(files: pa.Table, facts: pa.Table, known: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Rejects the files that are no images. Gives them with `picture`, and the ledger with the new ones."""
    is_open = tables.equals(files, "status", "")
    fact = tables.positions(files["digest"], facts["digest"])
    is_broken = is_open & ~np.append(tables.equals(facts, "error", ""), True)[fact]
    files = _mark(files, is_open & (fact < 0), REJECTED, CHANGED_MEANWHILE)
    files = _mark(files, is_broken, REJECTED, facts["error"].take(fact[is_broken]).to_pylist())

    is_image = is_open & (fact >= 0) & ~is_broken
    ids = tables.column(facts, "id")[fact[is_image]]
    distinct, first = np.unique(ids, return_index=True)
    is_unseen = ~tables.contains(pa.array(distinct), known["id"])
    unseen = facts.select(["id", *LOOKS]).take(fact[is_image][first[is_unseen]])
    blanks = {"side": sides.NONE, "group": 0, "added": 0, "live": False, "given": "", "label": ""}
    unseen = tables.with_columns(
        unseen, family=unseen["id"], **{name: pa.repeat(value, len(unseen)) for name, value in blanks.items()}
    )
    pictures = pa.concat_tables(
        [known, unseen.select(ledger.SCHEMA.names).cast(ledger.SCHEMA)]
    ).combine_chunks()
    picture = np.full(len(files), -1)
    picture[is_image] = tables.positions(pa.array(ids), pictures["id"])
    return tables.with_columns(files, picture=picture), pictures


def _reject_conflicts(files: pa.Table, picture_count: int) -> pa.Table:
    picture, (label, _) = tables.column(files, "picture"), tables.codes(files["label"])
    rows = np.flatnonzero(picture >= 0)
    some_label = np.zeros(picture_count, label.dtype)
    some_label[picture[rows]] = label[rows]
    in_conflict = np.isin(picture, picture[rows][some_label[picture[rows]] != label[rows]])
    members = list(tables.rows(files.filter(in_conflict), "picture", "label", "path", "record"))
    examples: dict[int, dict[str, str]] = collections.defaultdict(dict)
    for number, name, path, record in members:
        examples[number].setdefault(name, shown(path, record))
    reasons = [
        next(f"{CONFLICT} {other!r}: {path}" for other, path in examples[number].items() if other != name)
        for number, name, *_ in members
    ]
    return _mark(files, in_conflict, REJECTED, reasons)


def _natural(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"([0-9]+)", name)]


def _class_ids(known: dict[str, int], names: list[str]) -> dict[str, int]:
    new = sorted(set(names) - set(known), key=_natural)
    return known | {name: number for number, name in enumerate(new, max(known.values(), default=0) + 1)}


def _clusters(pictures: pa.Table, picture: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Copies and groups both link, also through pictures that have been deleted since."""
    everyone, remembered = np.arange(len(pictures)), tables.column(pictures, "group")
    members = [everyone, everyone[remembered != 0], picture[groups != 0]]
    # Ids and groups are both non-negative, so the sign tells them apart.
    sets = [tables.column(pictures, "family"), -remembered[remembered != 0], -groups[groups != 0]]
    return sides.clusters(len(pictures), np.concatenate(members), np.concatenate(sets))


def _settle(files: pa.Table, chosen: np.ndarray, side: np.ndarray, is_live: np.ndarray) -> pa.Table:
    """Gives the open rows their status and split. `chosen` is each picture's file."""
    picture, is_open = tables.column(files, "picture"), tables.equals(files, "status", "")
    is_retired, in_use = is_open & (side[picture] == sides.RETIRED), is_open & is_live[picture]
    is_duplicate = in_use & (chosen[picture] != np.arange(len(files)))
    originals = tables.rows(
        files.select(["path", "record"]).take(chosen[picture[is_duplicate]]), "path", "record"
    )
    files = _mark(files, in_use, USED, "")
    files = _mark(files, is_duplicate, DUPLICATE, [f"the same picture as {shown(*at)}" for at in originals])
    files = _mark(files, is_open & ~in_use, IGNORED, NO_TRAINING_IMAGES)
    files = _mark(files, is_retired, IGNORED, "retired from the test set: a copy or its group is in training")
    return tables.with_columns(files, split=pa.array(sides.SIDES).take(np.where(in_use, side[picture], 0)))


def account(files: pa.Table, facts: pa.Table, accepted: Ledger | None, data: DataSettings) -> Account:
    """`files` is the labelled listing, with its groups as numbers."""
    generation = accepted.entry.generation + 1 if accepted else 1
    files, pictures = _with_pictures(
        files, facts, accepted.pictures if accepted else ledger.SCHEMA.empty_table()
    )
    files = _reject_conflicts(files, len(pictures))
    if not len(pictures):
        path, record, reason = next(
            iter(
                tables.rows(
                    files.filter(tables.equals(files, "status", REJECTED)), "path", "record", "reason"
                )
            )
        )
        raise InvalidError(
            f"No image in {data.source} can be read. The first is {shown(path, record)}: {reason}."
        )
    rows = np.flatnonzero(tables.equals(files, "status", ""))
    picture, groups = tables.column(files, "picture")[rows], tables.column(files, "group")[rows]
    called = tables.positions(files["split"], pa.array(sides.SIDES))[rows]
    label, names = tables.codes(files["label"])
    declared, classes = np.zeros((len(pictures), len(sides.SIDES)), bool), np.full(len(pictures), -1)
    declared[picture, called], classes[picture] = True, label[rows]

    old = tables.column(pictures, "side")
    is_new = (classes >= 0) & (old == sides.NONE)
    pictures = tables.with_columns(pictures, family=copies.families(pictures, is_new))
    clusters = _clusters(pictures, picture, groups)
    side = sides.assign(sides.Pictures(tables.column(pictures, "id"), old, classes, clusters, declared), data)
    is_live = (classes >= 0) & (side != sides.RETIRED) & np.isin(classes, classes[side == sides.TRAIN])

    # Of a picture's files the first is used, or the first that lies in the folder of its side.
    order = np.lexsort((rows, (called == sides.TEST) != (side[picture] == sides.TEST), picture))
    present, first = np.unique(picture[order], return_index=True)
    chosen = np.zeros(len(pictures), np.int64)
    chosen[present] = rows[order[first]]
    group = tables.column(pictures, "group").copy()
    group[picture[groups != 0]] = groups[groups != 0]
    pictures = tables.with_columns(
        pictures,
        side=side,
        group=group,
        added=np.where(is_new, generation, tables.column(pictures, "added")),
        live=is_live,
        **{
            name: pc.if_else(classes >= 0, files[name].take(chosen), pictures[name])
            for name in ("given", "label")
        },
    )
    files = _settle(files, chosen, side, is_live)
    statuses = tables.counts(files["status"])
    entry = ledger.Entry(
        ledger=accepted.entry.ledger if accepted else store.new_name(),
        generation=generation,
        name=store.new_name(),
        class_ids=_class_ids(
            accepted.entry.class_ids if accepted else {},
            [names[code] for code in np.unique(classes[is_live])],
        ),
        files=len(files) - statuses.get(IGNORED, 0),
        rejected=statuses.get(REJECTED, 0),
    )
    is_called_test, is_test = declared[:, sides.TEST], side == sides.TEST
    retired = ~is_test & np.where(is_new, is_called_test, old == sides.TEST)
    is_moved = (
        is_test & ~is_called_test & declared[:, sides.TRAIN] & np.isin(classes, classes[is_called_test])
    )
    overruled = is_live & ~is_new & ((is_called_test & ~is_test) | is_moved)
    return Account(files, Ledger(entry, pictures), int(retired.sum()), int(overruled.sum()))


def split_counts(pictures: pa.Table) -> dict[str, dict[str, int]]:
    """The pictures in use, by split and class."""
    is_live, side = tables.column(pictures, "live"), tables.column(pictures, "side")
    return {
        split: tables.counts(pictures["label"].filter(is_live & (side == sides.SIDES.index(split))))
        for split in records.SPLITS
    }


def why_untrainable(counts: dict[str, dict[str, int]]) -> str | None:
    if empty := [split for split in records.SPLITS if not counts[split]]:
        return (
            f"No image is left for {' or '.join(empty)}. A class needs {ENOUGH_IMAGES} or more images "
            "that are not copies of each other or of one group. Add images, and see `everlens check`."
        )
    return None
