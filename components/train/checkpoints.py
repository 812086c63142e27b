"""Checkpoints of unfinished training, one file each."""

import re
from typing import NamedTuple

import numpy as np
import pydantic

from components import progress, storage
from components.array_files import load_arrays, save_arrays
from components.train.job_spec import in_order, numbered
from components.train.summary import Epoch, Suspect

_NAME = re.compile(r"step-(\d+)\.npz")
_KEPT = 2


class TrainingState(pydantic.BaseModel):
    """All that the loop knows, apart from tensors."""

    # The data, the settings and the recipe that this state belongs to.
    identity: str
    step: int = 0
    seconds: float = 0.0
    epochs: list[Epoch] = []
    best_epoch: int = 0
    best_loss: float | None = None
    temperature: float = 1.0
    validation_suspects: list[Suspect] = []
    stopped_because: str | None = None


class Checkpoint(NamedTuple):
    state: TrainingState
    variables: list[np.ndarray]
    best_weights: list[np.ndarray]


def _newest_first(folder: str) -> list[str]:
    return [
        storage.join(folder, name) for name in reversed(storage.list_names(folder)) if _NAME.fullmatch(name)
    ]


def save_checkpoint(folder: str, checkpoint: Checkpoint) -> None:
    location = storage.join(folder, f"step-{checkpoint.state.step:09d}.npz")
    state = np.frombuffer(checkpoint.state.model_dump_json().encode(), np.uint8)
    arrays = numbered(checkpoint.variables, "variable") | numbered(checkpoint.best_weights, "best")
    save_arrays(location, {"state": state, **arrays})
    # Any with a higher step are torn, or another recipe's.
    locations = _newest_first(folder)
    position = locations.index(location)
    for other in locations[:position] + locations[position + _KEPT :]:
        storage.remove(other)


def latest_checkpoint(folder: str, identity: str) -> Checkpoint | None:
    for location in _newest_first(folder):
        try:
            arrays = load_arrays(location)
            state = TrainingState.model_validate_json(arrays["state"].tobytes())
        except (ValueError, KeyError, OSError):
            progress.warn(f"Skipped the damaged checkpoint {location}.")
            continue
        if state.identity == identity:
            return Checkpoint(state, in_order(arrays, "variable"), in_order(arrays, "best"))
        progress.warn(f"Skipped {location}, a checkpoint of other data or of another batch or precision.")
    return None
