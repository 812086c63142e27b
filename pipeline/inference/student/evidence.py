"""Sets a student's file beside its teacher on the test images, and says where it is too much worse."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from components.artifacts.anomaly import SOUND_COLUMN
from components.artifacts.model_card import ModelCard
from components.artifacts.tags import mean_average_precision
from components.evaluate.gate import statistics
from components.evaluate.gate.statistics import Pairs
from components.io.wording import counted, percent, printable
from components.sampling import design_effect
from components.train.search.examples import Examples
from pipeline.inference.edge.agreement import is_plainly_above
from pipeline.inference.results import ClassComparison

# What a student may be seen to lose, and what the test images must show that it does not lose.
MOST_LOSS = 0.03
RULED_OUT_LOSS = 0.1
# A class is lost if the student keeps no more than this share of the images that its teacher gets right.
_KEPT_OF_A_CLASS = 0.5
# It is blind to a class if it gets none right, of at least this many that its teacher does.
_FEWEST_TO_BE_BLIND = 3
_RESAMPLES = 200


class Marks(NamedTuple):
    """One model's answers, with a row for each image."""

    probabilities: np.ndarray
    # [images, classes]: flags the classes that an image has and is given. A defect need only be flagged.
    hits: np.ndarray


class Estimate(NamedTuple):
    score: float
    teacher_score: float
    interval: tuple[float, float]

    @property
    def difference(self) -> float:
        return self.score - self.teacher_score


def truth_of(images: Examples, classes: int) -> np.ndarray:
    return images.labels if images.has_tags else images.labels[:, None] == np.arange(classes)


def marks(card: ModelCard, truth: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray) -> Marks:
    """Returns the marks for a model's `decisions`, which are its columns, or its flags of tags."""
    if card.task.has_tags:
        return Marks(probabilities, truth & decisions)
    if card.task.finds_anomalies:
        is_right = (decisions == SOUND_COLUMN) == truth[:, SOUND_COLUMN]
        return Marks(probabilities, truth & is_right[:, None])
    return Marks(probabilities, truth & (decisions[:, None] == np.arange(truth.shape[1])))


def _pairs(student: np.ndarray, teacher: np.ndarray, groups: np.ndarray) -> Pairs:
    effect = design_effect(student.astype(float) - teacher, groups)
    return Pairs(len(student), int(np.sum(teacher & ~student)), int(np.sum(student & ~teacher)), effect)


