"""Fits a pretrained network's head to its features as they are, before the loop moves either.

A head that is far off would wreck the layers below, and at the rates of fine-tuning it would barely move.
"""

import numpy as np

from components.artifacts.head import Head
from components.artifacts.model_card import Architecture
from components.config.backbones import BACKBONES
from components.train.class_weights import ClassWeights, weighted_shares
from components.train.fit.learner import Scores
from components.train.fit.outputs import new_outputs
from components.train.job_spec import Start, TrainingJob
from components.train.peak_regression import TAG_PEAK_PENALTY, fit_peak
from components.train.regression import fit_linear

_FEW_IMAGES = 1000
# Of the patches that are held in memory, in float32.
_MOST_PATCH_VALUES = 100_000_000
# Each is divided by the number of images.
_PENALTY = 0.075
_TEACHER_PENALTY = 0.3
_TAG_PENALTY = 1.2


def outputs_to_refit(job: TrainingJob, start: Start) -> np.ndarray:
    """Flags the outputs that call for it. Tags are fitted one by one, and classes all together."""
    is_new = new_outputs(job, start)
    if not start.pretrained or start.architecture.name not in BACKBONES:
        return np.zeros_like(is_new)
    if start.architecture.pooling == "peak":
        # A head on patches is only ever fitted afresh, which for classes would lose the known ones.
        return is_new & job.task.has_tags
    # On few images a fitted head often beats fine-tuning, so validation gets that choice again.
    return is_new | (start.kind == "served" and job.train.count <= _FEW_IMAGES)


def most_patch_images(architecture: Architecture) -> int:
    values = BACKBONES[architecture.name].activation_values(architecture.image_size, stages=4)
    return int(_MOST_PATCH_VALUES / values)


def refit_classes(head: Head, scores: Scores, weights: ClassWeights) -> Head:
    """Returns the head fitted to the labels, which may be a teacher's probabilities."""
    are_soft = scores.labels.ndim == 2
    classes = scores.labels.argmax(axis=1) if are_soft else scores.labels
    penalty = _TEACHER_PENALTY if are_soft else _PENALTY
    shares = weighted_shares(classes, weights)[None]
    penalties = np.array([penalty / len(scores.ids)], np.float32)
    [fitted] = fit_linear(scores.embeddings, scores.labels, len(head.bias), shares, penalties, start=head)
    return fitted


def refit_tags(head: Head, scores: Scores, chosen: np.ndarray, oversampling: np.ndarray) -> Head:
    """Returns the head with the chosen tags fitted to these embeddings or patches. The others stay.

    `oversampling` says for each tag how many times likelier its images were to be drawn than others.
    """
    present = scores.labels[:, chosen]
    images, tags = present.shape
    if not images:
        return head
    shares = weighted_shares(present, None)[None]
    if scores.embeddings.ndim == 3:
        penalties = np.array([TAG_PEAK_PENALTY / images], np.float32)
        [fitted] = fit_peak(scores.embeddings, present, tags, shares, penalties)
    else:
        penalties = np.array([_TAG_PENALTY / images], np.float32)
        start = Head(head.kernel[:, chosen], head.bias[chosen])
        [fitted] = fit_linear(scores.embeddings, present, tags, shares, penalties, start)
    kernel = head.kernel.copy()
    bias = head.bias.copy()
    kernel[:, chosen] = fitted.kernel
    bias[chosen] = fitted.bias - np.log(oversampling[chosen])
    return Head(kernel, bias)
