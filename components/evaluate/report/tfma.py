"""Writes the results as a TFMA evaluation, for `tfma.load_eval_result` and TFMA's viewers."""

from collections.abc import Iterable, Mapping

import numpy as np
from google.protobuf import json_format
from tensorflow_model_analysis import version
from tensorflow_model_analysis.proto import config_pb2, metrics_for_slice_pb2, validation_result_pb2

from components.artifacts import records
from components.evaluate.gate.per_image import PerImage
from components.io import storage
from components.io.record_files import frame


def _write_records(location: str, messages: Iterable[bytes]) -> None:
    storage.write_bytes(location, b"".join(map(frame, messages)))


def _slice(class_name: str | None, images: int, right: Mapping[str, int]) -> bytes:
    metrics = metrics_for_slice_pb2.MetricsForSlice()
    metrics.slice_key.SetInParent()
    if class_name is not None:
        metrics.slice_key.single_slice_keys.add(column=records.TEXT, bytes_value=class_name.encode())

    def add(name: str, model: str, value: float, *, is_diff: bool = False) -> None:
        entry = metrics.metric_keys_and_values.add(
            key={"name": name, "model_name": model, "is_diff": is_diff}
        )
        entry.value.double_value.value = value

    for model, count in right.items():
        add("example_count", model, images)
        add("accuracy", model, count / images)
    if "baseline" in right:
        add("accuracy", "candidate", (right["candidate"] - right["baseline"]) / images, is_diff=True)
    return metrics.SerializeToString()


def write(folder: str, results: PerImage, model_dirs: Mapping[str, str], *, blessed: bool) -> None:
    """`model_dirs` names the candidate, then the baseline and the anchor as far as they were scored."""
    scored = [each.predicted for each in (results, results.served, results.anchor) if each is not None]
    right = {
        model: results.by_class(predicted == results.labels)
        for model, predicted in zip(model_dirs, scored, strict=True)
    }
    images = results.by_class()
    overall = {model: counts.sum() for model, counts in right.items()}
    slices = [_slice(None, len(results), overall)] if len(results) else []
    for index in np.flatnonzero(images):
        in_class = {model: counts[index] for model, counts in right.items()}
        slices.append(_slice(results.classes[index], images[index], in_class))
    _write_records(storage.join(folder, "metrics-00000-of-00001.tfrecord"), slices)

    validation = validation_result_pb2.ValidationResult(validation_ok=blessed)
    _write_records(storage.join(folder, "validations.tfrecord"), [validation.SerializeToString()])

    models = [
        config_pb2.ModelSpec(
            name=model, signature_name="examples", label_key=records.TEXT, is_baseline=model == "baseline"
        )
        for model in model_dirs
    ]
    slicing = [config_pb2.SlicingSpec(), config_pb2.SlicingSpec(feature_keys=[records.TEXT])]
    run = config_pb2.EvalRun(
        eval_config=config_pb2.EvalConfig(model_specs=models, slicing_specs=slicing),
        version=version.VERSION,
        file_format="tfrecords",
        model_locations=model_dirs,
    )
    storage.write_bytes(storage.join(folder, "eval_config.json"), json_format.MessageToJson(run).encode())
