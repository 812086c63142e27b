"""From labels as people type them to classes."""

import collections
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from components.artifacts import records
from components.artifacts.dataset import IGNORED, REJECTED
from components.artifacts.task import ANOMALOUS, MULTI, Task
from components.config.data import DataSettings
from components.errors import InvalidError
from components.io import tables
from components.io.wording import listed
from components.sources import cells, placeholders, sound_names, tag_listing, task_choice
from components.sources.cells import NO_LABEL as NO_LABEL
from components.sources.file_rows import respelled, with_status
from components.sources.reading import Reading

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]0+")
# How the reason for rejecting a cell with several labels starts.
_SEVERAL_LABELS = "it has several labels: "
_LIST_SEPARATORS = re.compile("[|;,+&/]| and ")
_MARKUP = re.compile(r"</?[a-z][^>]*>|&nbsp;|\x1b\[[0-9;]*m|\0")
# A sign, as in `-1` and `A-`, and whatever parts two digits, as in `1-2` and `1.5`, mean something.
_SEPARATORS = re.compile(r"(?<![0-9])[ _.*-]+(?=[^\W_])|[ _.*-]+(?=[^\W\d_])|[ _.*]+$")


def _whole(name: str) -> str:
    """Returns `1` for `1.0`, and any other name as it is."""
    match = _WHOLE_NUMBER.fullmatch(name)
    return match[1] if match else name


