"""Asks a model about the new images. Wrong labels would fool the gate, being in the test set too."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from components.artifacts.decisions import softmax
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import RunPlan
from components.artifacts.records import ImageReader
from components.images.scale import Scale
from components.io import tables
from components.io.wording import listed
from components.validate.asked_images import (
    FEW_IMAGES,
    MOST_HELD_OUT,
    MOST_PICTURES,
    ImageRoles,
    report_images,
    sketches_of,
    witness_name,
)
from components.validate.findings import DataChange, DataFinding, some_paths
from components.validate.label_evidence import Knowledge, LabelledAnswers, Part, contradicted_parts
from components.validate.witnesses import served_answers, sketch_logits

CONTRADICTED = "new-labels-contradicted"
# Even a class with few images is known, unless another has so many times more.
_RARITY = 3
_CONFUSIONS = 4


@dataclasses.dataclass(frozen=True)
class _Sample:
    """The images that a model is asked about."""

    classes: list[str]
    # How many images of each class it has learnt.
    class_sizes: np.ndarray
    # Rows of the catalog, and their places among the classes.
    rows: np.ndarray
    labels: np.ndarray
    # Which of them are which.
    learnt: slice
    held_out: slice
    new: slice


def unrelated(rows: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the first of these rows for each group and label, in their order."""
    cells = groups[rows].astype(np.int64) * (labels.max(initial=0) + 1) + labels[rows]
    return rows[np.sort(np.unique(cells, return_index=True)[1])]


