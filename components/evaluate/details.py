"""Boils the per-image results down to what the report shows, at a size that does not grow with the data."""

import base64
import collections
from collections.abc import Mapping, Sequence

import numpy as np

from components import records, storage
from components.dataset import Dataset
from components.evaluate.evaluation import CalibrationBin, ClassRow, Confusion, Details, Picture
from components.evaluate.per_image import PerImage
from components.evaluate.stored_images import StoredImage, read_shard
from components.ingest import catalog
from components.ingest.images import UnreadableImage, thumbnail
from components.train.summary import TrainingSummary

MATRIX_CLASSES = 16
_CONFUSIONS = 8
_PICTURES = 16
_THUMBNAIL_SIDE = 128
# How much of a split's records is searched for pictures that have no file of their own.
_SEARCHED_BYTES = 256_000_000


def class_rows(results: PerImage, training_images: Mapping[str, int]) -> list[ClassRow]:
    images, right, served = results.by_class(), results.by_class(results.right), results.served
    served_right = results.by_class(served.predicted == results.labels) if served else images
    return [
        ClassRow(
            name=name,
            training_images=training_images.get(name, 0),
            images=images[index],
            right=right[index],
            served_right=served_right[index] if served and served.shared[index] else None,
        )
        for index, name in enumerate(results.classes)
        if index < results.candidate_classes or images[index]
    ]


def confusions(results: PerImage) -> tuple[list[str], list[list[int]], list[Confusion]]:
    """The matrix's classes, the matrix, and the commonest mistakes."""
    cells = collections.Counter(zip(results.labels.tolist(), results.predicted.tolist(), strict=True))
    mistakes = [(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
    by_need = [index for pair, _ in mistakes for index in pair] + list(range(results.candidate_classes))
    shown = sorted(list(dict.fromkeys(by_need))[:MATRIX_CLASSES])
    return (
        [results.classes[index] for index in shown],
        [[cells[label, predicted] for predicted in shown] for label in shown],
        [
            Confusion(label=results.classes[label], predicted=results.classes[predicted], images=count)
            for (label, predicted), count in mistakes[:_CONFUSIONS]
        ],
    )


def calibration(results: PerImage) -> list[CalibrationBin]:
    tenths = np.minimum(results.confidence * 10, 9).astype(int)
    return [
        CalibrationBin(
            images=int(members.sum()),
            confidence=float(results.confidence[members].mean()),
            accuracy=float(results.right[members].mean()),
        )
        for members in (tenths == tenth for tenth in np.unique(tenths))
    ]


def _data_url(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(thumbnail(content, _THUMBNAIL_SIDE)).decode()}"


def _look_up(dataset: Dataset, split: str, ids: set[int]) -> dict[int, tuple[str, str]]:
    """The path and the thumbnail of each image."""
    entries = [entry for entry in catalog.examples(dataset, split) if entry.id in ids] if ids else []
    thumbnails = {}
    for entry in entries:
        try:
            if entry.is_file:
                thumbnails[entry.id] = _data_url(storage.read_bytes(entry.path))
        except (OSError, UnreadableImage):
            continue  # It has changed since ingest. The records still hold it.
    wanted, searched = ids - thumbnails.keys(), 0
    for shard in dataset.splits[split].shards:
        if not wanted or searched > _SEARCHED_BYTES:
            break
        for image in map(StoredImage.parse, read_shard(shard.location)):
            searched += len(image.content)
            if image.id in wanted:
                wanted.remove(image.id)
                thumbnails[image.id] = _data_url(image.content)
    return {entry.id: (entry.path, thumbnails.get(entry.id, "")) for entry in entries}


def _pictures(dataset: Dataset, wanted: Sequence[tuple[str, int, str, str, float]]) -> list[Picture]:
    """`wanted` holds each image's split, id, label, predicted class and confidence."""
    found: dict[int, tuple[str, str]] = {}
    for split in {split for split, *_ in wanted}:
        found |= _look_up(dataset, split, {image for its_split, image, *_ in wanted if its_split == split})
    return [
        Picture(
            path=found[image][0],
            label=label,
            predicted=predicted,
            confidence=confidence,
            thumbnail=found[image][1],
        )
        for _, image, label, predicted, confidence in wanted
        if image in found
    ]


def gather(results: PerImage, dataset: Dataset, training: TrainingSummary) -> Details:
    served_right = results.served.predicted == results.labels if results.served else False
    regressed = np.flatnonzero(served_right & ~results.right)
    surest = regressed[np.argsort(-results.confidence[regressed], kind="stable")[:_PICTURES]]
    names = results.classes
    regressions = [
        (
            records.TEST,
            int(results.ids[row]),
            names[results.labels[row]],
            names[results.predicted[row]],
            float(results.confidence[row]),
        )
        for row in surest
    ]
    # Never from the test split: weeding that by the model's mistakes would flatter the model.
    suspects = [
        (suspect.split, suspect.id, suspect.label, suspect.predicted, suspect.confidence)
        for suspect in training.suspects
        if suspect.split != records.TEST
    ]
    matrix_classes, matrix, mistakes = confusions(results)
    return Details(
        classes=class_rows(results, dataset.splits[records.TRAIN].class_counts),
        matrix_classes=matrix_classes,
        matrix=matrix,
        confusions=mistakes,
        calibration=calibration(results),
        temperature=training.temperature,
        epochs=training.epochs,
        best_epoch=training.best_epoch,
        stopped_because=training.stopped_because,
        splits={name: split.count for name, split in dataset.splits.items()},
        changes=dataset.changes,
        suspects=_pictures(dataset, suspects[:_PICTURES]),
        regressions=_pictures(dataset, regressions),
        regression_count=len(regressed),
    )
