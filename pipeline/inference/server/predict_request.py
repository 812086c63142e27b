"""A request of TF Serving's REST protocol. A malformed one raises ValueError. It imports no TensorFlow."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import message

from components.artifacts import records
from components.io.record_files import parse_example
from pipeline.inference.inputs import Upload
from pipeline.inference.server.limits import MOST_IMAGES

DEFAULT_SIGNATURE = "serving_default"
_INPUTS = {DEFAULT_SIGNATURE: "image_bytes", "classify": "image", "examples": "examples"}


class PredictRequest(NamedTuple):
    # Files, or for `classify` pixels.
    images: list[Upload] | np.ndarray
    # Whether they came as `instances`, and not as `inputs`.
    by_row: bool


def parse_request(body: bytes) -> PredictRequest:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The body is not JSON ({error}). To send a bare image, use POST /predict") from None
    if not isinstance(fields, dict) or ("instances" in fields) == ("inputs" in fields):
        raise ValueError(
            'The body needs either "instances" or "inputs", such as {"instances": [{"b64": "..."}]}'
        )
    signature = fields.get("signature_name") or DEFAULT_SIGNATURE
    if not isinstance(signature, str) or signature not in _INPUTS:
        raise ValueError(f"signature_name must be one of {', '.join(_INPUTS)}")

    def unnamed(value: Any) -> Any:
        return value.get(_INPUTS[signature], value) if isinstance(value, dict) else value

    by_row = "instances" in fields
    values = fields["instances"] if by_row else unnamed(fields["inputs"])
    if not isinstance(values, list) or not values:
        raise ValueError(f"The input {_INPUTS[signature]} must be a list, with one entry for each image")
    values = list(map(unnamed, values))
    if signature == "classify":
        return PredictRequest(np.array(values, np.float32), by_row)
    # One more than the limit is enough for the request to be refused.
    files = [_as_file(value, signature) for value in values[: MOST_IMAGES + 1]]
    return PredictRequest(files, by_row)


def _as_file(value: Any, signature: str) -> Upload:
    text = value.get("b64") if isinstance(value, dict) else None
    if not isinstance(text, str):
        return Upload(None, error='it is not of the form {"b64": "..."}')
    try:
        text = "".join(text.split()).rstrip("=")
        padding = "=" * (-len(text) % 4)
        content = base64.b64decode(text + padding, altchars=b"-_", validate=True)
    except ValueError:
        return Upload(None, error="it is not Base64")
    if signature == DEFAULT_SIGNATURE:
        return Upload(None, content)
    try:
        return Upload(None, parse_example(content).features.feature[records.ENCODED].bytes_list.value[0])
    except (message.DecodeError, IndexError):
        return Upload(None, error=f"it is no tf.Example with the feature {records.ENCODED}")
