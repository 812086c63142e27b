"""Settles which columns of one label file give the path, the label, the split and the group."""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from components.artifacts import records
from components.io.wording import listed
from components.sources.formats import headers, label_studio
from components.sources.formats.headers import Chosen
from components.sources.formats.table import LABEL, Table, Unreadable, as_cell, looks_like_path, plain
from components.sources.split_names import split_and_affix, split_named

_LABEL_ENDING = re.compile(r".+(label|class|category)")
_MOST_SPLIT_NAMES = 6
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "x"), True)
_FLAGS |= dict.fromkeys(("", "0", "0.0", "false", "no"), False)
# Roboflow's column for images that have no class.
UNLABELLED = "unlabeled"


class UnclearLabel(Unreadable):
    """The images are known, and the column with their labels is not."""


class UnclearSplit(Unreadable):
    """The images are known, and their splits cannot be read."""


@dataclasses.dataclass(frozen=True)
class Column:
    # Several for a label with one column a class, and none if the table lacks it.
    places: list[int]
    values: list[str]
    # Whether nothing but its values speaks for it.
    is_inferred: bool = False
    # Warnings for the user.
    notes: tuple[str, ...] = ()


def names_of(table: Table, places: Iterable[int], limit: int = 8) -> str:
    return listed((f"`{table.header[place]}`" for place in places), limit)


def _all_names(table: Table, limit: int = 8) -> str:
    return names_of(table, range(len(table.header)), limit)


def describe(table: Table, used: dict[str, Column]) -> str:
    """Returns the table's kind, and the columns that have roles, in words."""
    if table.has_class_sets and used["label"].places == [table.header.index(LABEL)]:
        # The format has named these columns, and the user has not.
        return table.kind
    parts = []
    for role, column in used.items():
        if column.places:
            noun = "columns" if len(column.places) > 1 else "column"
            parts.append(f"the {role} from {noun} {names_of(table, column.places, 3)}")
    return f"{table.kind}, with {', '.join(parts)}"


def roles_by_place(used: dict[str, Column]) -> dict[int, str]:
    """Returns each column's role. One that keys give two roles keeps the first."""
    return {place: role for role, column in reversed(used.items()) for place in column.places}


def called(table: Table, names: Iterable[str]) -> list[int]:
    """Returns the places of the columns with these plain names, in the order of the names."""
    header = list(map(plain, table.header))
    places = []
    for name in filter(None, names):
        if header.count(name) > 1:
            raise Unreadable(f"two columns are both called {name}. Remove or rename one.")
        if name in header:
            places.append(header.index(name))
    return places


def _usual(table: Table, role: str) -> list[int]:
    return called(table, headers.USUAL[role].split())


def _named_by_user(table: Table, role: str, chosen: Chosen) -> list[int]:
    name = chosen[role]
    if name is None:
        return []
    if name in table.header:
        return [table.header.index(name)]
    if places := called(table, [plain(name)]):
        return places
    raise Unreadable(f"data.columns.{role} is {name!r}, and its columns are {_all_names(table, 20)}.")


def first_of(table: Table, places: list[int], *, is_inferred: bool = False) -> Column:
    if not places:
        return Column([], [""] * len(table.rows))
    return Column(places[:1], table.column(places[0]), is_inferred)


def _holds_paths(table: Table, place: int) -> bool:
    opening = [cells for _, cells in table.rows[:100]]
    return 2 * sum(looks_like_path(cells[place]) for cells in opening if place < len(cells)) > len(opening)


def names_images(table: Table) -> bool:
    """Says whether a header or the cells point to a column of images."""
    has_paths = any(_holds_paths(table, place) for place in range(len(table.header)))
    return has_paths or "path" in headers.roles_in(table.header, {})


def path(table: Table, chosen: Chosen) -> Column:
    if chosen.get("path"):
        return first_of(table, _named_by_user(table, "path", chosen))
    if places := _usual(table, "path"):
        return first_of(table, places)
    places = [place for place in range(len(table.header)) if _holds_paths(table, place)]
    if len(places) > 1:
        raise Unreadable(f"{names_of(table, places)} all name images. Choose one with data.columns.path.")
    places = places or called(table, [*headers.IDS, "1"])
    if not places:
        raise Unreadable(
            f"none of its columns is called `path`: {_all_names(table)}. "
            "Name the right one in data.columns.path."
        )
    return first_of(table, places)


def group(table: Table, chosen: Chosen) -> Column:
    if "group" in chosen:
        return first_of(table, _named_by_user(table, "group", chosen))
    return first_of(table, _usual(table, "group"))


