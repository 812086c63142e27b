"""Lists the images of a new sitting, in the order of the page."""

import collections
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from components.artifacts import sampled
from components.artifacts.catalog import CatalogEntry
from components.artifacts.decisions import unit_length
from components.artifacts.task import Task
from components.errors import InvalidError
from components.io.root import Root
from components.io.text import readable
from components.io.wording import listed
from components.settings import Settings
from components.sources import page_labels
from components.validate import verdict
from pipeline.check.summary import findings_on, read_data
from pipeline.engines.local.lock import exclusive_use
from pipeline.labelling import picking, review
from pipeline.labelling.doubts import Doubt, stopped_batch
from pipeline.labelling.handover import anomaly_labels
from pipeline.labelling.page.pictures import NEAREST
from pipeline.labelling.page.sitting import ListedImage, ListKind, NearImage, PageRequest, Sitting
from pipeline.labelling.project_images import ProjectImages
from pipeline.terminal import run_with_bar

_RECORD = re.compile(r"#\d+\Z")


def _stored_id(entry: CatalogEntry) -> int | None:
    return None if entry.is_file else entry.id


def _by_guess(images: Sequence[ListedImage]) -> list[ListedImage]:
    """Returns those with one guess together, the largest group first."""
    sizes = collections.Counter(image.guess for image in images)
    return sorted(images, key=lambda image: (image.guess is None, -sizes[image.guess], image.guess or ""))


def _by_likeness(images: list[ListedImage], embeddings: Mapping[str, np.ndarray]) -> list[ListedImage]:
    """Returns them so that neighbours look alike, which is all the grouping there is without a guess."""
    if len(images) < 3:
        return images
    vectors = np.stack([embeddings[image.path] for image in images]).astype(np.float32)
    vectors = unit_length(vectors - vectors.mean(axis=0))
    distances = squareform((1 - vectors @ vectors.T).clip(0), checks=False)
    return [images[row] for row in hierarchy.leaves_list(hierarchy.linkage(distances, "average"))]


def _nearest(chosen: picking.Picking) -> Iterator[tuple[str, list[NearImage]]]:
    """Yields the picks' paths, each with the labelled images that are most like it."""
    if not (chosen.labelled and chosen.images):
        return
    known = unit_length(chosen.labelled.embeddings)
    ids = chosen.labelled.examples.ids
    for path, embedding in chosen.embeddings.items():
        rows = np.argsort(-(known @ embedding.astype(np.float32)))[:NEAREST]
        entries = (chosen.images.entries[image_id] for image_id in ids[rows].tolist())
        yield path, [NearImage(path=it.path, label=it.label, stored_id=_stored_id(it)) for it in entries]


def _picked(chosen: picking.Picking) -> list[ListedImage]:
    """Returns the random ones first, so that they get their labels even if the person stops early."""
    nearest = dict(_nearest(chosen))
    picks = [
        ListedImage(
            path=path, kind="pick", guess=pick.guess, reason=pick.reason, nearest=nearest.get(path, [])
        )
        for path, pick, _ in chosen.picks
    ]
    has_no_guess = not any(image.guess for image in picks) and len(chosen.embeddings) == len(picks)
    drawn = [ListedImage(path=path, kind="random", reason=pick.reason) for path, pick, _ in chosen.drawn]
    return drawn + (_by_likeness(picks, chosen.embeddings) if has_no_guess else _by_guess(picks))


def _to_check(entry: CatalogEntry, kind: ListKind, doubt: Doubt | None) -> ListedImage:
    image = ListedImage(path=entry.path, stored_id=_stored_id(entry), kind=kind, filed_as=entry.label)
    image.guess = doubt.suggested if doubt else entry.label
    image.reason = (
        f"Its label is {doubt.score:.0%} likely to be wrong." if doubt else "It is new in this batch."
    )
    return image


def _new_images(images: ProjectImages) -> list[int]:
    accepted = images.ingested.accepted
    generation = accepted.entry.generation if accepted else 0
    return [entry.id for entry in images.entries.values() if entry.added > generation]


