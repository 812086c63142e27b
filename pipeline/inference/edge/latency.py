"""How long a model takes for one image on this machine's processor, without decoding it."""

import time
from collections.abc import Callable

import numpy as np

from components.artifacts.model_card import Architecture

_WARM_UP_CALLS = 2
_FEWEST_CALLS = 10
_SECONDS = 0.5
# Other work on the machine only ever adds time, so the quicker calls say more than the usual one.
_QUANTILE = 0.25
_TURNS = 5


def noise_image(architecture: Architecture) -> np.ndarray:
    return np.random.default_rng(0).integers(
        0, 256, (1, *architecture.shape, architecture.channels), np.uint8
    )


def latency_ms(answer: Callable[[np.ndarray], object], image: np.ndarray) -> float:
    for _ in range(_WARM_UP_CALLS):
        answer(image)
    times: list[float] = []
    while len(times) < _FEWEST_CALLS or sum(times) < _SECONDS:
        began = time.perf_counter()
        answer(image)
        times.append(time.perf_counter() - began)
    return round(1000 * float(np.quantile(times, _QUANTILE)), 3)


def best_in_turns(*timers: Callable[[], float]) -> list[float]:
    """Returns each timer's best time. A machine's speed drifts, so only times of the same moments compare."""
    turns = [[timer() for timer in timers] for _ in range(_TURNS)]
    return [min(times) for times in zip(*turns, strict=True)]