def bare_name(name: str) -> str:
    """Returns the name without what a hand or a program may add: separators, markup or wide letters."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    text = _MARKUP.sub("", folded)
    start = 1 if text.startswith(("-", ".")) else 0
    bare = text[:start] + _SEPARATORS.sub("", text[start:])
    return re.sub(r"^0+(?=[0-9])", "", bare) or folded


def is_about_the_cell(reason: str) -> bool:
    """Says whether a row was rejected for a label that names no one class."""
    return reason.startswith(_SEVERAL_LABELS) or reason.endswith(NO_LABEL)


def _clashes(names: Iterable[str], fold: Callable[[str], str]) -> list[list[str]]:
    alike = collections.defaultdict(list)
    for name in sorted(names):
        alike[fold(name)].append(name)
    return [spellings for spellings in alike.values() if len(spellings) > 1]


def _in_pairs(clashes: list[list[str]]) -> str:
    return listed((" and ".join(map(repr, spellings)) for spellings in clashes), 50)


def _as_yaml(renames: dict[str, str]) -> str:
    return json.dumps(renames, ensure_ascii=False)


def _only_members(typed: Iterable[str]) -> dict[str, str]:
    """Returns the class of each cell such as `["cat"]`."""
    lists = {cell: cells.members(cell) or [] for cell in typed}
    return {cell: members[0] for cell, members in lists.items() if len(members) == 1}


def _of_several_defects(typed: Iterable[str], known: set[str], data: DataSettings) -> list[str]:
    """Returns the cells that list defects and nothing else. Some kinds may occur only beside others."""
    several = []
    for cell in sorted(typed):
        names = cells.members(cell) or list(map(str.strip, _LIST_SEPARATORS.split(cell)))
        is_list = len(names) > 1 and (
            cells.has_several(cell, known) or any(name and name in known for name in names)
        )
        names += [data.rename.get(name, name) for name in names]
        if is_list and not any(name == data.normal or sound_names.is_sound(name) for name in names):
            several.append(cell)
    return several


def _with_single_labels(listing: pa.Table, data: DataSettings, reading: Reading) -> pa.Table:
    """Rejects the cells that hold no label or several. A label in `data.rename` is meant as it stands."""
    is_cell = (tables.column(listing, "row") > 0) & tables.equals(listing, "status", "")
    typed = set(tables.counts(listing["given"].filter(is_cell))) - {*data.rename, *data.retire}
    unwrapped = _only_members(typed)
    known = {unwrapped.get(name, name) for name in tables.counts(listing["given"])}
    if data.task == "anomaly" and (several := _of_several_defects(typed, known, data)):
        reading.warnings.append(
            f"Images with several defects count as {ANOMALOUS!r}: {listed(map(repr, several))}. "
            "To make one of these a kind, name it in data.rename."
        )
        unwrapped |= dict.fromkeys(several, ANOMALOUS)
        typed.difference_update(several)
    problems = {cell: _SEVERAL_LABELS + cell for cell in typed if cells.has_several(cell, known)}
    problems |= {cell: cell + NO_LABEL for cell in typed if cells.has_none(cell)}
    if problems:
        warning = (
            f"Rows with no label or with several were rejected: {listed(map(repr, sorted(problems)), 50)}. "
            "To make one of these a class, name it in data.rename."
        )
        are_sets = any(why.startswith((_SEVERAL_LABELS, "[]")) for why in problems.values())
        reading.warnings.append(f"{warning} {task_choice.WAY_TO_TAGS}" if are_sets else warning)
        is_bad = is_cell & tables.contains(listing["given"], pa.array(list(problems), pa.string()))
        reasons = [problems[cell] for cell in listing["given"].filter(is_bad).to_pylist()]
        listing = with_status(listing, is_bad, REJECTED, reasons)
    if unwrapped:
        listing = tables.with_columns(listing, given=respelled(listing["given"], unwrapped))
    return listing


def _to_first_spelling(clashes: list[list[str]]) -> dict[str, str]:
    return {name: spellings[0] for spellings in clashes for name in spellings}


def _with_one_spelling(listing: pa.Table, data: DataSettings, reading: Reading) -> pa.Table:
    """Merges two spellings only where they meet, so that a class which is always `1.0` keeps its name."""
    task = Task.of(data)
    numbers = _clashes(set(task.class_counts(tables.counts(listing["given"]))) - set(data.rename), _whole)
    groups = _clashes(tables.counts(listing["group"]), lambda name: _whole(name).casefold())
    if numbers:
        reading.warnings.append(f"Labels that spell one number are one class: {_in_pairs(numbers)}.")
        spelling = _to_first_spelling(numbers)
        if task.has_tags:
            listing = tag_listing.with_tags_respelled(listing, spelling)
        else:
            listing = tables.with_columns(listing, given=respelled(listing["given"], spelling))
    if groups:
        reading.warnings.append(f"Groups that differ only in spelling are one group: {_in_pairs(groups)}.")
        listing = tables.with_columns(listing, group=respelled(listing["group"], _to_first_spelling(groups)))
    return listing


def _without_placeholder(listing: pa.Table, task: Task, reading: Reading) -> pa.Table:
    """Leaves out a competition's test images, which all have one label, such as `unknown` or `-1`."""
    is_usable = tables.equals(listing, "status", "")
    is_test = tables.equals(listing, "split", records.TEST)
    tested = list(tables.counts(listing["label"].filter(is_usable & is_test)))
    learnt = list(tables.counts(listing["label"].filter(is_usable & ~is_test)))
    if len(tested) != 1:
        return listing
    # A kind of defect need have no training image.
    may_be_placeholder = sound_names.is_undecided(tested[0]) if task.finds_anomalies else len(learnt) > 1
    if not (learnt and may_be_placeholder):
        return listing
    classes = {name.casefold() for label in learnt for name in task.members(label)}
    if (classes - placeholders.IN_WORDS.keys()).intersection(map(str.casefold, task.members(tested[0]))):
        return listing
    why = "none has a tag that other images have" if task.has_tags else "no other image is"
    reading.warnings.append(f"The test images were left out, since all are called {tested[0]!r}, and {why}.")
    return with_status(listing, is_usable & is_test, IGNORED, "its label is a placeholder")


def _refuse_case_clashes(names: list[str]) -> None:
    clashes = _clashes(names, str.casefold)
    if not clashes:
        return
    merges = [f"{name!r}: {spellings[-1]!r}" for spellings in clashes for name in spellings[:-1]]
    raise InvalidError(
        f"The classes {_in_pairs(clashes)} differ only in letter case. To merge them, spell them "
        f"alike in the source, or set data.rename to {{{', '.join(merges)}}}."
    )