@dataclasses.dataclass(frozen=True)
class StudentEvidence:
    # The teacher's.
    card: ModelCard
    truth: np.ndarray
    groups: np.ndarray
    # The others are a few training images of each class, since a rare one has hardly any to test on.
    is_test: np.ndarray
    student: Marks
    teacher: Marks
    # For anomalies: the share of false alarms that the student promises.
    promised: float | None = None

    @property
    def metric(self) -> str:
        if self.card.task.has_tags:
            return "mean_average_precision"
        return "defects_found" if self.card.task.finds_anomalies else "accuracy"

    def _share_right(self, rows: np.ndarray) -> Estimate:
        student = self.student.hits[rows].any(axis=1)
        teacher = self.teacher.hits[rows].any(axis=1)
        pairs = _pairs(student, teacher, self.groups[rows])
        interval = (statistics.lower_bound(pairs), statistics.upper_bound(pairs))
        return Estimate(float(student.mean()), float(teacher.mean()), interval)

    def _precisions(self, rows: np.ndarray) -> list[float]:
        models = (self.student, self.teacher)
        return [
            mean_average_precision(model.probabilities[rows], self.truth[rows]) or 0.0 for model in models
        ]

    def _precision(self, rows: np.ndarray) -> Estimate:
        """Returns the mean average precisions. The interval is from drawing whole groups again."""
        _, groups = np.unique(self.groups[rows], return_inverse=True)
        count = groups.max() + 1
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        redrawn = np.array([self._precisions(np.repeat(rows, drawn[groups])) for drawn in draws])
        differences = redrawn[:, 0] - redrawn[:, 1]
        low, high = np.quantile(differences, (0.025, 0.975))
        score, teacher_score = self._precisions(rows)
        # A few images on which the two rank alike would give an interval of no width.
        least_reach = 1 / count
        difference = score - teacher_score
        interval = (min(float(low), difference - least_reach), max(float(high), difference + least_reach))
        return Estimate(score, teacher_score, interval)

    @functools.cached_property
    def estimate(self) -> Estimate | None:
        """Returns the `metric` of both, or None if no test image bears on it."""
        counts = (
            self.is_test & ~self.truth[:, SOUND_COLUMN] if self.card.task.finds_anomalies else self.is_test
        )
        if not self.truth[counts].any():
            return None
        rows = np.flatnonzero(counts)
        return self._precision(rows) if self.card.task.has_tags else self._share_right(rows)

    def _tested(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """Yields each class that has test images, with both models' hits on those, and their groups."""
        for column, name in enumerate(self.card.classes):
            rows = self.is_test & self.truth[:, column]
            if rows.any():
                yield (
                    name,
                    self.student.hits[rows, column],
                    self.teacher.hits[rows, column],
                    self.groups[rows],
                )

    def by_class(self) -> dict[str, ClassComparison]:
        return {
            name: ClassComparison(images=len(student), recall=student.mean(), teacher_recall=teacher.mean())
            for name, student, teacher, _ in self._tested()
        }

    def _overall_faults(self) -> Iterator[str]:
        what = self.metric.replace("_", " ")
        estimate = self.estimate
        if estimate is None:
            yield "no test image has a defect or a tag, so nothing shows that it finds any"
        elif estimate.difference < -MOST_LOSS:
            yield (
                f"it has {percent(estimate.score)} in {what}, against its teacher's "
                f"{percent(estimate.teacher_score)}, and may lose {100 * MOST_LOSS:g} points"
            )
        elif estimate.interval[0] < -RULED_OUT_LOSS:
            yield f"the test images are too few to rule out a loss of {100 * RULED_OUT_LOSS:g} points"

    def _missed_classes(self, rows: np.ndarray | slice) -> dict[str, int]:
        """Returns those that the student never finds in these images, and how often its teacher does."""
        teacher_hits = self.teacher.hits[rows].sum(axis=0)
        is_blind = ~self.student.hits[rows].any(axis=0) & (teacher_hits >= _FEWEST_TO_BE_BLIND)
        return {self.card.classes[column]: teacher_hits[column] for column in np.flatnonzero(is_blind)}

    def _class_faults(self) -> Iterator[str]:
        # The test images also count alone, since it may know a training image by heart.
        blind = self._missed_classes(self.is_test) | self._missed_classes(slice(None))
        for name, hits in blind.items():
            yield f"it is blind to {printable(name)!r}, of which its teacher finds {counted(hits, 'image')}"
        tested = [of_class for of_class in self._tested() if of_class[0] not in blind]
        pairs = [_pairs(student, teacher, groups) for _, student, teacher, groups in tested]
        are_losses = statistics.significant_losses(pairs, statistics.ALPHA)
        for (name, student, teacher, _), is_loss in zip(tested, are_losses, strict=True):
            if is_loss and student.sum() <= _KEPT_OF_A_CLASS * teacher.sum():
                found = f"{student.sum():,} of {counted(len(student), 'test image')}"
                yield f"it finds {printable(name)!r} in {found}, and its teacher in {teacher.sum():,}"

    def _alarm_faults(self) -> Iterator[str]:
        rows = self.is_test & self.truth[:, SOUND_COLUMN]
        if self.promised is None or not rows.any():
            return
        student = self.student.hits[rows, SOUND_COLUMN]
        teacher = self.teacher.hits[rows, SOUND_COLUMN]
        is_worse = statistics.loss_p_value(_pairs(student, teacher, self.groups[rows])) <= statistics.ALPHA
        if is_worse and is_plainly_above(~student, self.promised, statistics.ALPHA):
            flagged = percent(1 - student.mean())
            yield f"it flags {flagged} of the sound test images, and promises {percent(self.promised)}"

    def faults(self) -> list[str]:
        """Returns the reasons not to write the file."""
        return [*self._overall_faults(), *self._class_faults(), *self._alarm_faults()]