def _flagged_splits(table: Table, place: int, *, is_named: bool) -> list[str] | None:
    """Returns the splits of a column of flags under a header such as `is_test`, and otherwise None."""
    header = table.header[place]
    flagged = split_named(re.sub(r"(?i)^is", "", header))
    cells = [cell.lower() for cell in table.column(place)] if flagged else []
    if not any(cells) or not set(cells) <= _FLAGS.keys():
        return None
    if is_named or plain(header).startswith("is"):
        other = records.TEST if flagged == records.TRAIN else records.TRAIN
        return [flagged if _FLAGS[cell] else other for cell in cells]
    # `train` is also a class, beside `bus` and `car`.
    if flagged == records.TEST:
        raise UnclearSplit(f"`{header}` may mark the test images. Set data.columns.split to it, or to null.")
    return None


def _refuse_unknown_split(table: Table, place: int) -> None:
    for (number, _), cell in zip(table.rows, table.column(place), strict=True):
        if not headers.is_split(cell.lower()):
            raise UnclearSplit(
                f"row {number} has the split {cell.lower()!r}. Use train, validation, test or nothing, "
                f"or set data.columns.split to null to ignore {names_of(table, [place])}."
            )


def _named_splits(table: Table, place: int, *, is_named: bool) -> list[str] | None:
    """Returns the splits of a column of splits' names, and otherwise None."""
    cells = table.column(place)
    values = set(cells)
    if all(headers.is_split(value.lower()) for value in values):
        splits = [split_named(cell.lower()) for cell in cells]
        # `valid` alone may as well be the opposite of `invalid`.
        is_clear = "UNASSIGNED" in values or records.TRAIN in splits or records.TEST in splits
        is_vertexs = place == 0 and not table.has_header and any(cells)
        return splits if is_named or is_clear or is_vertexs else None
    spoken_of = {split_and_affix(value)[0] for value in values} if len(values) <= _MOST_SPLIT_NAMES else set()
    if is_named or spoken_of >= {records.TRAIN, records.TEST}:
        _refuse_unknown_split(table, place)
    return None


def _split_places(table: Table, chosen: Chosen, taken: set[int]) -> tuple[list[int], bool]:
    """Returns the columns that may give the splits, and whether their names say so."""
    if "split" in chosen:
        return _named_by_user(table, "split", chosen), True
    if named := [place for place in _usual(table, "split") if place not in taken]:
        return named[:1], True
    labels = {*_usual(table, "label"), *called(table, [plain(chosen.get("label") or "")])}
    return sorted(set(range(len(table.header))) - taken - labels), False


def _one_hot_splits(table: Table, places: list[int]) -> Column | None:
    """Returns the splits of flags under headers such as `train` and `test`, if each row has one of them."""
    marked = _one_hot(table, [place for place in places if split_named(table.header[place])])
    if marked is None or not set(marked.values) <= set(table.header) - {""}:
        return None
    splits = list(map(split_named, marked.values))
    return Column(marked.places, splits) if {records.TRAIN, records.TEST} <= set(splits) else None


def split(table: Table, chosen: Chosen, taken: set[int]) -> Column:
    places, is_named = _split_places(table, chosen, taken)
    if marked := _one_hot_splits(table, places):
        return marked
    readings = {}
    for place in places:
        splits = _flagged_splits(table, place, is_named=is_named)
        if splits is None:
            splits = _named_splits(table, place, is_named=is_named)
        if splits is not None:
            readings[place] = splits
    if len(set(map(tuple, readings.values()))) > 1:
        raise UnclearSplit(
            f"{names_of(table, readings)} give different splits. Choose one with data.columns.split."
        )
    if not readings:
        return first_of(table, [])
    first = min(readings)
    return Column([first], readings[first])


def _one_hot(table: Table, places: list[int], *, is_expected: bool = False) -> Column | None:
    """Returns the label that columns of 0 and 1 give, if most rows have one class in them."""
    flags = {}
    for place in places:
        cells = [cell.lower() for cell in table.column(place)]
        if set(cells) <= _FLAGS.keys():
            flags[place] = [_FLAGS[cell] for cell in cells]
    names = [table.header[place] for place in flags]
    classes_by_row = []
    for row in zip(*flags.values(), strict=True):
        classes_by_row.append([name for name, is_marked in zip(names, row, strict=True) if is_marked])
    is_mostly_single = 2 * sum(len(classes) == 1 for classes in classes_by_row) > len(classes_by_row)
    if len(flags) < 2 or not (is_expected or is_mostly_single):
        return None
    labels = [as_cell([name for name in classes if plain(name) != UNLABELLED]) for classes in classes_by_row]
    return Column(list(flags), labels)


def _agree(table: Table, first: int, second: int) -> bool:
    """Says whether two columns sort the rows alike, as a class's name and its number do."""
    pairs = set(zip(table.column(first), table.column(second), strict=True))
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _several_labels(table: Table, places: list[int]) -> UnclearLabel:
    names = names_of(table, places)
    return UnclearLabel(f"{names} could each be the label. Choose one with data.columns.label.")


def one_of(table: Table, places: list[int], *, is_inferred: bool = False) -> Column:
    filled = [place for place in places if any(table.column(place))] or places
    if not all(_agree(table, filled[0], other) for other in filled[1:]):
        raise _several_labels(table, filled)
    return first_of(table, filled, is_inferred=is_inferred)