def _warn_of_combinations(names: list[str], reading: Reading) -> None:
    words_by_name = [name.split() for name in names]
    vocabulary = {word for words in words_by_name for word in words}
    if len(names) > len(vocabulary) and len(set(map(len, words_by_name))) > 1:
        reading.warnings.append(
            f"The classes are combinations of a few words, as in {max(names, key=len)!r}. "
            "If those are tags, set data.task to multi."
        )


def _refuse_near_twins(names: list[str], data: DataSettings) -> None:
    # A class that is renamed to itself is meant as it stands.
    clashes = _clashes((name for name in names if data.rename.get(name) != name), bare_name)
    if not clashes:
        return
    merged: dict[str, str] = {}
    for spellings in clashes:
        shortest = min(spellings, key=len)
        merged |= {name: shortest for name in spellings if name != shortest}
    kept = {name: name for name in merged}
    raise InvalidError(
        f"These classes may be the same: {_in_pairs(clashes)}. To merge them, spell them alike in the "
        f"source, or set data.rename to {_as_yaml(merged)}. "
        f"To keep them apart, set it to {_as_yaml(kept)}."
    )


def _with_labels(listing: pa.Table, data: DataSettings) -> pa.Table:
    """Adds `label`, and sets the images aside that `data.retire` leaves without one."""
    task = Task.of(data)
    labels = {given: task.renamed(given, data) for given in tables.counts(listing["given"])}
    listing = tables.with_columns(listing, label=respelled(listing["given"], labels))
    retired = tables.equals(listing, "label", "") & ~tables.equals(listing, "given", "")
    retired &= ~tables.equals(listing, "status", IGNORED)
    return with_status(listing, retired, IGNORED, "its class is in data.retire")


def _with_classes(listing: pa.Table, data: DataSettings, reading: Reading) -> pa.Table:
    listing = _with_single_labels(listing, data, reading)
    listing = _with_one_spelling(listing, data, reading)
    return _without_placeholder(_with_labels(listing, data), Task.of(data), reading)


def _with_tags(listing: pa.Table, data: DataSettings, reading: Reading) -> pa.Table:
    listing = _with_one_spelling(listing, data, reading)
    # A test set whose tags are withheld raises no question about its blanks.
    listing = _without_placeholder(_with_labels(listing, data), MULTI, reading)
    listing = tag_listing.with_placeholders_settled(listing, data, reading)
    return _with_labels(listing, data)


def labelled(listing: pa.Table, data: DataSettings, reading: Reading | None = None) -> pa.Table:
    """Adds `label`, sets retired classes aside, and makes a lone held-out split the test set.

    `data.task` must be the one that the listing was made under.
    """
    reading = reading or Reading()
    task = Task.of(data)
    listing = _with_tags(listing, data, reading) if task.has_tags else _with_classes(listing, data, reading)
    usable = listing.select(["given", "label", "split"]).filter(tables.equals(listing, "status", ""))
    names = list(task.class_counts(tables.counts(usable["label"])))
    _refuse_case_clashes(names)
    if task.has_tags:
        tag_listing.warn_of_lost_tags(usable, names, data, reading)
    elif not task.finds_anomalies:
        _warn_of_combinations(names, reading)
    _refuse_near_twins(names, data)
    if records.TEST in tables.counts(usable["split"]):
        return listing
    splits = pc.replace_substring(listing["split"], records.VALIDATION, records.TEST)
    return tables.with_columns(listing, split=splits)


def unknown_names(listing: pa.Table, data: DataSettings, former: Iterable[str]) -> Iterator[str]:
    """Yields the names in `rename` and `retire` that no image has and no class had. They may be mistyped."""
    task = Task.of(data)
    labels = {*tables.counts(listing["given"]), *tables.counts(listing["label"])}
    present = labels.union(former, *map(task.members, labels))
    if task.has_tags:
        present |= placeholders.IN_WORDS.keys()
    return (name for name in (*data.rename, *data.retire) if name not in present)
