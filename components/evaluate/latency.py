"""Times exports on this machine, for the gate's rule on `model.max_latency_ms`."""

import functools
import time
from collections.abc import Callable

import tensorflow as tf

from components.artifacts.model_card import ModelCard
from components.evaluate.gate.answer_rules import Latency
from components.registry.loading import load_model

_TURNS = 10


def _classify_one_image(model_dir: str) -> Callable[[], object]:
    """Returns a call of the export on pixels, since the limit leaves out the decoding of a file."""
    model = load_model(model_dir)
    architecture = ModelCard.of(model_dir).architecture
    [image_spec] = model.signatures["classify"].structured_input_signature[1].values()
    usual_shape = [1, *architecture.shape, architecture.channels]
    shape = [given or usual for given, usual in zip(image_spec.shape, usual_shape, strict=False)]
    image = tf.random.stateless_uniform(shape, seed=[0, 0])
    return functools.partial(_classify, model, image)


def _classify(model: tf.Module, image: tf.Tensor) -> object:
    return model.signatures["classify"](image)["probabilities"].numpy()


def _milliseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - began)


def measure_latency(limit: float, candidate_dir: str, served_dir: str | None) -> Latency:
    """Times both models in turns. Each one's quickest call counts, which other work sways least."""
    with tf.device("CPU"):
        calls = [_classify_one_image(folder) for folder in (candidate_dir, served_dir) if folder]
        turns = [[_milliseconds(call) for call in calls] for _ in range(_TURNS)]
    quickest = [min(times) for times in zip(*turns, strict=True)]
    return Latency(limit, candidate=quickest[0], served=quickest[1] if served_dir else None)
