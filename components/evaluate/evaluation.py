"""The verdict with all that the report shows. It lies in the blessing and in the run's folder."""

import pydantic

from components.dataset import DataChanges
from components.documents import Document
from components.evaluate.verdict import Verdict
from components.train.summary import Epoch

FILE_NAME = "evaluation.json"


class ClassRow(pydantic.BaseModel):
    name: str
    training_images: int
    images: int
    right: int
    # None for a class that the served model or the candidate does not know.
    served_right: int | None = None


class Confusion(pydantic.BaseModel):
    label: str
    predicted: str
    images: int


class CalibrationBin(pydantic.BaseModel):
    images: int
    confidence: float
    accuracy: float


class Picture(pydantic.BaseModel):
    path: str
    label: str
    predicted: str
    confidence: float
    # A data URL, or empty if the image could not be had.
    thumbnail: str


class Details(pydantic.BaseModel):
    classes: list[ClassRow] = []
    # The matrix covers all classes, or the most confused if they are many.
    matrix_classes: list[str] = []
    matrix: list[list[int]] = []
    confusions: list[Confusion] = []
    calibration: list[CalibrationBin] = []
    temperature: float = 1.0
    epochs: list[Epoch] = []
    best_epoch: int = 0
    stopped_because: str = ""
    splits: dict[str, int] = {}
    changes: DataChanges = DataChanges()
    suspects: list[Picture] = []
    regressions: list[Picture] = []
    regression_count: int = 0


class Evaluation(Document):
    verdict: Verdict
    name: str
    model: str
    source: str = ""
    margin: float
    # The newest ingest generation among the test images.
    generation: int
    # Where the per-image results lie.
    per_image: str
    details: Details
