"""The rule that a label which `data.labels` gave stays, until a label file changes it or its owner agrees."""

import posixpath
from collections.abc import Iterator, Mapping

import numpy as np

from components.artifacts import changes, label_rows, ledger
from components.artifacts.ledger import Ledger
from components.artifacts.plan import RunPlan
from components.io import storage, tables
from components.io.wording import counted, listed
from components.sources import page_labels
from components.validate import undone_keys
from components.validate.findings import DataFinding, loses_a_tag, turns_to_tags

RULE = "labels-vanished"
_NO_FILE = -1


def _deciding_files(label_files: Mapping[str, str], rows: int) -> np.ndarray:
    """Returns for each picture the place of the file whose label holds, or `_NO_FILE`."""
    deciding = np.full(rows, _NO_FILE)
    for place, packed in enumerate(label_files.values()):
        deciding[label_rows.unpack_flags(packed, rows)] = place
    return deciding


def _has_new_word(accepted: Ledger, proposed: Ledger) -> np.ndarray:
    """Flags the pictures whose label comes from the same file as before, or from one that is new to them.

    Any other label is an old one that a correction had covered.
    """
    rows = len(proposed.pictures)
    old_files = list(accepted.entry.label_files)
    decided_before = _deciding_files(accepted.entry.label_files, rows)
    decides_now = _deciding_files(proposed.entry.label_files, rows)
    has_new_word = decides_now != _NO_FILE
    for place, location in enumerate(proposed.entry.label_files):
        if location in old_files:
            was_named = label_rows.unpack_flags(accepted.entry.label_files[location], rows)
            was_overruled = was_named & (decided_before != old_files.index(location))
            has_new_word[was_overruled & (decides_now == place)] = False
    return has_new_word


def _is_lost(plan: RunPlan, accepted: Ledger, proposed: Ledger) -> np.ndarray:
    comparison = changes.compare(accepted, proposed, plan.settings.data)
    is_retired = tables.equals(proposed.pictures, "split", ledger.RETIRED)
    is_gone = (comparison.before >= 0) & (comparison.after < 0) & ~is_retired
    is_relabelled = comparison.is_relabelled
    if turns_to_tags(accepted, proposed):
        is_relabelled = loses_a_tag(comparison.names, comparison.before, comparison.after)
    return is_gone | (is_relabelled & ~_has_new_word(accepted, proposed))


def _moved_files(accepted: Ledger | None, proposed: Ledger) -> dict[str, str]:
    """Returns the new place of each label file that is gone, if a new one has its name."""
    before = accepted.entry.label_files if accepted else {}
    now = proposed.entry.label_files
    arrived = {posixpath.basename(location): location for location in now if location not in before}
    moved = {}
    for location in before:
        name = posixpath.basename(location)
        if location not in now and name in arrived and not storage.exists(location):
            moved[location] = arrived[name]
    return moved


def _after_a_move(old: str, new: str) -> str:
    """Returns how to mend the paths of a label file that has moved from `old` to `new`."""
    old_parts = old.split("/")
    new_parts = new.split("/")
    while min(len(old_parts), len(new_parts)) > 1 and old_parts[-1] == new_parts[-1]:
        old_parts.pop()
        new_parts.pop()
    return (
        f"{old} has moved to {new}, and its paths no longer lead to their images. If the images moved with "
        f"it, replace {'/'.join(old_parts)}/ with {'/'.join(new_parts)}/ at the start of the paths in each "
        "label file. Other paths start from the file's own folder. Accepting would drop these labels."
    )


def _what_happened(location: str, plan: RunPlan) -> str:
    named = tuple(storage.join(given, "") for given in plan.settings.data.labels)
    if not (storage.join(location, "").startswith(named) or page_labels.is_table(location)):
        return "data.labels no longer names it"
    if not storage.exists(location):
        return "the file is gone"
    return "their rows or their images are gone, or the images have moved"


def _from_known_files(plan: RunPlan, accepted: Ledger, proposed: Ledger) -> Iterator[DataFinding]:
    deciding = _deciding_files(accepted.entry.label_files, len(proposed.pictures))
    is_lost = _is_lost(plan, accepted, proposed) & (deciding != _NO_FILE)
    counts = np.bincount(deciding[is_lost], minlength=len(accepted.entry.label_files))
    lost = {
        location: count for location, count in zip(accepted.entry.label_files, counts, strict=True) if count
    }
    moved = {old: new for old, new in _moved_files(accepted, proposed).items() if old in lost}
    if moved:
        total = int(sum(lost[location] for location in moved))
        advice = _after_a_move(*min(moved.items()))
        yield DataFinding(
            RULE, f"{counted(total, 'label')} of the last accepted data would be lost. {advice}"
        )
    losses = [
        f"{count:,} from {location} ({_what_happened(location, plan)})"
        for location, count in lost.items()
        if location not in moved
    ]
    if losses:
        yield DataFinding(
            RULE,
            f"Labels of the last accepted data would be lost: {listed(losses, 3)}. Restore them, and name "
            f"them under data.labels. {undone_keys.LASTING_WAY}",
        )


def _from_unrecorded_files(plan: RunPlan, accepted: Ledger, proposed: Ledger) -> Iterator[DataFinding]:
    """Yields a finding for any lost label, since it is not known which ones `data.labels` gave."""
    lost = int(_is_lost(plan, accepted, proposed).sum())
    if not lost:
        return
    keys = accepted.entry.data_keys
    origin = f"was read with data.labels {listed(keys['labels'])}" if keys else "may have used data.labels"
    yield DataFinding(
        RULE,
        f"The last accepted data {origin}, and {counted(lost, 'image')} of it would be lost or "
        "change label. If label files gave those labels, restore them, and name them under data.labels. "
        f"{undone_keys.LASTING_WAY}",
    )


def _without_effect(accepted: Ledger | None, proposed: Ledger) -> Iterator[DataFinding]:
    known = {*(accepted.entry.label_files if accepted else ()), *_moved_files(accepted, proposed).values()}
    idle = [
        location
        for location, packed in proposed.entry.label_files.items()
        if location not in known and not label_rows.unpack_flags(packed, len(proposed.pictures)).any()
    ]
    if idle:
        yield DataFinding(
            "labels-not-found",
            f"No labelled row of {listed(idle, 3)} names an image that can be used. Its paths start from its "
            "own folder, and full paths must be mended after the images have moved. "
            "`everlens check --list` gives each row's reason.",
        )


def findings(plan: RunPlan, accepted: Ledger | None, proposed: Ledger) -> Iterator[DataFinding]:
    yield from _without_effect(accepted, proposed)
    if accepted is None:
        return
    if accepted.entry.label_files:
        yield from _from_known_files(plan, accepted, proposed)
    elif accepted.entry.unsettled.may_have_used_label_files:
        yield from _from_unrecorded_files(plan, accepted, proposed)
