"""What `evaluate` and `export` give. The module is light, so that `import everlens` is."""

from typing import Literal, NamedTuple

import pydantic

from components.artifacts.anomaly_scores import AnomalyScores
from components.artifacts.slices import SliceScores
from components.config.data import TaskName

EdgeFormat = Literal["onnx", "litert"]


class EvaluationResult(pydantic.BaseModel):
    """The fields of `everlens evaluate --json`. The figures are None if no image was left to score.

    Example: `project.evaluate("last-week").recall["crack"]`.
    """

    # None for a candidate, which `run` then names.
    version: int | None
    run: str | None = None
    reason: str
    # Those that were scored, those left out because the model has learnt them, and unusable files.
    images: int = 0
    # None if the root no longer has the ledger that would tell.
    seen_in_training: int | None = None
    rejected: int = 0
    # Those left out since they show the same object as a training image, or share its group.
    related_to_training: int | None = None
    task: TaskName | None = None
    # For tags: the mean over the tags, and the F1 of all their decisions together.
    mean_average_precision: float | None = None
    f1: float | None = None
    # For anomalies: how well the score ranks defects above sound images, and the shares that are flagged
    # of the sound images and of the defects. Each is None where no such image has a label.
    auroc: float | None = None
    false_alarms: float | None = None
    defects_found: float | None = None
    # The same with intervals and by kind, and what was promised.
    anomalies: AnomalyScores | None = None
    # For tags: the share of the images with every tag right. None for anomalies.
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    # Only for tags.
    precision: dict[str, float] = {}
    recall: dict[str, float] = {}
    cost: float | None = None
    answered_share: float | None = None
    answered_accuracy: float | None = None
    unfamiliar_share: float | None = None
    slices: SliceScores = {}
    new_group_accuracy: float | None = None
    new_group_reason: str | None = None
    # The other version, its accuracy, and the images that only one of the two gets right.
    against: int | None = None
    against_accuracy: float | None = None
    against_f1: float | None = None
    gained: int | None = None
    lost: int | None = None
    report: str | None = None
    warnings: list[str] = []


class StudentWishes(NamedTuple):
    """The options of `export --small`."""

    pool: str | None = None
    max_latency_ms: float | None = None
    accept_loss: bool = False
    unrelated_pool: bool = False


class ClassComparison(pydantic.BaseModel):
    """The test images of one class or tag, and the share of them that each model gets right."""

    images: int
    recall: float
    teacher_recall: float


class StudentScores(pydantic.BaseModel):
    """The `student` of `everlens export --small --json`: the file beside its teacher, on the test images.

    Example: `project.export("small.onnx", format="onnx", small=True).student.difference`.
    """

    network: str
    image_size: int
    # The images that it learnt from, and how many of them are the pool's.
    images: int
    pool_images: int
    # Of the SavedModel, as `latency_ms` is of the file.
    teacher_latency_ms: float
    # `accuracy`, `mean_average_precision` or `defects_found`. The figures are None if no defect has a label.
    metric: str
    score: float | None
    teacher_score: float | None
    # The score less the teacher's, with its 95% interval.
    difference: float | None
    interval: tuple[float, float] | None
    classes: dict[str, ClassComparison]
    # What `--accept-loss` has let pass.
    faults: list[str] = []


class ExportResult(pydantic.BaseModel):
    """The fields of `everlens export --json`.

    Example: `project.export("model.onnx", format="onnx").agreement`.
    """

    file: str
    bytes: int
    version: int
    task: TaskName
    format: EdgeFormat
    int8: bool
    # The images that it was run on, and the share on which it gives the SavedModel's label, or all its tags.
    images: int
    agreement: float
    # Of the tags that either gives, the share that both do. Where most images have a tag, its absence counts.
    tag_agreement: float | None = None
    # Those of them that are test images, on which both accuracies are measured.
    test_images: int
    accuracy: float
    saved_model_accuracy: float
    # For anomalies: the most that its score differs by, and the shares of the test images that it flags.
    score_difference: float | None = None
    false_alarms: float | None = None
    defects_found: float | None = None
    # For one image on this machine's processor, without decoding. For an int8 file, also the float file's.
    latency_ms: float
    float_latency_ms: float | None = None
    # How many of the network's layers an int8 file keeps in float. None if its scales are dynamic.
    float_layers: int | None = None
    # The Python file beside it that prepares images and runs it.
    client: str | None = None
    student: StudentScores | None = None
    warnings: list[str] = []
