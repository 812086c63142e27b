"""Rules on how many images each class has, and on what became of those that were known."""

from collections.abc import Iterator, Mapping

import numpy as np

from components.artifacts import ledger, records
from components.artifacts.dataset import REJECTED
from components.io import tables
from components.io.wording import listed
from components.validate.findings import DataChange, DataFinding, some_paths

LABELS_CHANGED = "labels-changed"
IF_MEANT = "If that is meant, name it in data.retire or data.rename."
SIZEABLE_CLASS = 10
COLLAPSE_SHARE = 0.5
REJECT_RISE = 0.10
# The share of all images that would have to change class to restore the old mix.
MIX_SHIFT = 0.25
RELABELLED_SHARE = 0.25
MOSTLY_RELABELLED_SHARE = 0.6
# Fewer images than this are never a pattern.
FEWEST = 5


def losses(
    evidence: DataChange, removals: Mapping[str, int], noun: str, advice: str
) -> Iterator[DataFinding]:
    """Yields the classes or tags that have vanished or collapsed. `removals` leaves corrections out."""
    new_counts = evidence.class_counts(evidence.comparison.after)
    vanished = []
    tiny = []
    collapsed = []
    for name, old in evidence.class_counts(evidence.comparison.before).items():
        new = new_counts.get(name, 0)
        if not new:
            # To relabel the few images of a mistyped class is a correction.
            if old >= SIZEABLE_CLASS or removals.get(name, 0) >= ledger.ENOUGH_IMAGES:
                vanished.append(f"{name!r} ({old:,} images)")
            else:
                tiny.append(repr(name))
        elif old >= SIZEABLE_CLASS and new < old * COLLAPSE_SHARE:
            collapsed.append(f"{name!r} from {old:,} images to {new:,}")
    if vanished:
        yield DataFinding("class-vanished", f"A {noun} has vanished: {listed(vanished)}. {advice}")
    if tiny:
        yield DataFinding("tiny-class-vanished", f"A tiny {noun} has vanished: {listed(tiny)}.", stops=False)
    if collapsed:
        yield DataFinding("class-collapsed", f"A {noun} has collapsed: {listed(collapsed)}.")


def lost_classes(evidence: DataChange) -> Iterator[DataFinding]:
    comparison = evidence.comparison
    removals = evidence.class_counts(comparison.before[comparison.after < 0])
    return losses(evidence, removals, "class", IF_MEANT)


def reject_jump(evidence: DataChange) -> Iterator[DataFinding]:
    old = evidence.accepted.entry
    new = evidence.proposed.entry
    before = old.rejected / max(old.files, 1)
    after = new.rejected / max(new.files, 1)
    if after - before > REJECT_RISE and new.rejected - old.rejected >= FEWEST:
        rows = np.flatnonzero(tables.equals(evidence.catalog, "status", REJECTED))
        yield DataFinding(
            "rejects-jumped",
            f"The share of rejected files jumped from {before:.0%} to {after:.0%} "
            f"({new.rejected:,} files), {some_paths(evidence.catalog, rows)}.",
        )


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / sizes.sum()


def _is_sharp(old: np.ndarray, new: np.ndarray) -> bool:
    return bool(np.abs(_shares(new) - _shares(old)).sum() / 2 > MIX_SHIFT)


