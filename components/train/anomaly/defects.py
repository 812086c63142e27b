"""Learns to spot labelled defects by their strongest patches. Nobody has to say where they are."""

from typing import NamedTuple

import numpy as np

from components.artifacts.anomaly_head import peaks
from components.artifacts.head import Head
from components.artifacts.patch_bank import top_count
from components.config.networks import PEAK_PATCHES
from components.train.anomaly.kinds import Kinds
from components.train.peak_regression import TAG_PEAK_PENALTY, fit_peak

# Of the patches that are learnt from. The solver holds them as float32.
_MOST_VALUES = 100_000_000
# The logit of a detector that has learnt nothing. No image's distance gives so low a score.
_SILENT = -10_000.0


class DefectDetectors(NamedTuple):
    """A detector for each class but the sound one. Each tells its own defects from every other image."""

    head: Head
    # [examples, detectors]: from the fold that had not learnt each example's group.
    logits: np.ndarray


def _candidates(patches: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns the patches of each image to learn from, the most distant first.

    If not all fit, half are the most distant. The others are spread over the rest, where some defects lie,
    and without which nothing would keep a detector quiet on ordinary patches.
    """
    images, patch_count, width = patches.shape
    count = min(max(_MOST_VALUES // (images * width), 2 * PEAK_PATCHES), patch_count)
    distant = count // 2
    spread = np.linspace(distant, patch_count - 1, count - distant).round().astype(int)
    positions = np.argsort(-distances, axis=1, kind="stable")[:, np.append(np.arange(distant), spread)]
    return patches[np.arange(images)[:, None], positions]


def fit_defect_detectors(kinds: Kinds, patches: np.ndarray, distances: np.ndarray) -> DefectDetectors:
    """Returns the mean of the folds' detectors.

    The peak of a mean is at most the mean of the peaks. So on a new sound image they score no higher than
    the folds' do on average, and a threshold that is set on those holds.
    """
    detectors = len(kinds.classes) - 1
    head = Head(np.zeros((patches.shape[2], detectors), np.float32), np.full(detectors, _SILENT, np.float32))
    logits = np.full((len(patches), detectors), _SILENT, np.float32)
    learnt = np.array(kinds.learnt)
    if not len(learnt):
        return DefectDetectors(head, logits)

    is_held_out = np.unique(kinds.folds)[:, None] == kinds.folds
    shares = (~is_held_out / np.sum(~is_held_out, axis=1, keepdims=True)).astype(np.float32)
    penalties = np.full(len(shares), TAG_PEAK_PENALTY / len(patches), np.float32)
    present = kinds.labels[:, None] == learnt
    # A small defect is lost in the mean of all patches. The most distant ones are the best first guess.
    first_guess = max(top_count(patches.shape[1]), PEAK_PATCHES)
    heads = fit_peak(_candidates(patches, distances), present, len(learnt), shares, penalties, first_guess)

    columns = learnt - 1
    for fold_head, is_in_fold in zip(heads, is_held_out, strict=True):
        logits[np.ix_(is_in_fold, columns)] = peaks(patches[is_in_fold], fold_head.kernel) + fold_head.bias
    head.kernel[:, columns] = np.mean([fold_head.kernel for fold_head in heads], axis=0)
    head.bias[columns] = np.mean([fold_head.bias for fold_head in heads], axis=0)
    return DefectDetectors(head, logits)
