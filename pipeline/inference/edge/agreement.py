"""Decides whether an edge file answers as the SavedModel does. What it cannot show, it refuses."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from components.io.wording import counted, percent

# With fewer, even a file that agrees on all of them may change more than `INT8_BOUND` of the labels.
FEWEST_IMAGES = 60
FLOAT_CHANGED = 0.005
# Rounding moves a float file's probabilities by far less. On easy images a wrong graph could still agree.
FLOAT_DIFFERENCE = 0.01
# The share of labels that an int8 file may be seen to change, and the share that it must be shown not to.
INT8_CHANGED = 0.02
INT8_BOUND = 0.05
# Of one class, which may be too rare to show in the total.
INT8_CLASS_CHANGED = 0.1
# The probability that moves to other classes, on average.
INT8_MEAN_SHIFT = 0.05
# The share of the images whose `needs_review` or `unfamiliar` may change. Some lie right at a threshold.
FLOAT_FLAGS_CHANGED = 0.01
INT8_FLAGS_CHANGED = 0.05
ERROR_RATE = 0.05


@dataclasses.dataclass(frozen=True)
class ConversionTrial:
    """Both models' answers, a row for each image."""

    classes: Sequence[str]
    saved_probabilities: np.ndarray
    file_probabilities: np.ndarray
    # The columns that they decide on.
    saved_labels: np.ndarray
    file_labels: np.ndarray
    is_test: np.ndarray

    @property
    def is_changed(self) -> np.ndarray:
        return self.saved_labels != self.file_labels

    @property
    def differences(self) -> np.ndarray:
        return np.abs(self.saved_probabilities - self.file_probabilities)


def _changes(is_changed: np.ndarray, kind: str) -> str:
    return f"it changes the label of {is_changed.sum():,} of {counted(len(is_changed), kind)}"


def is_plainly_above(is_changed: np.ndarray, share: float, error_rate: float) -> bool:
    return stats.binom.sf(is_changed.sum() - 1, len(is_changed), share) < error_rate


def difference_fault(differences: np.ndarray) -> str | None:
    difference = differences.max()
    if not difference <= FLOAT_DIFFERENCE:
        return f"its probabilities differ by up to {difference:.2g}, and the limit is {FLOAT_DIFFERENCE}"
    return None


def flag_fault(saved: Mapping[str, np.ndarray], file: Mapping[str, np.ndarray], *, int8: bool) -> str | None:
    """Returns how a file plainly marks other images than the model does, if it does."""
    limit = INT8_FLAGS_CHANGED if int8 else FLOAT_FLAGS_CHANGED
    for flag in ("unfamiliar", "needs_review"):
        is_changed = saved[flag] != file[flag]
        if is_plainly_above(is_changed, limit, ERROR_RATE):
            images = counted(len(is_changed), "image")
            return (
                f"it changes `{flag}` for {is_changed.sum():,} of {images}, and the limit is {percent(limit)}"
            )
    return None


def mean_shift(before: np.ndarray, after: np.ndarray) -> float:
    """Returns the share of an image's probability that moves to other classes or tags, on average."""
    mass = np.maximum(before.sum(axis=1) + after.sum(axis=1), 1)
    return float(np.mean(np.abs(before - after).sum(axis=1) / mass))


def shift_fault(saved: np.ndarray, file: np.ndarray) -> str | None:
    """Returns how an int8 file moves too much of these probabilities of classes or tags, if it does."""
    shift = mean_shift(saved, file)
    if not shift <= INT8_MEAN_SHIFT:
        return f"it moves {shift:.2g} of the probability to other classes, and the limit is {INT8_MEAN_SHIFT}"
    return None


def float_fault(trial: ConversionTrial) -> str | None:
    """Returns why a float file must not be written, if it must not."""
    if trial.is_changed.mean() > FLOAT_CHANGED:
        return f"{_changes(trial.is_changed, 'image')}, and the limit is {percent(FLOAT_CHANGED)}"
    return difference_fault(trial.differences)


def changed_labels_fault(trial: ConversionTrial) -> str | None:
    """Returns how an int8 file is seen to change too many labels, if it is."""
    is_changed = trial.is_changed
    limit = f"and the limit is {percent(INT8_CHANGED)}"
    if is_changed.mean() > INT8_CHANGED:
        return f"{_changes(is_changed, 'image')}, {limit}"
    # A model is surer of the images that it has learnt, so those must not hide a loss on the others.
    if is_plainly_above(is_changed[trial.is_test], INT8_CHANGED, ERROR_RATE):
        return f"{_changes(is_changed[trial.is_test], 'test image')}, {limit}"
    return None


def int8_fault(trial: ConversionTrial) -> str | None:
    """Returns why an int8 file must not be written, if it must not."""
    if fault := changed_labels_fault(trial):
        return fault
    is_changed = trial.is_changed
    if stats.binom.cdf(is_changed.sum(), len(is_changed), INT8_BOUND) > ERROR_RATE:
        return (
            f"{_changes(is_changed, 'image')}, and it takes more images to show that it would change "
            f"under {percent(INT8_BOUND)} of others"
        )
    for column, name in enumerate(trial.classes):
        of_class = is_changed[trial.saved_labels == column]
        if is_plainly_above(of_class, INT8_CLASS_CHANGED, ERROR_RATE / len(trial.classes)):
            return f"{_changes(of_class, 'image')} that the SavedModel calls {name!r}"
    return shift_fault(trial.saved_probabilities, trial.file_probabilities)
