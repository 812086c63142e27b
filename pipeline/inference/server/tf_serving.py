"""The answers of TF Serving's REST protocol."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

from components.artifacts.tags import NO_COLUMN
from pipeline.inference.predictor import Prediction, Predictor
from pipeline.inference.server.predict_request import PredictRequest


def _outputs(prediction: Prediction) -> dict[str, Any]:
    """Returns what the signatures give for one image."""
    if prediction.error:
        return {"error": prediction.error}
    classes = list(prediction.probabilities)
    outputs: dict[str, Any] = {
        "labels": prediction.label or "",
        "classes": NO_COLUMN if prediction.label is None else classes.index(prediction.label),
        "probabilities": list(prediction.probabilities.values()),
        "needs_review": prediction.needs_review,
        "unfamiliar": prediction.unfamiliar,
    }
    if prediction.tags is not None:
        outputs["tags"] = [name in prediction.tags for name in classes]
    if prediction.anomaly_score is not None:
        outputs["anomaly_score"] = prediction.anomaly_score
    return outputs


def predict_response(request: PredictRequest, predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Returns the answer. TF Serving fails a request for one bad image; here only if none is good."""
    if all(prediction.error for prediction in predictions):
        raise ValueError(f"Image 0 of the batch is refused: {predictions[0].error}")
    rows = list(map(_outputs, predictions))
    if request.by_row:
        return {"predictions": rows}
    names = dict.fromkeys(name for row in rows for name in row)
    return {"outputs": {name: [row.get(name) for row in rows] for name in names}}


def status_response(predictor: Predictor) -> dict[str, Any]:
    status = {"error_code": "OK", "error_message": ""}
    return {
        "model_version_status": [{"version": str(predictor.version), "state": "AVAILABLE", "status": status}]
    }


def metadata_response(predictor: Predictor, name: str) -> dict[str, Any]:
    graph = saved_model_pb2.SavedModel.FromString(predictor.graph).meta_graphs[0]
    signatures = {
        key: json_format.MessageToDict(
            signature, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for key, signature in graph.signature_def.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(predictor.version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }
