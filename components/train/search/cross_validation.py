"""Scores a head on images that it has not learnt, and takes its penalty and calibration from that."""

import dataclasses
import math

import numpy as np

from components.artifacts.head import Head
from components.artifacts.model_card import Architecture
from components.config.backbones import BACKBONES
from components.io.arrays import row_blocks
from components.sampling import ranks
from components.train.class_weights import own_weights
from components.train.fit.calibration import Scaling, calibrate
from components.train.peak_regression import TAG_PEAK_PENALTY, fit_peak
from components.train.regression import fit_linear
from components.train.search.examples import FOLDS, Examples
from components.train.search.scored import Scored

# Each is divided by the number of images.
_PENALTIES = (1.2, 0.3, 0.075)
_PEAK_PENALTIES = (1.8,)
_TAG_PENALTIES = (0.3, 0.075, 0.02)
# No further fold is fitted once about this many images have been held out.
_ENOUGH_HELD_OUT = 5000
# Of a larger fold, a part is scored.
_MOST_SCORED = 100_000
_MOST_SCORED_LOGITS = 20_000_000
# Of a sample that is held in memory: images times classes, images, and the values of their patches.
MOST_LOGITS = 75_000_000
_MOST_IMAGES = 150_000
_MOST_PATCH_VALUES = 400_000_000
# A search tries no head on patches that would take more.
MOST_PATCH_BYTES = 20_000_000_000


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    scored: Scored
    penalty: float
    scaling: Scaling


def most_images(architecture: Architecture, classes: int) -> int:
    """Returns how many images a sample may have, if all about them is to fit in a few gigabytes."""
    if architecture.pooling == "mean":
        return min(_MOST_IMAGES, MOST_LOGITS // classes)
    patch_values = BACKBONES[architecture.name].activation_values(architecture.image_size, stages=4)
    return int(_MOST_PATCH_VALUES / patch_values)


def patch_bytes(architecture: Architecture, images: int, classes: int) -> int:
    """Returns the temporary disk space that a head on patches takes. The store takes a little less again."""
    backbone = BACKBONES[architecture.name]
    width, _ = backbone.stages[-1]
    patch_values = backbone.activation_values(architecture.image_size, stages=4)
    # The patches are float16, and the mean of each class's strongest is float32.
    return int(images * (2 * patch_values + 4 * classes * width))


def _penalties(features: np.ndarray, examples: Examples) -> tuple[float, ...]:
    """Returns those to try, the strongest first."""
    if features.ndim == 3:
        return (TAG_PEAK_PENALTY,) if examples.has_tags else _PEAK_PENALTIES
    return _TAG_PENALTIES if examples.has_tags else _PENALTIES


def fit_heads(
    features: np.ndarray,
    examples: Examples,
    classes: int,
    balanced: bool,
    parts: list[np.ndarray],
    penalties: tuple[float, ...],
) -> list[Head]:
    """Returns, for each penalty in turn, a head for each part. A part flags the images to learn."""
    shares = np.zeros((len(parts), len(examples)), np.float32)
    for row, part in zip(shares, parts, strict=True):
        row[part] = examples.where(part).weights(balanced)
    shares = np.tile(shares, (len(penalties), 1))
    # The same for a fold as for all the images, or the folds' calibration would not fit the final head.
    strengths = np.repeat(penalties, len(parts)).astype(np.float32) / len(examples)
    fit = fit_peak if features.ndim == 3 else fit_linear
    return fit(features, examples.labels, classes, shares, strengths)


def _logits(head: Head, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the head's logits for these rows, without a copy of all their features."""
    blocks = row_blocks(len(rows), features[0].size)
    return np.concatenate([head.logits(features[rows[block]]) for block in blocks])


def _parts_to_ask(examples: Examples, is_held_out: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Flags the held-out images to score, and those to calibrate on, which include them.

    The first are a random sample. The others add the rare classes' images, for each class needs its offset.
    """
    most = min(_MOST_SCORED, _MOST_SCORED_LOGITS // classes)
    # Ids are digests, so the first rows are a random sample.
    is_scored = is_held_out & (np.cumsum(is_held_out) <= most)
    is_asked = is_scored.copy()
    if not examples.has_tags:
        rows = np.flatnonzero(is_held_out)
        classes_in_turn = np.argsort(ranks(examples.labels[rows]), kind="stable")
        is_asked[rows[classes_in_turn[: max(most, classes)]]] = True
    return is_scored, is_asked


def cross_validate(
    features: np.ndarray,
    examples: Examples,
    classes: int,
    balanced: bool,
    seed: int,
    *,
    every_fold: bool = False,
) -> CrossValidation | None:
    """Returns the result of the best penalty, or None if no class has a second group to be scored on."""
    folds = examples.folds(seed)
    used_folds = [fold for fold in range(FOLDS) if (folds == fold).any()]
    if not used_folds:
        return None
    if not every_fold:
        used_folds = used_folds[: math.ceil(FOLDS * _ENOUGH_HELD_OUT / len(examples))]
    is_held_out = np.isin(folds, used_folds)
    is_scored = is_asked = is_held_out
    if not every_fold:
        is_scored, is_asked = _parts_to_ask(examples, is_held_out, classes)
        used_folds = np.unique(folds[is_asked]).tolist()
    sampled_from = examples.labels[is_held_out] if is_asked.sum() < is_held_out.sum() else None
    weights = own_weights(examples.labels, balanced)
    penalties = _penalties(features, examples)
    parts = [folds != fold for fold in used_folds]
    heads = iter(fit_heads(features, examples, classes, balanced, parts, penalties))
    results = []
    for penalty in penalties:
        logits = np.zeros((is_asked.sum(), classes), np.float32)
        for fold in used_folds:
            rows = np.flatnonzero(is_asked & (folds == fold))
            logits[folds[is_asked] == fold] = _logits(next(heads), features, rows)
        scaling = calibrate(logits, examples.labels[is_asked], weights, sampled_from)
        scored = Scored(examples.where(is_scored), scaling.apply(logits[is_scored[is_asked]]), balanced)
        results.append(CrossValidation(scored, penalty, scaling))
    return min(results, key=lambda result: result.scored.loss)


def final_heads(
    features: np.ndarray,
    examples: Examples,
    classes: int,
    balanced: bool,
    validation: CrossValidation | None,
    parts: list[np.ndarray],
) -> list[Head]:
    """Returns an uncalibrated head for each part, under the penalty that cross-validation chose."""
    strongest = _penalties(features, examples)[0] if examples.has_tags else _PENALTIES[0]
    penalty = validation.penalty if validation else strongest
    return fit_heads(features, examples, classes, balanced, parts, (penalty,))


def calibrated_heads(
    features: np.ndarray,
    examples: Examples,
    classes: int,
    balanced: bool,
    validation: CrossValidation | None,
    parts: list[np.ndarray],
) -> list[Head]:
    """Returns `final_heads` with their calibration folded in."""
    heads = final_heads(features, examples, classes, balanced, validation, parts)
    return [validation.scaling.folded_into(head) for head in heads] if validation else heads
