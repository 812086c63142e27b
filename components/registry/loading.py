"""Loads an exported model into TensorFlow, and asks it about stored images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from components.artifacts import records
from components.errors import EverlensError
from components.io import record_files, storage

_BATCH = 32


def load_model(model_dir: str) -> Any:
    with storage.local_folder(model_dir) as folder:
        try:
            return tf.saved_model.load(folder)
        except (tf.errors.OpError, OSError, ValueError) as error:
            raise EverlensError(f"TensorFlow cannot load the model {model_dir}: {error}") from error


def probabilities_of(model_dir: str, images: Sequence[bytes]) -> np.ndarray:
    """`images` are encoded as the records hold them."""
    model = load_model(model_dir)
    examples = [record_files.example({records.ENCODED: image}) for image in images]
    batches = (tf.constant(examples[start : start + _BATCH]) for start in range(0, len(examples), _BATCH))
    answers = (model.signatures["examples"](examples=batch)["probabilities"] for batch in batches)
    return np.nan_to_num(np.concatenate(list(answers)))
