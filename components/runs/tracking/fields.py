"""A run's configuration and result, as MLflow's parameters and metrics."""

import json
import re

from components.artifacts.result import RunResult
from components.io.credentials import without_credentials
from components.settings import Settings

_LONGEST_NAME = 250
_LONGEST_VALUE = 5000
_SLICE_FIGURES = ("accuracy", "false_alarms", "defects_found")


def text(value: object) -> str:
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return without_credentials(written).encode(errors="backslashreplace").decode()[:_LONGEST_VALUE]


def parameters(settings: Settings) -> dict[str, str]:
    """Returns the values by their keys. `beam_args` is left out, as it is from a published model."""
    found: dict[str, str] = {}
    for section, value in settings.model_dump(mode="json", exclude={"beam_args"}).items():
        if isinstance(value, dict):
            found |= {f"{section}.{key}": text(inner) for key, inner in value.items()}
        else:
            found[section] = text(value)
    return found


def _name(*parts: str) -> str:
    """Returns a metric's name. A sign that MLflow refuses becomes its number, so that names stay apart."""
    allowed = (re.sub(r"[^\w -]", lambda sign: f"_{ord(sign[0]):x}", part) or "_" for part in parts)
    return "/".join(allowed)[:_LONGEST_NAME]


def metrics(result: RunResult) -> dict[str, float]:
    figures = result.model_dump(exclude={"version"})
    found = {
        name: value
        for name, value in figures.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    }
    found |= {_name("precision", tag): value for tag, value in result.precision.items()}
    found |= {_name("recall", tag): value for tag, value in result.recall.items()}
    found |= {_name("seconds", stage): value for stage, value in result.stages.items()}
    for column, scores in result.slices.items():
        for value, score in scores.items():
            measured = score.model_dump(include=set(_SLICE_FIGURES), exclude_none=True)
            found |= {_name(figure, column, value): number for figure, number in measured.items()}
    return found
