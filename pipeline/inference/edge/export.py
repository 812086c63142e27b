"""Writes an edge file only after it has been run beside the SavedModel on the test images."""

import importlib
import importlib.util
import itertools
import os
import tempfile
from collections.abc import Callable

import numpy as np

from components.artifacts import ledger
from components.artifacts.decisions import DecisionRule
from components.artifacts.records import StoredImage
from components.errors import EverlensError, InvalidError
from components.ingest.store.index import Index
from components.io import storage, tables
from components.io.processes import silenced
from components.io.root import Root
from components.io.wording import counted, percent
from components.registry.serving import published_model
from components.settings import Settings
from components.tasks import Runner
from pipeline.engines.local.paths import plain_path
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Predictor
from pipeline.inference.results import EdgeFormat, ExportResult

LEAST_AGREEMENT = 0.995
# Rounding moves a float file's probabilities by far less. On easy images a wrong graph could still agree.
_LARGEST_DIFFERENCE = 0.01
_MOST_IMAGES, _BATCH = 2000, 8
_PACKAGES = {"onnx": ("onnx", "onnxruntime", "tf2onnx"), "litert": ("ai_edge_litert",)}


def _test_images(root: Root) -> tuple[list[StoredImage], list[str]]:
    """With their labels."""
    accepted, labels = ledger.load(root), {}
    if accepted:
        pictures = accepted.pictures
        is_tested = tables.column(pictures, "live") & tables.equals(pictures, "split", ledger.TEST)
        # Ids are digests, so the lowest are a random sample.
        labels = dict(
            itertools.islice(
                tables.rows(pictures.filter(is_tested).sort_by("id"), "id", "label"), _MOST_IMAGES
            )
        )
    if not (images := list(Index.load(root).images(set(labels)))):
        raise EverlensError(
            f"An export is tried on the test images, and {root.location} holds none. "
            "`everlens check` stores them again, provided that the root has its state/ folder."
        )
    return images, [labels[image.id] for image in images]


def _both_answers(
    predictor: Predictor,
    runtime: Callable[[list[bytes]], np.ndarray],
    images: list[StoredImage],
    runner: Runner,
) -> tuple[np.ndarray, np.ndarray]:
    """The SavedModel's probabilities, and the file's."""
    saved: list[list[float]] = []
    converted: list[np.ndarray] = []

    def run_batch(number: int) -> None:
        contents = [image.content for image in images[number * _BATCH : (number + 1) * _BATCH]]
        with silenced():
            predictions = predictor.predict(Upload(None, content) for content in contents)
            saved.extend(list(prediction.probabilities.values()) for prediction in predictions)
            converted.extend(runtime(contents))

    runner(run_batch, -(-len(images) // _BATCH))
    return np.array(saved), np.array(converted)


def _convert(
    model_dir: str, predictor: Predictor, file: str, format: EdgeFormat, int8: bool
) -> Callable[[list[bytes]], np.ndarray]:
    """Gives a function that runs the file on stored images."""
    from pipeline.inference.edge import graph

    converter, card = importlib.import_module(f"{__package__}.{format}_file"), predictor.card
    module = graph.portable_module(plain_path(model_dir))
    try:
        converter.write(module, graph.metadata(card, predictor.version), file, int8=int8)
        runtime, view = converter.runtime(file), graph.viewer(card.architecture)
    except Exception as error:  # Converters raise errors of all kinds.
        raise EverlensError(f"{card.architecture.name} cannot be exported to {format}: {error}") from error
    return lambda contents: runtime(view(contents))


def export(
    settings: Settings, location: str, format: EdgeFormat, version: int | None, int8: bool, runner: Runner
) -> ExportResult:
    if format not in _PACKAGES:
        raise InvalidError(f"The format is {' or '.join(_PACKAGES)}; got {format!r}.")
    if not all(map(importlib.util.find_spec, _PACKAGES[format])):
        raise InvalidError(f"This format needs an extra. Install it with: pip install 'everlens[{format}]'")
    root = Root(settings.root)
    version, model_dir = published_model(root, version)
    images, labels = _test_images(root)
    with tempfile.TemporaryDirectory(prefix="everlens-") as scratch:
        file = os.path.join(scratch, f"model.{format}")
        with silenced():
            predictor = Predictor(model_dir, version)
            runtime = _convert(model_dir, predictor, file, format, int8)
        saved, converted = _both_answers(predictor, runtime, images, runner)
        card = predictor.card
        theirs, ours = map(DecisionRule.of(card).labels, (saved, converted))
        agreement, difference = float(np.mean(theirs == ours)), float(np.abs(saved - converted).max())
        if not int8 and not (agreement >= LEAST_AGREEMENT and difference <= _LARGEST_DIFFERENCE):
            raise EverlensError(
                f"Nothing was written: the {format} file agrees with the SavedModel on "
                f"{percent(agreement)} of {counted(len(images), 'test image')}, and its probabilities "
                f"differ by up to {difference:.2g}. Try the other format."
            )
        storage.copy_file(file, location)
        classes = np.array(card.classes_today(settings.data.rename, set(labels)))
        return ExportResult(
            file=location,
            bytes=os.path.getsize(file),
            version=version,
            format=format,
            int8=int8,
            images=len(images),
            agreement=agreement,
            accuracy=np.mean(classes[ours] == labels),
            saved_model_accuracy=np.mean(classes[theirs] == labels),
        )
