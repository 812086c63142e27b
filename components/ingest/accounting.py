"""Accounts for every listed file, and proposes the next ledger. It writes nothing."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components.artifacts import ledger, store
from components.artifacts.dataset import DUPLICATE, IGNORED, REJECTED, USED
from components.artifacts.ledger import APPEARANCE_COLUMNS, Ledger
from components.artifacts.ledger_entry import LedgerEntry
from components.artifacts.miniatures import Miniatures
from components.artifacts.task import Task
from components.config.data import DataSettings
from components.errors import InvalidError
from components.ingest import copies, scales
from components.ingest.splits import assignment
from components.ingest.splits.grouping import FindGroups, Grouping, GroupingInput, find_groups
from components.ingest.splits.membership import Membership
from components.ingest.store.index import EXTENT_COLUMNS
from components.io import tables
from components.sources.entry import display_path

CHANGED_MEANWHILE = "it changed or vanished while it was being read; the next run will look again"
NO_TRAINING_IMAGES = "its class has no training images"
RETIRED = "retired from the test set, or a copy of such an image: its group or a relative is in training"


@dataclasses.dataclass(frozen=True)
class Account:
    # The listing with its final `status`, `reason` and `split`, and `picture`: a ledger row, or -1.
    # It has each file's extent too.
    files: pa.Table
    proposed: Ledger
    # Test pictures that a link to training put out of the test set in this run.
    retired: int
    # Pictures that stay in their split although the source now names the other one.
    overruled: int
    grouping: Grouping


@dataclasses.dataclass(frozen=True)
class _Claims:
    """What the source says about the pictures, through the files that can be used."""

    # For each such file: its row in the listing, its picture's row in the ledger, its group or 0, and the
    # code of the split that the source gives it.
    rows: np.ndarray
    pictures: np.ndarray
    groups: np.ndarray
    splits: np.ndarray
    # For each picture: its label as a place in `labels`, or -1, and whether a file has each split code.
    classes: np.ndarray
    declared: np.ndarray
    labels: list[str]
    membership: Membership

    @classmethod
    def of(cls, files: pa.Table, picture_count: int, task: Task) -> "_Claims":
        rows = np.flatnonzero(tables.equals(files, "status", ""))
        pictures = tables.column(files, "picture")[rows]
        groups = tables.column(files, "group")[rows]
        splits = tables.positions(files["split"], pa.array(ledger.SPLIT_CODES))[rows]
        places, labels = tables.codes(files["label"])
        classes = np.full(picture_count, -1)
        classes[pictures] = places[rows]
        declared = np.zeros((picture_count, len(ledger.SPLIT_CODES)), bool)
        declared[pictures, splits] = True
        return cls(
            rows, pictures, groups, splits, classes, declared, labels, Membership.of(classes, labels, task)
        )

    @property
    def is_listed(self) -> np.ndarray:
        return self.classes >= 0


def _mark(files: pa.Table, chosen: np.ndarray, status: str, reasons: str | list[str]) -> pa.Table:
    return tables.with_columns(
        files,
        status=tables.replaced(files["status"], chosen, status),
        reason=tables.replaced(files["reason"], chosen, reasons),
    )


def _with_appearance_filled(known: pa.Table, facts: pa.Table) -> pa.Table:
    """Returns the table with the appearance that rows lack, as far as `facts` has their pictures."""
    lacking = np.flatnonzero(tables.column(known, "lacks_appearance"))
    if not len(lacking):
        return known
    fact_rows = tables.positions(known["id"].take(lacking), facts["id"])
    appearance = facts.select(list(APPEARANCE_COLUMNS)).take(fact_rows[fact_rows >= 0])
    none = pa.repeat(False, len(appearance))
    filled = tables.with_columns(appearance, lacks_appearance=none, searched=none)
    return ledger.with_rows_replaced(known, lacking[fact_rows >= 0], filled)


def with_new_pictures(known: pa.Table, unseen: pa.Table) -> pa.Table:
    """Returns a ledger's table with more rows. `unseen` has their ids and their appearance."""
    blanks = {
        "split": ledger.NONE,
        "group": 0,
        "added": 0,
        "live": False,
        "given": "",
        "label": "",
        "searched": False,
        "lacks_appearance": False,
    }
    columns = {name: pa.repeat(value, len(unseen)) for name, value in blanks.items()}
    unseen = tables.with_columns(unseen, family=unseen["id"], related=unseen["id"], **columns)
    return pa.concat_tables([known, unseen.select(ledger.SCHEMA.names).cast(ledger.SCHEMA)]).combine_chunks()


