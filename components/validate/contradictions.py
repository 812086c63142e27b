"""Asks the served model about the new images. Wrong labels would fool the gate, being in the test set too.

A model errs on drifted images as well, but then it is unsure. On misfiled ones it is as sure as ever.
"""

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from components.artifacts import acceptance, records
from components.artifacts.dataset import USED
from components.artifacts.evaluation import Picture
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import RunPlan
from components.artifacts.records import ImageReader
from components.images.decoding import thumbnail
from components.io import tables
from components.io.wording import listed
from components.registry.versions import VersionRecord
from components.sampling import ranks
from components.validate.findings import Finding, some_paths

CONTRADICTED = "new-labels-contradicted"
# An answer is sure if it is surer than this share of the model's right answers on known images.
_UNSURE_SHARE = 0.2
# Of the answers that contradict a label, at least this share must be sure ones.
_MOSTLY_SURE = 0.5
# The contradicted share of a class's new images that makes a pattern.
_SYSTEMATIC = 0.15
# Fewer than this share of a folder are never one, however rare the class that they belong to.
_STRAYS = 0.02
_FEWEST = 4
_FALSE_ALARMS = 0.01
# How many images' worth of evidence the other classes lend to a class with few known images.
_BORROWED = 40
# About how many new images are tried. As many known ones are, and no fewer than the second figure.
_MOST_IMAGES, _LEAST_KNOWN = 1000, 500
_LEAST_A_CLASS = 12
_PICTURES = 14


@dataclasses.dataclass(frozen=True)
class Answers:
    """The served model's answers. Labels and predictions are places among its classes."""

    labels: np.ndarray
    predicted: np.ndarray
    # The log of the highest probability over the second highest.
    lead: np.ndarray


def contradicted(known: Answers, new: Answers, arrivals: np.ndarray | None = None) -> np.ndarray:
    """Flags the new images in a pattern of sure contradictions. `arrivals` are all the new labels."""
    from scipy.stats import betabinom  # Slow to import, and most checks have no new labels to test.

    classes = 1 + max(each.max() for each in (known.labels, known.predicted, new.labels, new.predicted))
    is_right = known.predicted == known.labels
    bars = np.full(classes, np.inf)
    for label in np.unique(known.labels[is_right]):
        bars[label] = np.quantile(known.lead[is_right & (known.labels == label)], _UNSURE_SHARE)
    was_sure, is_sure = (each.lead >= bars[each.predicted] for each in (known, new))
    sure_error_rate, borrowed = np.mean(was_sure & ~is_right), min(_BORROWED, len(is_right) / 2)
    level = _FALSE_ALARMS / len(np.unique(new.labels))
    sizes = np.bincount(new.labels if arrivals is None else arrivals, minlength=classes).tolist()
    # How many arrivals each image that was tried stands for.
    weights = np.array(sizes)[new.labels] / np.bincount(new.labels)[new.labels]

    def pattern(confusions: list[tuple[int, int]], compared_with: int) -> np.ndarray:
        """`confusions` are pairs of a label and an answer. Gives none, unless they are a new pattern."""
        labels, codes = [label for label, _ in confusions], [a * classes + b for a, b in confusions]
        was_wrong, is_wrong = (
            np.isin(each.labels * classes + each.predicted, codes) for each in (known, new)
        )
        before, now = np.isin(known.labels, labels).sum(), np.isin(new.labels, labels).sum()
        usual, found = np.sum(was_wrong & was_sure), np.sum(is_wrong & is_sure)
        is_large = found >= max(_FEWEST, _MOSTLY_SURE * is_wrong.sum(), _STRAYS * now)
        if not (is_large and weights[is_wrong & is_sure].sum() >= _SYSTEMATIC * compared_with):
            return np.zeros_like(is_wrong)
        # A confusion that was common, however unsure, may well be sure next time.
        lent = borrowed * max(sure_error_rate, _MOSTLY_SURE * was_wrong.sum() / max(before, 1))
        chance = betabinom.sf(found - 1, now, usual + lent + 0.5, before - usual + borrowed - lent + 0.5)
        return is_wrong & is_sure & (chance <= level)

    flagged, present = np.zeros(len(new.labels), bool), set(new.labels.tolist())
    is_doubted = is_sure & (new.predicted != new.labels)
    doubts = set(zip(new.labels[is_doubted].tolist(), new.predicted[is_doubted].tolist(), strict=True))
    # A loss is measured against the folder that it went to, or against what is left under its own name.
    for label, answer in doubts:
        flagged |= pattern([(label, answer)], min(sizes[label], 2 * sizes[answer]))
        if label < answer and (answer, label) in doubts:
            flagged |= pattern([(label, answer), (answer, label)], sizes[label] + sizes[answer])
    # A class that was scattered over the others.
    for answer in {answer for _, answer in doubts}:
        flagged |= pattern([(it, answer) for it in present - {answer}], 2 * sizes[answer])
    return flagged


