"""Chooses the images of a pool to label: those that are most worth it, and some at random."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import take

from components.artifacts import ledger, miniatures, records, sampled, suggested
from components.artifacts.ledger import Ledger
from components.artifacts.miniatures import Miniatures
from components.artifacts.store import new_name
from components.artifacts.task import Task
from components.errors import InvalidError
from components.ingest.accounting import with_new_pictures
from components.ingest.splits import grouping
from components.io import storage, tables
from components.io.root import Root
from components.io.wording import counted, printable
from components.settings import Settings
from components.sources import listing, page_labels
from pipeline.check.summary import read_data
from pipeline.engines.local.lock import exclusive_use
from pipeline.inference.capture.folder import is_capture_folder
from pipeline.labelling import captured, drawing, selection
from pipeline.labelling.anomalies.inspector import inspector_for
from pipeline.labelling.anomalies.picks import defect_picks, known_defects
from pipeline.labelling.anomalies.pool import inspected_pool
from pipeline.labelling.drawing import PickedImage
from pipeline.labelling.encoder import Encoder
from pipeline.labelling.guesses import Labelled
from pipeline.labelling.pool import appearance_of, list_pool, read_pool
from pipeline.labelling.project_images import ProjectImages
from pipeline.terminal import run_with_bar

MOST_PICKS = 5000
_MOST_LABELLED = 5000
# So many of the picks, at most, are images on which a candidate differed from the served model.
_DISPUTED_SHARE = 0.25
_NO_SOUND_IMAGES = (
    "These are typical images, and not likely defects, since there are too few sound images to compare with. "
    "Label them, and ask again."
)


class _RankedPool(NamedTuple):
    paths: list[str]
    picks: Iterator[selection.Pick]
    unreadable: int
    size: int
    # A row for each path. Anomalies are picked without them.
    embeddings: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Picking:
    # The best first, and those that were drawn at random.
    picks: list[PickedImage]
    drawn: list[PickedImage]
    task: Task
    images: ProjectImages | None
    encoder: Encoder
    # What the guesses were made from, and by path the picks' own embeddings. Anomalies have neither.
    labelled: Labelled | None
    embeddings: dict[str, np.ndarray]
    # The name under which they are pinned, if the pool is a capture folder.
    pin: str | None


def _project_images(settings: Settings, root: Root) -> ProjectImages | None:
    source = settings.data.source
    if source.endswith(f"/{page_labels.FOLDER}") and not (
        page_labels.tables_in(source) or ledger.exists(root)
    ):
        return None
    try:
        return ProjectImages(read_data(settings, run_with_bar))
    except InvalidError as error:
        if ledger.exists(root):
            raise
        warnings.warn(f"No labels are used. {error}", stacklevel=2)
        return None


def _labelled(images: ProjectImages | None) -> Labelled | None:
    if images is None or len(images.classes) < images.fewest_classes:
        return None
    everything = images.examples(records.TRAIN, records.VALIDATION)
    examples = everything.where(everything.sample(_MOST_LABELLED))
    if images.task.has_tags:
        counts = everything.labels.sum(axis=0)
    else:
        counts = np.bincount(everything.labels, minlength=len(images.classes))
    return Labelled(images.classes, counts, examples, images.embeddings(examples))


def _detached(proposed: Ledger) -> Ledger:
    """Returns a ledger that outlasts the lock, after which a run may merge or remove its files."""
    ids = tables.column(proposed.pictures, "id")
    return Ledger(proposed.entry, proposed.pictures, unsaved=proposed.miniatures.detached(ids))


def _as_table(candidates: list[PickedImage]) -> pa.Table:
    columns = {}
    for name, kind in {"id": pa.int64(), **ledger.APPEARANCE_COLUMNS}.items():
        columns[name] = pa.array([getattr(candidate.appearance, name) for candidate in candidates], kind)
    return pa.table(columns)


def _groups(candidates: list[PickedImage], settings: Settings) -> np.ndarray:
    paths = pa.array([os.fsencode(candidate.path) for candidate in candidates], pa.binary())
    files = pa.table({"path": paths, "group": pa.array([""] * len(paths), pa.string())})
    return listing.groups(files, settings.data.source, settings.data)


def _is_first(families: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flags the first picture of each family, of those that count."""
    rows = np.flatnonzero(counts)
    is_first = np.zeros(len(families), bool)
    is_first[rows[np.unique(families[rows], return_index=True)[1]]] = True
    return is_first