def mix_shift(evidence: DataChange, borne_out: np.ndarray) -> Iterator[DataFinding]:
    """Yields a finding if the mix has moved far. `borne_out` are the picks whose labels a model shares."""
    comparison = evidence.comparison
    old = comparison.sizes(comparison.before)
    new = comparison.sizes(comparison.after)
    # A class that is new or was still tiny may grow as it likes. One that has vanished has its own rule.
    shared = np.flatnonzero((old >= SIZEABLE_CLASS) & (new > 0))
    if not len(shared) or not _is_sharp(old[shared], new[shared]):
        return
    # Picks are meant to fill up the rare classes.
    is_borne_out = np.isin(tables.column(evidence.proposed.pictures, "id"), borne_out)
    unexplained = new - comparison.sizes(comparison.after[is_borne_out & (comparison.before < 0)])
    if unexplained[shared].any() and not _is_sharp(old[shared], unexplained[shared]):
        return
    before = _shares(old[shared])
    after = _shares(new[shared])
    names = (
        f"{comparison.names[shared[place]]!r} from {before[place]:.0%} to {after[place]:.0%}"
        for place in np.argsort(-np.abs(after - before))[:3]
    )
    yield DataFinding("class-mix-shifted", f"The class mix has shifted sharply: {listed(names)}.")


def with_predecessors(evidence: DataChange) -> tuple[np.ndarray, np.ndarray]:
    """Returns each picture's earlier class and generation, or those of the near-duplicate it replaced."""
    comparison = evidence.comparison
    pictures = evidence.proposed.pictures
    before = comparison.before.copy()
    added = tables.column(pictures, "added").copy()
    gone = np.flatnonzero((before >= 0) & (comparison.after < 0))
    place = tables.positions(pictures["family"], pictures["family"].take(gone))
    replaces = (before < 0) & (comparison.after >= 0) & (place >= 0)
    before[replaces] = before[gone[place[replaces]]]
    added[replaces] = added[gone[place[replaces]]]
    return before, added


def relabelling(evidence: DataChange) -> Iterator[DataFinding]:
    """Yields a finding if many known labels changed. That would fool the gate, as test labels change too."""
    comparison = evidence.comparison
    before, added = with_predecessors(evidence)
    is_known = (before >= 0) & (comparison.after >= 0)
    is_moved = is_known & (before != comparison.after)
    if not is_moved.any():
        return
    # Correcting the last batch is how its owner mends a mistake, so it counts for less.
    is_settled = is_known & (added < added[before >= 0].max())
    known = comparison.sizes(before[is_known])
    moved = comparison.sizes(before[is_moved])
    settled = comparison.sizes(before[is_settled])
    settled_moved = comparison.sizes(before[is_settled & is_moved])
    is_suspect = np.where(
        settled >= FEWEST,
        (settled_moved >= RELABELLED_SHARE * settled) | (moved >= MOSTLY_RELABELLED_SHARE * known),
        moved >= RELABELLED_SHARE * known,
    )
    names = []
    for label in np.flatnonzero(is_suspect & (moved >= FEWEST)):
        commonest = np.bincount(comparison.after[is_moved & (before == label)]).argmax()
        names.append(
            f"{moved[label]:,} of {known[label]:,} in {comparison.names[label]!r} "
            f"(now {comparison.names[commonest]!r})"
        )
    if names:
        yield DataFinding(
            LABELS_CHANGED, f"Many known images changed label: {listed(names)}. Were folders swapped?"
        )


def retirement(evidence: DataChange) -> Iterator[DataFinding]:
    """Yields a finding if most test images would be retired for good, as by a wrong `data.group_pattern`."""
    old = evidence.accepted.pictures
    was_test = tables.equals(old, "split", ledger.TEST) & tables.column(old, "live")
    is_retired = tables.equals(evidence.proposed.pictures, "split", ledger.RETIRED)[: len(old)]
    retired = (was_test & is_retired).sum()
    if retired >= SIZEABLE_CLASS and retired > was_test.sum() * COLLAPSE_SHARE:
        # With none left, the finding that nothing can be trained gives the way out.
        is_any_left = ledger.split_sizes(evidence.proposed.pictures)[records.TEST]
        advice = f" Few would be left to compare models on. {ledger.WAY_OUT}" if is_any_left else ""
        yield DataFinding(
            "test-set-retired",
            f"Related images or groups link {retired:,} of the {was_test.sum():,} test images to training, "
            f"which would retire them for good.{advice} "
            "If the groups that `everlens check` names are no subjects, set data.columns.group to null.",
        )