def _unrelated(catalog: pa.Table, chosen: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One of the flagged rows for each cluster and label, in an order that their pixels decide."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(tables.column(catalog, "id")[rows])]
    clusters, _ = tables.codes(catalog["cluster"].take(rows))
    cells = clusters.astype(np.int64) * (labels.max() + 1) + labels[rows]
    return rows[np.sort(np.unique(cells, return_index=True)[1])]


def _sample(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The classes take turns, so a large one gets what the small ones leave."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    turn = ranks(labels[rows])
    return rows[(turn < _LEAST_A_CLASS) | (turn <= np.sort(turn)[:count][-1])]


def trusted_generation(plan: RunPlan) -> int:
    """The last one whose labels the served model has learnt, or the owner has vouched for."""
    trained_on = VersionRecord.of(plan.served_dir).generation if plan.served_dir else 0
    return max(trained_on, acceptance.latest(plan.root).generation)


def contradictions(plan: RunPlan, catalog: pa.Table, read_images: ImageReader) -> Iterator[Finding]:
    """New images are those that the served model was not trained on, and the owner has not vouched for."""
    if plan.served_dir is None:
        return
    trained_on, added = VersionRecord.of(plan.served_dir).generation, tables.column(catalog, "added")
    card = ModelCard.of(plan.served_dir)
    classes = card.classes_today(plan.settings.data.rename, tables.counts(catalog["label"]))
    labels = tables.positions(catalog["label"], pa.array(classes, pa.string()))
    is_usable = tables.equals(catalog, "status", USED) & (labels >= 0)
    is_new = is_usable & (added > trusted_generation(plan))
    is_known = is_usable & (added <= trained_on) & ~tables.equals(catalog, "split", records.TRAIN)
    if card.embeddings:
        is_known &= ~tables.equals(catalog, "split", records.VALIDATION)
    if is_new.sum() < _FEWEST or not is_known.any():
        return
    from components.registry.loading import probabilities_of  # Only now, since it loads TensorFlow.

    arrivals, ids = _unrelated(catalog, is_new, labels), tables.column(catalog, "id")
    tried = _sample(arrivals, labels, _MOST_IMAGES)
    samples = [_sample(_unrelated(catalog, is_known, labels), labels, max(len(tried), _LEAST_KNOWN)), tried]
    rows = np.concatenate(samples)
    given = probabilities_of(plan.root, plan.served_dir, ids[rows].tolist(), read_images)
    # Classes that have been merged since share the place of the first.
    probabilities = np.zeros_like(given)
    np.add.at(probabilities.T, [classes.index(name) for name in classes], given.T)
    second, first = np.log(np.sort(probabilities, axis=1)[:, -2:].clip(1e-30)).T
    known, new = (
        Answers(labels[rows[part]], probabilities[part].argmax(axis=1), (first - second)[part])
        for part in (slice(len(samples[0])), slice(len(samples[0]), None))
    )
    flagged = np.flatnonzero(contradicted(known, new, labels[arrivals]))
    if not len(flagged):
        return
    confusions = collections.Counter(zip(new.labels[flagged], new.predicted[flagged], strict=True))
    texts = (
        f"{count} of {np.sum(new.labels == label)} in {classes[label]!r} look like {classes[answer]!r}"
        for (label, answer), count in confusions.most_common()
    )
    surest = flagged[np.argsort(-new.lead[flagged], kind="stable")][:_PICTURES]
    contents = {image.id: image.content for image in read_images(set(ids[samples[1][surest]].tolist()))}
    pictures = tuple(
        Picture(
            path=catalog["path"][row].as_py(),
            label=classes[labels[row]],
            predicted=classes[new.predicted[at]],
            confidence=float(probabilities[len(samples[0]) + at].max()),
            thumbnail=thumbnail(contents[ids[row]]),
        )
        for at, row in zip(surest, samples[1][surest], strict=True)
    )
    text = (
        f"Version {plan.served_version} is sure that many new images are mislabelled. "
        f"Of those that it tried, {listed(texts)}, {some_paths(catalog, samples[1][surest])}."
    )
    yield Finding(CONTRADICTED, text, pictures=pictures)
