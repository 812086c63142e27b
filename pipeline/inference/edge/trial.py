"""Runs an edge file beside the model that it was made from, and says where they part."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from more_itertools import chunked, flatten

from components.artifacts.anomaly import SOUND_COLUMN
from components.artifacts.decisions import DecisionRule
from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.artifacts.tags import TagRule
from components.artifacts.task import ANOMALOUS, label_of_tags
from components.config.data import DataSettings
from components.io.processes import silenced
from components.registry import own_scale
from components.tasks import Runner
from pipeline.inference.edge import agreement, anomaly_agreement, tag_agreement
from pipeline.inference.edge.agreement import ConversionTrial
from pipeline.inference.edge.anomaly_agreement import AnomalyTrial
from pipeline.inference.edge.tag_agreement import TagTrial

_BATCH = 8

# A model's outputs by name, each with a row for each image.
NamedOutputs = Mapping[str, np.ndarray]
# Gives them for a batch of stored images.
Answerer = Callable[[list[bytes]], NamedOutputs]
AnyTrial = ConversionTrial | TagTrial


def outputs_on(images: list[StoredImage], answer: Answerer, card: ModelCard, runner: Runner) -> NamedOutputs:
    batches = list(chunked(images, _BATCH))
    parts = []

    def run_batch(number: int) -> None:
        with silenced():
            parts.append(answer([own_scale.image_for(card, image).content for image in batches[number]]))

    runner(run_batch, len(batches))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def trial_of(
    card: ModelCard, saved: NamedOutputs, file: NamedOutputs, test_labels: list[str], data: DataSettings
) -> AnyTrial:
    """Returns the model's answers beside the file's. The first of the images are test images."""
    count = len(saved["probabilities"])
    is_test = np.arange(count) < len(test_labels)
    if card.task.has_tags:
        rule = TagRule.of(card)
        return TagTrial(
            card.classes, rule, saved["probabilities"], file["probabilities"], file["tags"], is_test
        )
    trial = ConversionTrial(
        classes=card.classes,
        saved_probabilities=saved["probabilities"],
        file_probabilities=file["probabilities"],
        saved_labels=DecisionRule.of(card).labels(saved["probabilities"]),
        file_labels=file["classes"],
        is_test=is_test,
    )
    if not card.decisions.alarm:
        return trial
    sound_label = card.classes_today(data.rename, set(test_labels))[SOUND_COLUMN]
    return AnomalyTrial(
        **vars(trial),
        alarm=card.decisions.alarm,
        saved_scores=saved["anomaly_score"],
        file_scores=file["anomaly_score"],
        is_sound=np.pad(np.array(test_labels) == sound_label, (0, count - len(test_labels))),
    )


def fault_of(trial: AnyTrial, *, int8: bool) -> str | None:
    """Returns why the file must not be written, if it must not."""
    if isinstance(trial, TagTrial):
        return tag_agreement.int8_fault(trial) if int8 else tag_agreement.float_fault(trial)
    if isinstance(trial, AnomalyTrial):
        return anomaly_agreement.int8_fault(trial) if int8 else anomaly_agreement.float_fault(trial)
    return agreement.int8_fault(trial) if int8 else agreement.float_fault(trial)


def accuracies(trial: AnyTrial, card: ModelCard, labels: list[str], data: DataSettings) -> list[float]:
    """Returns the share of the test images whose whole label the file gets right, and the SavedModel's."""
    present = {name for label in labels for name in card.task.members(label)}
    classes = np.array(card.labels_today(card.task, data, present))
    if isinstance(trial, TagTrial):
        answers = [
            [label_of_tags(flatten(map(card.task.members, classes[row]))) for row in tags[trial.is_test]]
            for tags in (trial.file_tags, trial.saved_tags)
        ]
    else:
        answers = [
            classes[columns[trial.is_test]].tolist() for columns in (trial.file_labels, trial.saved_labels)
        ]
    if card.task.finds_anomalies:
        labels = [label if label in classes else ANOMALOUS for label in labels]
    return np.mean(np.array(answers) == labels, axis=1).tolist()


def anomaly_figures(trial: AnyTrial) -> dict[str, Any]:
    """Returns the fields that the result has only for an anomaly model."""
    if not isinstance(trial, AnomalyTrial):
        return {}
    false_alarms, defects_found = trial.flagged_shares(trial.file_scores)
    return {
        "score_difference": np.abs(trial.shifts).max(),
        "false_alarms": false_alarms,
        "defects_found": defects_found,
    }