def _with_pictures(files: pa.Table, facts: pa.Table, known: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Returns the files with `picture`, and the ledger with the new pictures. Rejects what is no image."""
    is_open = tables.equals(files, "status", "")
    fact_rows = tables.positions(files["digest"], facts["digest"])
    # The appended value serves the row -1.
    has_error = np.append(~tables.equals(facts, "error", ""), False)[fact_rows]
    is_broken = is_open & has_error
    files = _mark(files, is_open & (fact_rows < 0), REJECTED, CHANGED_MEANWHILE)
    files = _mark(files, is_broken, REJECTED, facts["error"].take(fact_rows[is_broken]).to_pylist())

    is_image = is_open & (fact_rows >= 0) & ~is_broken
    image_facts = fact_rows[is_image]
    ids = tables.column(facts, "id")[image_facts]
    distinct, first = np.unique(ids, return_index=True)
    is_unseen = ~tables.contains(pa.array(distinct), known["id"])
    unseen = facts.select(["id", *APPEARANCE_COLUMNS]).take(image_facts[first[is_unseen]])
    pictures = with_new_pictures(_with_appearance_filled(known, facts), unseen)

    columns = {"picture": np.full(len(files), -1)}
    columns["picture"][is_image] = tables.positions(pa.array(ids), pictures["id"])
    for name in EXTENT_COLUMNS:
        columns[name] = np.where(is_image, np.append(tables.column(facts, name), 0)[fact_rows], 0)
    return tables.with_columns(files, **columns), pictures


def _facts_of_unsaved(pictures: pa.Table, facts: pa.Table, accepted: Ledger | None) -> pa.Table:
    """Returns a row of `facts` for each picture whose miniatures the accepted ledger lacks."""
    ids = pictures["id"]
    if accepted:
        whole = accepted.pictures["id"].filter(pc.invert(accepted.pictures["lacks_appearance"]))
        ids = ids.filter(~tables.contains(ids, whole))
    is_image = tables.equals(facts, "error", "")
    rows = np.flatnonzero(is_image & tables.contains(facts["id"], ids))
    _, first = np.unique(tables.column(facts, "id")[rows], return_index=True)
    return facts.select(["id", "miniature_file"]).take(rows[first])


def _reject_conflicts(files: pa.Table, picture_count: int) -> pa.Table:
    """Rejects all files of a picture that has two labels."""
    in_conflict = copies.in_conflict(files, picture_count)
    return _mark(files, in_conflict, REJECTED, copies.conflict_reasons(files.filter(in_conflict)))


def _nothing_readable(files: pa.Table, data: DataSettings) -> InvalidError:
    rejected = files.filter(tables.equals(files, "status", REJECTED))
    path, record, reason = next(tables.rows(rejected, "path", "record", "reason"))
    return InvalidError(
        f"No image in {data.source} can be read. The first is {display_path(path, record)}: {reason}."
    )


def _grouping_input(claims: _Claims, task: Task, data: DataSettings) -> GroupingInput:
    has_sound = task.finds_anomalies and task.normal in claims.labels
    return GroupingInput(
        classes=claims.classes,
        file_pictures=claims.pictures,
        file_groups=claims.groups,
        find_related=data.group_related,
        tag_sets=claims.labels if task.has_tags else (),
        sound=claims.labels.index(task.normal) if has_sound else None,
    )


def _chosen_files(claims: _Claims, splits: np.ndarray) -> np.ndarray:
    """Returns each picture's row in the listing: its first file, or the first that is given for its split."""
    is_given_otherwise = (claims.splits == ledger.TEST) != (splits[claims.pictures] == ledger.TEST)
    order = np.lexsort((claims.rows, is_given_otherwise, claims.pictures))
    listed, first = np.unique(claims.pictures[order], return_index=True)
    chosen = np.zeros(len(splits), np.int64)
    chosen[listed] = claims.rows[order[first]]
    return chosen


def _with_todays_use(
    pictures: pa.Table, claims: _Claims, splits: np.ndarray, chosen_labels: pa.Table, generation: int
) -> pa.Table:
    """Returns the ledger's table with each picture's split, group and label, and whether it is in use."""
    is_live = claims.is_listed & (splits != ledger.RETIRED)
    # An image is of use for its other tags, and a defect to test on, though its class cannot be learnt.
    if claims.membership.task.name == "single":
        is_live &= np.isin(claims.classes, claims.classes[splits == ledger.TRAIN])
    is_new = claims.is_listed & tables.equals(pictures, "split", ledger.NONE)
    # A picture that comes back is as new to the served model as one that never was there.
    has_come_back = is_live & ~tables.column(pictures, "live")
    has_group = claims.groups != 0
    groups = tables.column(pictures, "group").copy()
    groups[claims.pictures[has_group]] = claims.groups[has_group]
    return tables.with_columns(
        pictures,
        split=splits,
        group=groups,
        added=np.where(is_new | has_come_back, generation, tables.column(pictures, "added")),
        live=is_live,
        given=pc.if_else(claims.is_listed, chosen_labels["given"], pictures["given"]),
        label=pc.if_else(claims.is_listed, chosen_labels["label"], pictures["label"]),
    )


def _with_statuses(files: pa.Table, chosen: np.ndarray, splits: np.ndarray, is_live: np.ndarray) -> pa.Table:
    """Returns the files with a status and a split for each open row. `chosen` is each picture's file."""
    pictures = tables.column(files, "picture")
    is_open = tables.equals(files, "status", "")
    is_retired = is_open & (splits[pictures] == ledger.RETIRED)
    in_use = is_open & is_live[pictures]
    is_duplicate = in_use & (chosen[pictures] != np.arange(len(files)))
    originals = files.select(["path", "record"]).take(chosen[pictures[is_duplicate]])
    duplicate_reasons = [
        f"the same picture as {display_path(path, record)}"
        for path, record in tables.rows(originals, "path", "record")
    ]
    files = _mark(files, in_use, USED, "")
    files = _mark(files, is_duplicate, DUPLICATE, duplicate_reasons)
    files = _mark(files, is_open & ~in_use, IGNORED, NO_TRAINING_IMAGES)
    files = _mark(files, is_retired, IGNORED, RETIRED)
    codes = np.where(in_use, splits[pictures], ledger.NONE)
    return tables.with_columns(files, split=pa.array(ledger.SPLIT_CODES).take(codes))


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Returns a key under which `2` sorts before `10`."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part) if part.isdigit() else 0, part) for part in parts]


def _class_ids(known: dict[str, int], names: list[str]) -> dict[str, int]:
    new = sorted(set(names) - set(known), key=_natural_order)
    first_id = max(known.values(), default=0) + 1
    return known | {name: number for number, name in enumerate(new, first_id)}


def _next_entry(
    accepted: Ledger | None, generation: int, files: pa.Table, task: Task, class_names: list[str]
) -> LedgerEntry:
    statuses = tables.counts(files["status"])
    return LedgerEntry(
        ledger=accepted.entry.ledger if accepted else store.new_name(),
        generation=generation,
        name=store.new_name(),
        task=task,
        class_ids=_class_ids(accepted.entry.class_ids if accepted else {}, class_names),
        files=len(files) - statuses.get(IGNORED, 0),
        rejected=statuses.get(REJECTED, 0),
    )


def _count_retired(claims: _Claims, old_splits: np.ndarray, splits: np.ndarray) -> int:
    """Returns how many pictures were in the test set, or are new and given for it, and are not in it."""
    is_new = claims.is_listed & (old_splits == ledger.NONE)
    was_for_test = np.where(is_new, claims.declared[:, ledger.TEST], old_splits == ledger.TEST)
    return int((was_for_test & (splits != ledger.TEST)).sum())


def _count_overruled(claims: _Claims, old_splits: np.ndarray, splits: np.ndarray, is_live: np.ndarray) -> int:
    """Returns how many known pictures the source has moved into or out of its test set."""
    is_given_for_test = claims.declared[:, ledger.TEST]
    is_test = splits == ledger.TEST
    moved_in = is_given_for_test & ~is_test
    # A class without a given test set had one taken from its training images.
    class_has_given_test = claims.membership.has_only(claims.membership.sizes(is_given_for_test) > 0)
    moved_out = is_test & ~is_given_for_test & claims.declared[:, ledger.TRAIN] & class_has_given_test
    return int((is_live & (old_splits != ledger.NONE) & (moved_in | moved_out)).sum())


def account(
    files: pa.Table,
    facts: pa.Table,
    miniatures_of: Callable[[pa.Table], Miniatures],
    accepted: Ledger | None,
    data: DataSettings,
    find_groups: FindGroups = find_groups,
    suggested: np.ndarray | tuple[()] = (),
    sampled: np.ndarray | tuple[()] = (),
    *,
    task: Task,
) -> Account:
    """Returns what becomes of each file and each picture.

    `files` is the labelled listing, with its groups as numbers. `suggested` are the ids of `suggest`'s picks,
    and `sampled` those that were drawn at random. `miniatures_of` gives those of some rows of `facts`.
    """
    generation = accepted.entry.generation + 1 if accepted else 1
    known = accepted.pictures if accepted else ledger.SCHEMA.empty_table()
    if tables.column(facts, "kind").any():
        listed = facts.filter(tables.contains(facts["digest"], files["digest"]))
        known = scales.carried_over(known, listed)
        suggested = scales.with_successors(np.asarray(suggested, np.int64), listed)
        sampled = scales.with_successors(np.asarray(sampled, np.int64), listed)
    files, pictures = _with_pictures(files, facts, known)
    if task.has_tags:
        files = copies.with_tags_united(files, len(pictures), data)
    files = _reject_conflicts(files, len(pictures))
    if not len(pictures):
        raise _nothing_readable(files, data)

    claims = _Claims.of(files, len(pictures), task)
    unsaved = _facts_of_unsaved(pictures, facts, accepted)
    new_miniatures = miniatures_of(unsaved)
    miniatures = (accepted.miniatures if accepted else Miniatures()) + new_miniatures
    pictures, grouping = find_groups(pictures, miniatures, _grouping_input(claims, task, data))
    ids = tables.column(pictures, "id")
    old_splits = tables.column(pictures, "split")
    families = tables.column(pictures, "family")
    to_split = assignment.Pictures(
        ids=ids,
        splits=old_splits,
        classes=claims.classes,
        membership=claims.membership,
        groups=grouping.groups,
        families=families,
        declared=claims.declared,
        is_suggested=np.isin(ids, suggested),
        is_sampled=np.isin(ids, sampled),
    )
    splits = assignment.assign_splits(to_split, data)

    chosen = _chosen_files(claims, splits)
    chosen_labels = files.select(["given", "label"]).take(chosen)
    pictures = _with_todays_use(pictures, claims, splits, chosen_labels, generation)
    is_live = tables.column(pictures, "live")
    files = _with_statuses(files, chosen, splits, is_live)
    class_names = claims.membership.names_among(is_live if task.finds_anomalies else splits == ledger.TRAIN)
    entry = _next_entry(accepted, generation, files, task, class_names)
    return Account(
        files=files,
        proposed=ledger.following(accepted, entry, pictures, new_miniatures, len(unsaved)),
        retired=_count_retired(claims, old_splits, splits),
        overruled=_count_overruled(claims, old_splits, splits, is_live),
        grouping=grouping,
    )
