"""The images that the report shows, with their paths and thumbnails."""

import base64
import contextlib

import numpy as np

from components.artifacts import catalog, records
from components.artifacts.dataset import Dataset
from components.artifacts.evaluation import Picture
from components.artifacts.records import StoredImage, read_shard
from components.artifacts.training import Suspect, TrainingSummary
from components.evaluate.gate.per_image import PerImage
from components.images.decoding import UnreadableImage, thumbnail
from components.io import storage

_PICTURES = 14
_THUMBNAIL_SIZE = 144
# How much of a split's records is searched for images that have no file of their own.
_SEARCHED_BYTES = 128_000_000


def _data_url(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(thumbnail(content, _THUMBNAIL_SIZE)).decode()}"


def _look_up(dataset: Dataset, split: str, ids: set[int]) -> dict[int, tuple[str, str]]:
    """The path and the thumbnail of each image."""
    entries = [entry for entry in catalog.examples(dataset, split) if entry.id in ids]
    thumbnails = {}
    for entry in entries:
        # The file may have gone since ingest, but the records still hold the image.
        with contextlib.suppress(OSError, UnreadableImage):
            if entry.is_file:
                thumbnails[entry.id] = _data_url(storage.read_bytes(entry.path))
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


def _pictures(dataset: Dataset, wanted: list[Suspect]) -> list[Picture]:
    found: dict[int, tuple[str, str]] = {}
    for split in {image.split for image in wanted}:
        found |= _look_up(dataset, split, {image.id for image in wanted if image.split == split})
    return [
        Picture(
            path=found[image.id][0],
            thumbnail=found[image.id][1],
            **image.model_dump(include={"label", "predicted", "confidence"}),
        )
        for image in wanted
        if image.id in found
    ]


def suspects(dataset: Dataset, training: TrainingSummary) -> list[Picture]:
    """Never from the test split: weeding that by the model's mistakes would flatter the model."""
    return _pictures(
        dataset, [image for image in training.suspects if image.split != records.TEST][:_PICTURES]
    )


def regressions(dataset: Dataset, results: PerImage) -> list[Picture]:
    """The candidate's surest mistakes among the images that the served model gets right."""
    rows = np.flatnonzero(results.regressed)
    surest = [
        Suspect(
            id=int(results.ids[row]),
            split=records.TEST,
            label=results.classes[results.labels[row]],
            predicted=results.classes[results.predicted[row]],
            confidence=results.confidence[row],
        )
        for row in rows[np.argsort(-results.confidence[rows], kind="stable")[:_PICTURES]]
    ]
    return _pictures(dataset, surest)