def free_places(table: Table, taken: set[int]) -> list[int]:
    """Returns the places of the columns that have no role yet, and are no tool's bookkeeping."""
    names = {place: plain(name) for place, name in enumerate(table.header) if place not in taken}
    return [place for place, name in names.items() if name and name not in label_studio.BOOKKEEPING]


def _repeating(table: Table, places: list[int], most_values: int) -> list[int]:
    return [place for place in places if 1 < len(set(table.column(place))) <= max(2, most_values)]


def like_classes(table: Table, places: list[int]) -> list[int]:
    return _repeating(table, places, len(table.rows) // 2)


def possible_labels(table: Table, taken: set[int]) -> list[str]:
    """Returns the names of the columns whose values repeat as classes do."""
    return [table.header[place] for place in like_classes(table, free_places(table, taken))]


def by_values(table: Table, free: list[int]) -> Column:
    """Returns the label of a table in which no header names it."""
    likely = like_classes(table, free)
    if one_hot := _one_hot(table, free):
        if rivals := [place for place in likely if place not in one_hot.places]:
            raise UnclearLabel(
                f"the label may be {names_of(table, rivals)}, or marked in "
                f"{names_of(table, one_hot.places)}. "
                "Name it in data.columns.label, or remove the other columns."
            )
        return one_hot
    flags = [place for place in likely if set(map(str.lower, table.column(place))) <= _FLAGS.keys()]
    if len(flags) > 2 and flags == likely:
        raise UnclearLabel(
            f"{names_of(table, flags)} give most images several labels. To learn one of these columns, "
            "name it in data.columns.label."
        )
    if not likely:
        raise UnclearLabel(
            f"none of its columns is called `label`: {_all_names(table)}. "
            "Name the right one in data.columns.label."
        )
    return one_of(table, _repeating(table, free, len(table.rows) - 1), is_inferred=True)


def named_as_labels(table: Table, places: list[int]) -> list[int]:
    named = [place for place in _usual(table, "label") if place in places]
    return named or [place for place in places if _LABEL_ENDING.fullmatch(plain(table.header[place]))]


def _label(table: Table, taken: set[int], *, expects_one_hot: bool = False) -> Column:
    if table.marked_labels:
        return one_of(table, called(table, map(plain, table.marked_labels)))
    if expects_one_hot:
        others = [place for place in range(len(table.header)) if place not in taken]
        if one_hot := _one_hot(table, others, is_expected=True):
            return one_hot
    free = free_places(table, taken)
    if named := named_as_labels(table, free):
        return one_of(table, named)
    return one_of(table, free) if free and not table.has_header else by_values(table, free)


def _imported_fields(table: Table, places: list[int], annotation: int) -> set[int]:
    """Returns those of the columns that a task without an annotation fills, as it does no control."""
    is_open = [not cell for cell in table.column(annotation)]
    return {place for place in places if any(itertools.compress(table.column(place), is_open))}


def _refuse_rival_controls(table: Table, column: Column, free: list[int]) -> None:
    """Raises UnclearLabel if another column has the same classes, or any values where this one has none.

    Either may be an imported, older label.
    """
    classes = set(column.values) - {""}
    others = [place for place in free if place not in column.places]
    for place in others:
        cells = table.column(place)
        is_rival = not classes.isdisjoint(cells) if classes else any(cells)
        if is_rival and cells != column.values:
            raise _several_labels(table, [*column.places, place])


def _control(table: Table, taken: set[int]) -> Column:
    """Returns the control's column in Label Studio's CSV or JSON-MIN, which has it only once it was used."""
    if places := called(table, [label_studio.CHOICE]):
        return first_of(table, places)
    if label_studio.is_own(table.header):
        taken = taken | set(called(table, label_studio.OWN_FIELDS))
    [annotation] = called(table, ["annotationid"])
    free = free_places(table, taken)
    if not (free and any(table.column(annotation))):
        return first_of(table, [])
    imported = _imported_fields(table, free, annotation)
    controls = [place for place in free if place not in imported]
    if not controls:
        raise UnclearLabel(
            f"tasks without an annotation have values in {names_of(table, free)}, "
            "so those may be imported fields. If one has the labels, name it in data.columns.label."
        )
    column = _label(table, taken | imported)
    _refuse_rival_controls(table, column, controls)
    return column


def label(table: Table, chosen: Chosen, taken: set[int], *, expects_one_hot: bool = False) -> Column:
    is_label_studios = label_studio.is_flat_export(table.header)
    if chosen.get("label"):
        column = first_of(table, _named_by_user(table, "label", chosen))
    elif is_label_studios:
        column = _control(table, taken)
    else:
        column = _label(table, taken, expects_one_hot=expects_one_hot)
    if not is_label_studios:
        return column
    return dataclasses.replace(column, values=[label_studio.unpacked(cell) for cell in column.values])