def _stopped(
    images: ProjectImages, batch: list[int], doubts: Mapping[int, Doubt], drawn: Collection[int]
) -> list[ListedImage]:
    """Returns the batch, with its contradicted labels first."""
    contradicted: list[ListedImage] = []
    others: list[ListedImage] = []
    for image_id in batch:
        doubt = doubts.get(image_id)
        image = _to_check(images.entries[image_id], "stopped", doubt)
        image.was_drawn = image_id in drawn
        (contradicted if doubt else others).append(image)
    return [*_by_guess(contradicted), *_by_guess(others)][: picking.MOST_PICKS]


def _checks(settings: Settings, request: PageRequest) -> tuple[ProjectImages, list[ListedImage], str | None]:
    """Returns the project's images, those whose labels are to be checked, and why a run would stop."""
    with exclusive_use(Root(settings.root)):
        images = ProjectImages(read_data(settings, run_with_bar))
        findings = findings_on(images.ingested)
        stop = verdict.reason_to_stop(findings)
        doubts_labels = verdict.doubts_labels(findings)
        batch = _new_images(images) if stop else []
        if doubts_labels:
            batch = list(stopped_batch(images))
        ranked = review.ranked(images, settings.train.seed) if request.review or doubts_labels else []
    # To look again only where the model objects would raise the score that these images give it.
    drawn = {image.id for image in sampled.images(images.encoder.root)}
    doubts = {it.image_id: it for it in ranked if it.is_contradicted and it.image_id not in drawn}
    batch = [image_id for image_id in batch if image_id in images.entries]
    to_check = _stopped(images, batch, doubts, drawn)
    if request.review:
        done = {*page_labels.answers(settings.root, images.task, page_labels.REVIEWS)}
        done.update(image.path for image in to_check)
        others = [_to_check(images.entries[image_id], "doubt", doubt) for image_id, doubt in doubts.items()]
        to_check += _by_guess([image for image in others if image.path not in done][: request.count])
    return images, to_check, stop


def _with_usable_names(images: Sequence[ListedImage]) -> list[ListedImage]:
    usable: list[ListedImage] = []
    others: list[ListedImage] = []
    for image in images:
        # The catalog spells a name that is not UTF-8 otherwise, and then does not call it a file.
        is_exact = image.stored_id is None or _RECORD.search(image.path)
        (usable if is_exact and page_labels.can_name(image.path) else others).append(image)
    if others:
        names = listed((readable(image.path) for image in others), 3)
        warnings.warn(f"Left out, as no table can hold their names: {names}. Rename them.", stacklevel=2)
    return usable


def _classes(settings: Settings, images: ProjectImages | None, task: Task) -> list[str]:
    """Returns the classes to offer. Before there are enough labels for a source, only the page knows them."""
    labels = page_labels.answers(settings.root, task).values()
    given = {name for label in labels for name in task.members(task.renamed(label, settings.data))}
    classes = images.classes if images else sorted(given)
    return anomaly_labels(classes, task) if task.finds_anomalies else classes


def _nothing_to_show(request: PageRequest, stop: str | None) -> InvalidError:
    if stop:
        return InvalidError(f"The data check stops, and not for an image that is new. {stop}")
    if request.pool is not None:
        return InvalidError(
            "Every image of the pool has a label, or repeats one that has. Name another folder."
        )
    if request.review:
        return InvalidError("No label looks wrong. To label new images, name their folder.")
    return InvalidError(
        "The data check stops no batch. Name a folder of unlabelled images, or check labels with --review."
    )


def new_sitting(settings: Settings, request: PageRequest, *, has_source: bool, was_stopped: bool) -> Sitting:
    """Returns the list for a request. `was_stopped` says that the last run ended as `bad-data`."""
    images = None
    task = Task.of(settings.data)
    to_show: list[ListedImage] = []
    stop = None
    pin = None
    if request.pool is not None:
        picking.require_usable(request.pool, request.count, request.random_share)
    if has_source and (request.pool is None or request.review or was_stopped):
        images, to_show, stop = _checks(settings, request)
        task = images.task
    if request.pool is not None:
        chosen = picking.choose(
            settings, request.pool, request.count, request.random_share, has_source=has_source
        )
        images = chosen.images
        task = chosen.task
        pin = chosen.pin
        to_show += _picked(chosen)
    to_show = _with_usable_names(to_show)
    if not to_show:
        raise _nothing_to_show(request, stop)
    classes = _classes(settings, images, task)
    return Sitting(request=request, task=task, classes=classes, images=to_show, stop=stop, pin=pin)