def known_classes(groups: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Flags the classes that a model can know from these images. The others count as new ones.

    A model takes a rare class for a common one, and is sure of it, until it has seen enough examples.
    """
    counts = np.bincount(labels[unrelated(np.arange(len(labels)), groups, labels)], minlength=classes)
    return (counts >= FEW_IMAGES) | (_RARITY * counts > counts.max())


def _known_among(model_classes: list[str], catalog: pa.Table, roles: ImageRoles) -> list[str]:
    names = list(dict.fromkeys(model_classes))
    labels = tables.positions(catalog["label"], pa.array(names, pa.string()))
    rows = roles.learnt[labels[roles.learnt] >= 0]
    return list(itertools.compress(names, known_classes(roles.groups[rows], labels[rows], len(names))))


def _sample(catalog: pa.Table, roles: ImageRoles, model_classes: list[str]) -> _Sample | None:
    """Returns None unless there are new images of classes that were known, and old ones to go by."""
    classes = _known_among(model_classes, catalog, roles)
    labels = tables.positions(catalog["label"], pa.array(classes, pa.string()))
    all_learnt, held_out, new = (
        rows[labels[rows] >= 0] for rows in (roles.learnt, roles.held_out, roles.new)
    )
    if len(classes) < 2 or not len(new):
        return None

    learnt = roles.learnt_of_every_kind(all_learnt, labels[all_learnt])
    held_out = unrelated(held_out, roles.groups, labels)[:MOST_HELD_OUT]
    new = roles.enough_new(unrelated(new, roles.groups, labels), len(classes))

    rows = np.concatenate([learnt, held_out, new])
    first_new = len(rows) - len(new)
    return _Sample(
        classes,
        np.bincount(labels[all_learnt], minlength=len(classes)),
        rows,
        labels[rows],
        learnt=slice(len(learnt)),
        held_out=slice(len(learnt), first_new),
        new=slice(first_new, None),
    )


def _answers(
    plan: RunPlan, evidence: DataChange, sample: _Sample, model_classes: list[str], read_images: ImageReader
) -> LabelledAnswers:
    sketches = sketches_of(evidence, sample.rows)
    if plan.served_dir is None:
        logits = sketch_logits(sketches, sample.labels, len(sample.classes), sample.learnt, sample.held_out)
        return LabelledAnswers(sample.labels, logits, sketches)
    ids = tables.column(evidence.catalog, "id")[sample.rows]
    scale = Scale.of(evidence.proposed.entry)
    chances, embeddings = served_answers(plan.root, plan.served_dir, ids, read_images, scale)
    # Classes that have been merged since are added up, and those that have gone are left out.
    merged = chances @ np.equal.outer(model_classes, sample.classes)
    return LabelledAnswers(
        sample.labels, np.log(merged.clip(1e-30)), sketches if embeddings is None else embeddings
    )


def _doubted(parts: list[Part], new: LabelledAnswers) -> np.ndarray:
    """Returns the places of the parts' labels that the model would change, the worst first."""
    places = np.unique(np.concatenate([part.rows for part in parts]))
    doubts = new.logits[places].max(axis=1) - new.logits[places, new.labels[places]]
    order = np.argsort(-doubts, kind="stable")
    return places[order[doubts[order] > 0]]


def _agreement(part: Part, new: LabelledAnswers) -> str:
    answers = new.where(part.rows)
    agreeing = np.sum(answers.labels == answers.predicted)
    expected = softmax(answers.logits).max(axis=1).sum()
    return (
        f"It agrees with {agreeing:,} of {len(part.rows):,} labels, and should with about {expected:,.0f}. "
        "Were folders mixed up, or was a column of labels sorted or moved without its paths?"
    )


def _confusions(doubted: LabelledAnswers, new: LabelledAnswers, classes: list[str]) -> str:
    confusions = collections.Counter(zip(doubted.labels, doubted.predicted, strict=True))
    return listed(
        f"{count} of {np.sum(new.labels == label)} in {classes[label]!r} look like {classes[answer]!r}"
        for (label, answer), count in confusions.most_common(_CONFUSIONS)
    )


@dataclasses.dataclass(frozen=True)
class ClassTestimony:
    sample: _Sample
    answers: LabelledAnswers
    # For each sheet of picks, flags on the catalog's rows.
    sheets: list[np.ndarray]

    def picks_borne_out(self, catalog: pa.Table) -> np.ndarray:
        """Returns the ids of the new picks whose labels are also the model's answers."""
        new = self.answers.where(self.sample.new)
        rows = self.sample.rows[self.sample.new][new.labels == new.predicted]
        is_pick = np.any([np.zeros(len(catalog), bool), *self.sheets], axis=0)
        return tables.column(catalog, "id")[rows[is_pick[rows]]]


def ask_about_classes(plan: RunPlan, evidence: DataChange, read_images: ImageReader) -> ClassTestimony | None:
    """Returns a model's answers for the labels that no model has learnt and nobody has vouched for."""
    catalog = evidence.catalog
    present = tables.counts(catalog["label"])
    if plan.served_dir:
        model_classes = ModelCard.of(plan.served_dir).classes_today(plan.settings.data.rename, present)
    else:
        model_classes = list(present)
    roles = ImageRoles.of(plan, evidence)
    sample = _sample(catalog, roles, model_classes)
    if sample is None:
        return None
    return ClassTestimony(sample, _answers(plan, evidence, sample, model_classes, read_images), roles.sheets)


def contradictions(
    plan: RunPlan, catalog: pa.Table, testimony: ClassTestimony, read_images: ImageReader
) -> Iterator[DataFinding]:
    """Yields a finding if the model contradicts the new labels."""
    sample = testimony.sample
    answers = testimony.answers
    knowledge = Knowledge(
        answers.embeddings[sample.learnt], sample.class_sizes, answers.where(sample.held_out)
    )
    new = answers.where(sample.new)
    new_rows = sample.rows[sample.new]
    parts = contradicted_parts(knowledge, new, [sheet[new_rows] for sheet in testimony.sheets])
    if not parts:
        return
    doubted = _doubted(parts, new)
    sentences = [f"Many new images seem to be mislabelled, going by {witness_name(plan)}."]
    if parts[0].taken_for is None:
        sentences.append(_agreement(parts[0], new))
    confusions = _confusions(new.where(doubted), new, sample.classes)
    sentences.append(f"Of those that it tried, {confusions}, {some_paths(catalog, new_rows[doubted])}.")
    worst = doubted[:MOST_PICTURES]
    guesses = [(sample.classes[row.argmax()], float(row.max())) for row in softmax(new.logits[worst])]
    pictures = report_images(catalog.take(new_rows[worst]), guesses, read_images)
    yield DataFinding(CONTRADICTED, " ".join(sentences), pictures=pictures)
