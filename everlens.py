"""Everlens in Python. docs/reference/commands.md lists its calls.

Example:
    project = everlens.Project(source="photos", root="out")
    project.run()
    project.predict(["a.jpg"])[0].label
"""

from components.artifacts.result import RunResult
from components.errors import EverlensError, InvalidError
from pipeline.check.result import CheckResult
from pipeline.inference.model import Model, load
from pipeline.inference.predictor import Prediction
from pipeline.inference.results import EvaluationResult, ExportResult
from pipeline.labelling.results import DoubtfulLabel, LabelResult, Suggestion
from pipeline.project import Project, RunError
from pipeline.status import HistoryEntry, Status

__all__ = [
    "CheckResult",
    "DoubtfulLabel",
    "EvaluationResult",
    "EverlensError",
    "ExportResult",
    "HistoryEntry",
    "InvalidError",
    "LabelResult",
    "Model",
    "Prediction",
    "Project",
    "RunError",
    "RunResult",
    "Status",
    "Suggestion",
    "load",
]