def _usable(
    candidates: list[PickedImage], drawn: int, labelled: Ledger | None, settings: Settings, task: Task
) -> list[PickedImage]:
    """Returns those that repeat no labelled image or earlier one, and are related to no test image.

    A likely defect may be related to one. The first few, as many as were `drawn`, only count as test images.
    """
    known = labelled.pictures if labelled else ledger.SCHEMA.empty_table()
    fresh = _as_table(candidates)
    first = np.sort(np.unique(tables.column(fresh, "id"), return_index=True)[1])
    places = first[~tables.contains(fresh["id"].take(first), known["id"])]
    if not len(places):
        return []
    pictures = with_new_pictures(known, fresh.take(places))
    guesses = [candidates[place].pick.guess or "" for place in places]
    labels, classes = np.unique([*known["label"].to_pylist(), *guesses], return_inverse=True)
    is_new = np.arange(len(pictures)) >= len(known)
    evidence = grouping.GroupingInput(
        np.where(is_new | tables.column(pictures, "live"), classes, -1),
        np.flatnonzero(is_new),
        _groups(candidates, settings)[places],
        settings.data.group_related,
        labels.tolist() if task.has_tags else (),
        labels.tolist().index(task.normal) if task.finds_anomalies and task.normal in labels else None,
    )
    of_picks = Miniatures((miniatures.table_of([candidates[place].appearance for place in places]),))
    of_labelled = labelled.miniatures if labelled else Miniatures()
    pictures, grouped = grouping.find_groups(pictures, of_labelled + of_picks, evidence)
    families = tables.column(pictures, "family")
    is_first = _is_first(families, np.ones(len(pictures), bool))
    is_defect = task.finds_anomalies & ~np.isin(labels[classes], [task.normal, ""])
    # Under a fixed camera, a part with a small defect is a near-duplicate of a sound one.
    is_first |= _is_first(families, is_defect)
    is_drawn = np.append(np.zeros(len(known), bool), places < drawn)
    test_groups = grouped.groups[tables.equals(pictures, "split", ledger.TEST) | is_drawn]
    is_tested = np.isin(grouped.groups, test_groups)
    # Where every group had its split before any defect came, only a pick can bring one to the test split.
    is_usable = is_first & ~is_drawn & (is_defect | ~is_tested)
    return [candidates[place] for place in places[is_usable[is_new]]]


