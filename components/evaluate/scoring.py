"""Scores the test split on Beam. Each shard is read once, and a baseline is asked only about new shards.

A model with a frozen backbone is asked only where its stored embeddings leave the answer in doubt.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
from apache_beam.utils.shared import Shared

from components.artifacts.catalog import CatalogEntry
from components.artifacts.dataset import Shard, Split
from components.artifacts.records import StoredImage, read_shard
from components.errors import EverlensError
from components.evaluate.gate.per_image import Baseline, PerImage
from components.io import storage
from components.io.arrays import load_arrays, save_arrays
from components.registry.loading import load_model
from components.registry.versions import FileRecord

_PIXELS_A_BATCH = 32 * 224 * 224
_LARGEST_BATCH = 256
# Stored embeddings are rounded, so where the second class has this share of the first, the export decides.
_NEAR_TIE = 0.7


def model_digest(files: Mapping[str, FileRecord]) -> str:
    """Version numbers will not do: a candidate has none, and a rollback gives a model a new one."""
    contents = sorted((name, file.sha256) for name, file in files.items())
    return hashlib.sha256(repr((tf.__version__, contents)).encode()).hexdigest()


def prediction_key(digest: str, shard: Shard) -> str:
    """A shard is never rewritten under its name."""
    return f"{digest}-{shard.location.rpartition('/')[2]}"


def load_predictions(location: str) -> dict[str, np.ndarray]:
    """For each key, the column of highest probability for each image. A damaged file holds nothing."""
    # zipfile reports damage with errors of many kinds.
    with contextlib.suppress(Exception):
        return load_arrays(location)
    return {}


@dataclasses.dataclass(frozen=True)
class ScoredModel:
    model_dir: str
    # Today's names for the columns of its `probabilities`.
    classes: list[str]
    image_size: int
    digest: str
    # None for the candidate.
    version: int | None = None
    # By the image's id, as its stored embedding gives them.
    estimates: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class _Task:
    shard: str
    target: str
    # By the model's number: its best column for each image, where an earlier evaluation found them.
    known: dict[int, np.ndarray]


class _Loaded:
    """The models of one process, each loaded when first asked. `Shared` refers to it weakly."""

    def __init__(self) -> None:
        self.model = functools.cache(load_model)


class _ScoreShard(beam.DoFn):
    """Writes one file of results a shard, whole, so that a retried bundle cannot count an image twice."""

    def __init__(self, scored_models: Sequence[ScoredModel], classes: Sequence[str]) -> None:
        index = {name: number for number, name in enumerate(classes)}
        self._index = index
        self._scored_models = scored_models
        self._columns = [
            np.array([index[name] for name in scored_model.classes]) for scored_model in scored_models
        ]
        largest = max(scored_model.image_size for scored_model in scored_models)
        self._batch_size = min(_LARGEST_BATCH, max(1, _PIXELS_A_BATCH // largest**2))
        self._shared = Shared()

    def setup(self) -> None:
        self._loaded = self._shared.acquire(_Loaded)

    def _best(self, model: int, probabilities: np.ndarray, known_to: int) -> np.ndarray:
        allowed = np.isin(self._columns[model], self._columns[known_to])
        return self._columns[model][np.where(allowed, probabilities, -1).argmax(axis=1)]

    def _probabilities(
        self, model: int, batch: list[bytes], ids: list[int], known: np.ndarray | None
    ) -> np.ndarray:
        scored_model, classes = self._scored_models[model], len(self._columns[model])
        if known is not None:
            return known[:, None] == np.arange(classes)
        found = np.array([scored_model.estimates.get(image, np.ones(classes)) for image in ids], np.float32)
        ranked = np.sort(np.pad(found, ((0, 0), (1, 0))), axis=1)
        is_missing = [image not in scored_model.estimates for image in ids]
        if len(doubted := np.flatnonzero(is_missing | (ranked[:, -2] >= _NEAR_TIE * ranked[:, -1]))):
            signature = self._loaded.model(scored_model.model_dir).signatures["examples"]
            found[doubted] = signature(examples=tf.constant([batch[row] for row in doubted]))["probabilities"]
        return np.nan_to_num(found)

    def _score(self, batch: list[bytes], known: Mapping[int, np.ndarray]) -> dict[str, np.ndarray]:
        images = [StoredImage.parse(serialised) for serialised in batch]
        ids = [image.id for image in images]
        ours, *others = (
            self._probabilities(model, batch, ids, known.get(model))
            for model in range(len(self._scored_models))
        )
        ranked = np.sort(np.pad(ours, ((0, 0), (1, 0))), axis=1)
        scores = {
            "ids": np.array(ids, np.int64),
            "labels": np.array([self._index[image.label] for image in images]),
            "predicted": self._best(0, ours, known_to=0),
            "confidence": ranked[:, -1].copy(),
            "runner_up": ranked[:, -2].copy(),
        }
        for model, probabilities in enumerate((ours, *others)):
            scores[f"column_{model}"] = probabilities.argmax(axis=1).astype(np.int32)
        for baseline, theirs in enumerate(others, start=1):
            scores[f"predicted_{baseline}"] = self._best(baseline, theirs, known_to=baseline)
            scores[f"choice_{baseline}"] = self._best(baseline, theirs, known_to=0)
            scores[f"candidate_choice_{baseline}"] = self._best(0, ours, known_to=baseline)
        return scores

    def process(self, task: _Task) -> None:
        examples, size = read_shard(task.shard), self._batch_size
        parts = []
        for number, batch in enumerate(iter(lambda: list(itertools.islice(examples, size)), [])):
            rows = slice(number * size, number * size + len(batch))
            parts.append(self._score(batch, {model: best[rows] for model, best in task.known.items()}))
        save_arrays(task.target, _joined(parts))


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def _collected(shards: Sequence[Shard], targets: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    for shard, target in zip(shards, targets, strict=True):
        scores = load_arrays(target)
        if (found := len(scores.get("ids", ()))) != shard.count:
            raise EverlensError(
                f"{shard.location} holds {found:,} images and should hold {shard.count:,}. "
                "Delete it, and run again."
            )
        yield scores


def _known(
    earlier: Mapping[str, np.ndarray], scored_models: Sequence[ScoredModel], shard: Shard
) -> dict[int, np.ndarray]:
    """A baseline with a class that the candidate lacks is asked again, since its second choices count."""
    candidate, *baselines = scored_models
    return {
        number: earlier[key]
        for number, baseline in enumerate(baselines, start=1)
        if (key := prediction_key(baseline.digest, shard)) in earlier
        and set(baseline.classes) <= set(candidate.classes)
    }


def score(
    pipeline: beam.Pipeline,
    test: Split,
    entries: Mapping[int, CatalogEntry],
    candidate: ScoredModel,
    baselines: Sequence[ScoredModel],
    scratch: str,
    predictions_file: str,
) -> PerImage:
    """`baselines` are the served version and then the anchor, if any. Workers write to `scratch`."""
    scored_models = [candidate, *baselines]
    classes = list(
        dict.fromkeys(itertools.chain(*(each.classes for each in scored_models), test.class_counts))
    )
    shards = [shard for shard in test.shards if shard.count]
    targets = [storage.join(scratch, f"{number}.npz") for number in range(len(shards))]
    earlier = load_predictions(predictions_file)
    tasks = [
        _Task(shard.location, target, _known(earlier, scored_models, shard))
        for shard, target in zip(shards, targets, strict=True)
    ]
    with pipeline:
        _ = (
            pipeline
            | "Shards" >> beam.Create(tasks)
            | "Score" >> beam.ParDo(_ScoreShard(scored_models, classes))
        )
    parts = list(_collected(shards, targets))
    storage.remove(scratch)
    best_columns = {
        prediction_key(scored_model.digest, shard): part[f"column_{number}"]
        for number, scored_model in enumerate(scored_models)
        for shard, part in zip(shards, parts, strict=True)
    }
    save_arrays(predictions_file, best_columns)
    scores = _joined(parts)

    def column(name: str) -> np.ndarray:
        return scores[name] if shards else np.zeros(0, np.int64)

    served, anchor, *_ = [
        Baseline(
            version=baseline.version or 0,
            shared=np.isin(classes, list(set(baseline.classes) & set(candidate.classes))),
            predicted=column(f"predicted_{number}"),
            choice=column(f"choice_{number}"),
            candidate_choice=column(f"candidate_choice_{number}"),
        )
        for number, baseline in enumerate(baselines, start=1)
    ] + [None, None]
    listed = [entries[image] for image in column("ids").tolist()]
    return PerImage(
        classes=classes,
        candidate_classes=len(candidate.classes),
        ids=column("ids"),
        labels=column("labels"),
        added=np.array([entry.added for entry in listed], np.int64),
        groups=np.unique([entry.cluster or entry.id for entry in listed], return_inverse=True)[1],
        similarity=np.array([entry.similarity for entry in listed], np.float32),
        predicted=column("predicted"),
        confidence=column("confidence"),
        runner_up=column("runner_up"),
        served=served,
        anchor=anchor,
    )
