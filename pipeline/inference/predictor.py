"""Bytes in, predictions and embeddings out, for one version."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from components.artifacts.tags import NO_COLUMN, TagRule
from components.artifacts.task import label_of_tags
from components.errors import InvalidError
from components.images import unit_pixels
from components.images.decoding import UnreadableImage
from components.io import storage
from components.registry.loading import LoadedModel, ModelAnswers
from components.registry.versions import GRAPH_FILE, RECORD_FILE, VersionRecord
from components.train.environment import share_gpus, use_onednn
from pipeline import install
from pipeline.engines.local.paths import plain_path
from pipeline.inference.inputs import Upload

BATCH_FILES = 32
BATCH_BYTES = 32 << 20
_ROW_FIELDS = ("path", "label", "confidence", "needs_review", "unfamiliar", "probabilities")
_TAG_FIELDS = ("tags", "certainty")
_ANOMALY_FIELDS = ("anomaly_score",)
_NOT_NUMBERS = "the model's outputs for it are not numbers"


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one image. If it could not be read, `error` says why, and it has no label.

    Args:
        path: The file, if the image came from one.
        label, confidence: The class that the model decides on, and its probability. For a model of tags
            it is the likeliest of the `tags`, and both are None if the image has none. For an anomaly model
            it is the sound class, a known kind of defect, or `anomalous`.
        probabilities: By class name.
        needs_review: Whether the answer is unsure or `anomalous`, or its image is `unfamiliar`.
        unfamiliar: Whether the image is unlike the training images, or has values beyond their range.
            None if the model cannot tell.
        embedding: What the model's last layer is given. None for a model from the first release.
        tags, certainty: Only from a model of tags: the sorted names of those that the image has, which
            may be none, and the chance that every tag is decided rightly.
        anomaly_score: Only from an anomaly model. The usual sound image has 0, and one above the model's
            `threshold` is flagged.
    Example:
        doubtful = [answer.path for answer in model.predict("photos") if answer.needs_review]
    """

    path: str | None = None
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    needs_review: bool = True
    unfamiliar: bool | None = None
    embedding: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    error: str | None = None
    tags: list[str] | None = None
    certainty: float | None = None
    anomaly_score: float | None = None


def as_row(prediction: Prediction) -> dict[str, Any]:
    """Returns a prediction as `everlens predict --json` lists it."""
    if prediction.error:
        return {"path": prediction.path, "error": prediction.error}
    names: tuple[str, ...] = _ROW_FIELDS
    if prediction.tags is not None:
        names += _TAG_FIELDS
    if prediction.anomaly_score is not None:
        names += _ANOMALY_FIELDS
    return {name: getattr(prediction, name) for name in names}


def stored_label(prediction: Prediction) -> str:
    """Returns the answer as a label is stored, which for tags is their whole set."""
    return label_of_tags(prediction.tags) if prediction.tags is not None else prediction.label or ""