@dataclasses.dataclass(frozen=True)
class _Chooser:
    known: Ledger | None
    settings: Settings
    task: Task

    def first_usable(
        self, offered: Iterator[PickedImage], count: int, drawn: Sequence[PickedImage] = ()
    ) -> list[PickedImage]:
        """Returns that many. Each round tries twice as many, until there are enough."""
        candidates: list[PickedImage] = []
        chosen: list[PickedImage] = []
        while len(chosen) < count:
            more = take(max(len(candidates), count + count // 2 + 8), offered)
            if not more:
                break
            candidates += more
            chosen = _usable([*drawn, *candidates], len(drawn), self.known, self.settings, self.task)
        return chosen[:count]


def _decoded(pool: _RankedPool, encoder: Encoder) -> Iterator[PickedImage]:
    for pick in pool.picks:
        if appearance := appearance_of(pool.paths[pick.row], encoder):
            yield PickedImage(pool.paths[pick.row], pick, appearance)


def _warn_of_shortfalls(pool: _RankedPool, chosen: int, count: int) -> None:
    if pool.unreadable:
        warnings.warn(
            f"Passed over, as they cannot be read: {counted(pool.unreadable, 'file')}.", stacklevel=3
        )
    if chosen < count:
        warnings.warn(
            f"Only {chosen:,} of the {count:,} were found. The folder has no more unlabelled images, "
            "but for repeats and those that are kept for later random draws.",
            stacklevel=3,
        )


def require_usable(folder: str, count: int, random_share: float) -> None:
    if not 1 <= count <= MOST_PICKS:
        raise InvalidError(f"The count must be from 1 to {MOST_PICKS:,}. Label those, and ask again.")
    if not 0 <= random_share <= 1:
        raise InvalidError("The share of random images must be from 0 to 1, such as 0.2.")
    if not storage.is_folder(folder):
        raise InvalidError(f"There is no folder {printable(folder)}. Name one that holds unlabelled images.")


def _drawable(folder: str, pool: _RankedPool, left_out: Collection[str], encoder: Encoder) -> list[str]:
    """Returns the unlabelled images that make a fair sample."""
    if is_capture_folder(folder):
        return [path for path in captured.kept_at_random(folder) if path not in left_out]
    if pool.embeddings is None:
        # The ranked ones are only those that look most like defects.
        return list(list_pool(folder, left_out, encoder)[0].values())
    return pool.paths


def _draw(
    folder: str, paths: list[str], left_out: Collection[str], count: int, chooser: _Chooser, encoder: Encoder
) -> list[PickedImage]:
    """Returns images for the test set, and records them."""
    if not count:
        return []
    if is_capture_folder(folder):
        known = chooser.known.pictures.filter(chooser.known.pictures["live"]) if chooser.known else None
        labelled_ids = set(known["id"].to_pylist()) if known else set()
        return captured.draw(folder, left_out, labelled_ids, count, encoder)
    drawn = chooser.first_usable(drawing.in_random_order(paths, count, encoder), count)
    sampled.record(encoder.root, list(map(drawing.record_of, drawn)))
    return drawn


def _hard_ones(
    folder: str, pool: _RankedPool, left_out: Collection[str], count: int, encoder: Encoder
) -> Iterator[PickedImage]:
    disputed = itertools.islice(captured.disputed(folder, left_out, encoder), int(_DISPUTED_SHARE * count))
    # Whatever was once drawn stays for the test set, however hard it is.
    for_test = {image.id for image in sampled.images(encoder.root)}
    offered = itertools.chain(disputed, _decoded(pool, encoder))
    return (image for image in offered if image.appearance.id not in for_test)


def _embeddings_of(picks: list[PickedImage], pool: _RankedPool) -> dict[str, np.ndarray]:
    if pool.embeddings is None:
        return {}
    wanted = {image.path for image in picks}
    return {path: pool.embeddings[row] for row, path in enumerate(pool.paths) if path in wanted}


def choose(settings: Settings, folder: str, count: int, random_share: float, *, has_source: bool) -> Picking:
    """Returns the images to label, and records which of them are for training and which for the test set."""
    require_usable(folder, count, random_share)
    root = Root(settings.root)
    if not has_source and ledger.exists(root):
        raise InvalidError(
            "data.source: not set, so the labelled images are unknown. Name the project with -c FILE."
        )
    with exclusive_use(root):
        images = _project_images(settings, root) if has_source else None
        task = images.task if images else Task.of(settings.data)
        inspector = inspector_for(images) if images and task.finds_anomalies else None
        defects = known_defects(images, inspector) if images and inspector else None
        labelled = None if task.finds_anomalies else _labelled(images)
        known = _detached(images.ingested.account.proposed) if images else None
    encoder = images.encoder if images else Encoder(root)
    left_out = {*(images.paths if images else ()), *page_labels.answers(root.location, task)}
    # Outside the lock, since a large pool takes long and a scheduled run must not wait for it.
    if images and inspector:
        paths, inspections, unreadable, size = inspected_pool(
            folder, left_out, images, inspector, defects, count
        )
        pool = _RankedPool(
            paths, defect_picks(inspections, defects, inspector, task.normal), unreadable, size
        )
    else:
        if task.finds_anomalies:
            warnings.warn(_NO_SOUND_IMAGES, stacklevel=2)
        paths, embeddings, unreadable = read_pool(folder, left_out, encoder)
        ranked = selection.picks(embeddings, labelled, count)
        pool = _RankedPool(paths, ranked, unreadable, len(paths), embeddings)

    # Picks that no guess has chosen are typical ones, and are split as any image is.
    are_hard = bool(labelled or inspector)
    chooser = _Chooser(known, settings, task)
    wanted_at_random = int(round(count * random_share, 6)) if are_hard else 0
    drawable = _drawable(folder, pool, left_out, encoder) if wanted_at_random else []
    drawn = _draw(folder, drawable, left_out, wanted_at_random, chooser, encoder)
    reserved = drawing.reserved(drawable, random_share, wanted_at_random)
    hard_ones = _hard_ones(folder, pool, left_out, count - len(drawn), encoder)
    offered = (image for image in hard_ones if image.path not in reserved)
    picks = chooser.first_usable(offered, count - len(drawn), drawn)
    pin = None
    if is_capture_folder(folder):
        pin = new_name()
        kept = captured.pinned(folder, pin, [image.path for image in (*drawn, *picks)])
        drawn = [image for image in drawn if image.path in kept]
        picks = [image for image in picks if image.path in kept]
    _warn_of_shortfalls(pool, len(picks) + len(drawn), count)
    if picks and are_hard:
        seen = max(pool.size, captured.images_seen(folder))
        suggested.record(root, [image.appearance.id for image in picks], len(picks) / seen)
    return Picking(picks, drawn, task, images, encoder, labelled, _embeddings_of(picks, pool), pin)
