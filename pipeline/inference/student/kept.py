"""The last student, in the root's store. It spares teaching again for another format, and starts the next."""

import contextlib
import dataclasses

import numpy as np
import pydantic

from components.artifacts import store
from components.artifacts.decisions import Calibration
from components.artifacts.model_card import ModelCard
from components.errors import EverlensError
from components.io import ownership, storage
from components.io.arrays import load_arrays, save_arrays
from components.io.root import Root
from components.train.models.weights import Weights

_WEIGHT = "weight "
_CALIBRATION = "calibration "


class StudentRecord(pydantic.BaseModel):
    card: ModelCard
    # The version that taught it, and a digest of all that went into it.
    version: int
    key: str
    pool_images: int = 0
    # What it was asked for: the keys of `train` as JSON, and any limit or accelerator.
    settings: str = ""
    chosen_for: str = ""


@dataclasses.dataclass(frozen=True)
class Student:
    record: StudentRecord
    weights: Weights
    calibration: Calibration | None
    # Every image that it has learnt from, or the students that it descends from.
    learnt_ids: np.ndarray


def _starting_with(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def last_student(root: Root) -> Student | None:
    """Returns it, unless it is missing or damaged."""
    try:
        arrays = load_arrays(root.store(store.STUDENT_FILE))
        calibration = _starting_with(_CALIBRATION, arrays)
        return Student(
            record=StudentRecord.model_validate_json(str(arrays["record"])),
            weights=_starting_with(_WEIGHT, arrays),
            calibration=Calibration.from_arrays(calibration) if calibration else None,
            learnt_ids=arrays["learnt_ids"],
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def keep(student: Student, root: Root) -> None:
    """Saves it, unless the root is read-only, or somebody else's file is in its place."""
    location = root.store(store.STUDENT_FILE)
    arrays = {"record": np.array(student.record.model_dump_json()), "learnt_ids": student.learnt_ids}
    arrays |= {_WEIGHT + name: values for name, values in student.weights.items()}
    if student.calibration:
        arrays |= {_CALIBRATION + name: values for name, values in student.calibration.arrays().items()}
    with contextlib.suppress(OSError, EverlensError):
        if not storage.exists(location) or ownership.own_among([location], root.store()):
            save_arrays(location, arrays)