def batches(uploads: Iterable[Upload]) -> Iterator[list[Upload]]:
    batch: list[Upload] = []
    for upload in uploads:
        batch.append(upload)
        if len(batch) == BATCH_FILES or sum(len(member.content) for member in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _rebuild(model_dir: str) -> Any:
    from components.train.export import rebuilt_functions

    return rebuilt_functions(model_dir)


def open_model(model_dir: str) -> LoadedModel:
    """Returns a published model for a command to ask, having settled how TensorFlow will use this machine."""
    install.require_supported_platform()
    use_onednn()
    share_gpus()
    if not storage.is_remote(model_dir):
        model_dir = plain_path(os.path.abspath(model_dir))
    return LoadedModel(model_dir, _rebuild)


def _require_usable_pixels(images: np.ndarray, wanted_shape: Any) -> None:
    if not (wanted_shape.is_compatible_with(images.shape) and images.size):
        raise InvalidError(f"classify takes the shape {wanted_shape}, and was given {images.shape}")
    if not np.isfinite(images).all():
        raise InvalidError("classify takes numbers from 0 to 1, and was given null or NaN")
    refused = np.flatnonzero(unit_pixels.is_out_of_range(images))
    if len(refused):
        image = images[refused[0]]
        raise InvalidError(
            f"classify takes numbers from 0 to 1, and image {refused[0]} goes from {image.min():g} to "
            f"{image.max():g}. Divide pixels of 0 to 255 by 255, and do not normalise them"
        )


def _with_anomaly_score(prediction: Prediction, score: float) -> Prediction:
    # JSON has no NaN, and a client that compared it with the threshold might let the part pass.
    if not all(map(math.isfinite, [score, *prediction.probabilities.values()])):
        return Prediction(error=_NOT_NUMBERS)
    return dataclasses.replace(prediction, anomaly_score=score)


class Predictor:
    """Gives a model's answers as one `Prediction` an image. Several threads may use it at once."""

    def __init__(self, model_dir: str, version: int | None = None) -> None:
        self.model_dir = model_dir
        self.version = version
        self.model = open_model(model_dir)
        self.card = self.model.card
        # By tag. A single-label model has none.
        self.thresholds = dict(zip(self.card.classes, self.card.decisions.thresholds, strict=False))
        alarm = self.card.decisions.alarm
        # The anomaly score above which an image is flagged.
        self.threshold = alarm.threshold if alarm else None
        self.model.load()
        # The folder may be cleaned away while a server still answers for this version.
        self.graph = storage.read_bytes(storage.join(model_dir, GRAPH_FILE))
        # Those on its test images. An export that was never published has none.
        is_recorded = storage.exists(storage.join(model_dir, RECORD_FILE))
        record = VersionRecord.of(model_dir) if is_recorded else None
        self.scores = record.metrics if record else {}
        self.run = record.run if record else None

    @property
    def _can_tell_unfamiliar(self) -> bool:
        return self.card.decisions.largest_distance is not None

    @property
    def limitation(self) -> str | None:
        if self._can_tell_unfamiliar:
            return None
        name = f"Version {self.version}" if self.version else "This model"
        return (
            f"{name} cannot tell unfamiliar images: it is from an earlier release, or had too few held-out "
            "images. `everlens run` trains one that can."
        )

    def classify_pixels(self, images: np.ndarray) -> list[Prediction]:
        """Answers as the `classify` signature does. Raises InvalidError for the wrong shape or range."""
        _require_usable_pixels(images, self.model.pixels_shape)
        predictions = []
        for start in range(0, len(images), BATCH_FILES):
            predictions += self._predictions(self.model.answer_pixels(images[start : start + BATCH_FILES]))
        return predictions

    def predict(self, uploads: Iterable[Upload]) -> Iterator[Prediction]:
        """Yields one prediction for each upload, in order, a batch at a time."""
        for batch in batches(uploads):
            answers = iter(self._answers([upload.content for upload in batch if upload.error is None]))
            for upload in batch:
                if upload.error:
                    yield Prediction(upload.path, error=upload.error)
                else:
                    yield dataclasses.replace(next(answers), path=upload.path)

    def _answers(self, contents: Sequence[bytes]) -> list[Prediction]:
        if not contents:
            return []
        try:
            return self._predictions(self.model.answer_files(contents))
        except (UnreadableImage, MemoryError):
            if len(contents) == 1:
                return [Prediction(error="the model cannot decode this file")]
        # One file must not cost the others their answers.
        return [self._answers([content])[0] for content in contents]

    def _predictions(self, answers: ModelAnswers) -> list[Prediction]:
        classes = self.card.classes
        predictions = []
        for row, probabilities in enumerate(answers.probabilities.tolist()):
            column = answers.classes[row]
            has_label = column != NO_COLUMN
            is_unfamiliar = bool(answers.unfamiliar[row])
            prediction = Prediction(
                label=classes[column] if has_label else None,
                confidence=probabilities[column] if has_label else None,
                probabilities=dict(zip(classes, probabilities, strict=True)),
                needs_review=bool(answers.needs_review[row]),
                unfamiliar=is_unfamiliar if is_unfamiliar or self._can_tell_unfamiliar else None,
                embedding=None if answers.embeddings is None else answers.embeddings[row],
            )
            predictions.append(prediction)
        if answers.anomaly_score is not None:
            return list(map(_with_anomaly_score, predictions, answers.anomaly_score.tolist()))
        if answers.tags is None:
            return predictions
        certainties = TagRule.of(self.card).certainty(answers.probabilities).tolist()
        return list(map(self._with_tags, predictions, answers.tags, certainties))

    def _with_tags(self, prediction: Prediction, is_given: np.ndarray, certainty: float) -> Prediction:
        # NaN gives no tag, which must not read as the answer that the image has none.
        if math.isnan(certainty):
            return Prediction(error=_NOT_NUMBERS)
        tags = sorted(itertools.compress(self.card.classes, is_given))
        return dataclasses.replace(prediction, tags=tags, certainty=certainty)
