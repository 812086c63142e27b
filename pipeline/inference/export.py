"""`everlens export`: writes a published version, or a student of it, with its client."""

import importlib.resources
import importlib.util
import os
import posixpath
import tempfile
from typing import TYPE_CHECKING, Any

from components.artifacts.model_card import ModelCard
from components.artifacts.records import StoredImage
from components.errors import InvalidError
from components.io import ownership, storage
from components.io.processes import silenced
from components.io.root import Root
from components.io.wording import printable
from components.registry.serving import published_model
from components.settings import Settings
from components.tasks import Runner
from pipeline.inference import edge
from pipeline.inference.edge.tag_agreement import TagTrial
from pipeline.inference.edge.trial import accuracies, anomaly_figures
from pipeline.inference.edge.trial_images import trial_images
from pipeline.inference.predictor import open_model
from pipeline.inference.results import EdgeFormat, ExportResult, StudentWishes

# It loads TensorFlow, which a refusal need not wait for.
if TYPE_CHECKING:
    from pipeline.inference.edge.conversion import Converted, Converter

CLIENT_FILE = "everlens_client.py"
# Validation and training images make up for missing test images. An int8 file differs, so it needs more.
_WANTED_IMAGES = 100
_WANTED_FOR_INT8 = 500
_WANTED_FOR_ANOMALIES = 20
_PACKAGES = {"onnx": ("onnx", "onnxruntime", "tf2onnx"), "litert": ("ai_edge_litert",)}
# Timings vary by about this much.
_CLEARLY_FASTER = 0.9


def _images_to_try(root: Root, card: ModelCard, int8: bool) -> tuple[list[StoredImage], list[str]]:
    if card.task.finds_anomalies:
        # Its scores are compared, and a wrong graph cannot get even a few of those right.
        return trial_images(root, _WANTED_FOR_ANOMALIES, fewest=1)
    return trial_images(root, _WANTED_FOR_INT8 if int8 else _WANTED_IMAGES)


def _write_client(location: str, warnings: list[str]) -> str | None:
    """Writes the client beside the file, and returns its place. One that the user has changed stays."""
    client = storage.join(posixpath.dirname(location), CLIENT_FILE)
    try:
        ownership.write(client, importlib.resources.files(edge).joinpath("client.py").read_bytes())
    except InvalidError:
        warnings.append(f"{printable(client)} is not as Everlens wrote it, so it was left as it is.")
        return None
    return client


def _speed_warnings(converted: "Converted") -> list[str]:
    if converted.float_latency_ms and converted.latency_ms > _CLEARLY_FASTER * converted.float_latency_ms:
        return [
            f"On this machine the int8 file is no faster than the float one: {converted.latency_ms:.3g} ms "
            f"against {converted.float_latency_ms:.3g}. It is smaller, and may be faster on your device."
        ]
    return []


def _write(
    converted: "Converted", card: ModelCard, converter: "Converter", location: str, **fields: Any
) -> ExportResult:
    trial = converted.trial
    warnings = [*fields.pop("warnings", []), *_speed_warnings(converted)]
    ownership.copy_file(converted.file, location)
    client = _write_client(location, warnings)
    accuracy, saved_model_accuracy = accuracies(trial, card, converter.test_labels, converter.data)
    result = ExportResult(
        file=location,
        bytes=os.path.getsize(converted.file),
        version=converter.version,
        task=card.task.name,
        format=converter.format,
        int8=converted.is_int8,
        images=len(converter.images),
        agreement=1 - trial.is_changed.mean(),
        tag_agreement=trial.tag_agreement if isinstance(trial, TagTrial) else None,
        test_images=len(converter.test_labels),
        accuracy=accuracy,
        saved_model_accuracy=saved_model_accuracy,
        latency_ms=converted.latency_ms,
        float_latency_ms=converted.float_latency_ms,
        float_layers=converted.float_layers,
        client=client,
        warnings=warnings,
        **anomaly_figures(trial),
    )
    return result.model_copy(update=fields)


def export(
    settings: Settings,
    location: str,
    format: EdgeFormat,
    version: int | None,
    int8: bool,
    runner: Runner,
    wishes: StudentWishes | None = None,
) -> ExportResult:
    """Writes the version itself, or with `wishes` a student of it."""
    if format not in _PACKAGES:
        raise InvalidError(f"The format is {' or '.join(_PACKAGES)}; got {format!r}.")
    if not all(map(importlib.util.find_spec, _PACKAGES[format])):
        raise InvalidError(f"This format needs an extra. Install it with: pip install 'everlens[{format}]'")
    if posixpath.basename(location) == CLIENT_FILE:
        raise InvalidError(
            f"-o: {CLIENT_FILE} is the name of the client beside the model. Name another file."
        )
    root = Root(settings.root)
    version, model_dir = published_model(root, version)
    model = open_model(model_dir)
    images, test_labels = _images_to_try(root, model.card, int8 or wishes is not None)
    with silenced():
        from pipeline.inference.edge.conversion import Converter
        from pipeline.inference.student.export import small_file

    with tempfile.TemporaryDirectory(prefix="everlens-") as scratch:
        converter = Converter(
            root, settings.data, version, format, int8, images, test_labels, scratch, runner
        )
        if wishes is None:
            return _write(converter.convert_published(model), model.card, converter, location)
        small = small_file(model, converter, settings.train, wishes)
        return _write(small.converted, small.card, converter, location, **small.fields)
