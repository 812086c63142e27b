"""The training jobs that make a student: one that learns from its teacher, or one with a bank of its own."""

import math
import os

import numpy as np
import pyarrow as pa

from components.artifacts import records, suggested
from components.artifacts.dataset import Split
from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.artifacts.plan import SearchSpace
from components.config.backbones import BACKBONES
from components.config.train import TrainSettings
from components.io import progress, tables
from components.io.arrays import save_arrays
from components.io.root import Root
from components.train.anomaly.sample import bounded_sample
from components.train.job_spec import Lesson, SearchJob, Start, TrainingJob
from components.train.models.build import build_network
from components.train.models.pretrained import download_weights, load_timm_weights, read_safetensors
from components.train.models.vit import resized_weights
from components.train.models.weights import weights_of
from components.train.search.cross_validation import most_images
from components.train.search.examples import Examples
from pipeline.inference.student.kept import Student
from pipeline.inference.student.lesson import WrittenLesson, write_split
from pipeline.inference.student.root_images import RootImages

# The other keys of `train` describe the teacher's network, and would not suit the student's.
SHARED_KEYS = {"effort", "seed", "deterministic", "precision", "max_minutes"}
_NEVER = 1e9
# Of the last stage. A size between two multiples of it costs as much as the larger.
_STRIDE = 32
_LEAST_TRAINING_SIZE = 128


def _job(teacher: ModelCard, examples: Examples, train: Split, folder: str, **fields: object) -> TrainingJob:
    job = TrainingJob.model_validate(
        {
            "run": "student",
            "identity": "student",
            "task": teacher.task,
            "class_ids": {name: number for number, name in enumerate(train.class_counts, 1)},
            "class_counts": list(train.class_counts.values()),
            "train": train,
            "examples": os.path.join(folder, "examples.npz"),
            "stored_size": teacher.stored_size,
            "checkpoints": os.path.join(folder, "checkpoints"),
            "tensorboard": os.path.join(folder, "tensorboard"),
            **fields,
        }
    )
    examples.save(job.examples)
    return job


def _start(architecture: Architecture, earlier: Student | None, classes: list[str], folder: str) -> Start:
    start = Start(
        architecture=architecture,
        normalisation=Normalisation.published(architecture.name),
        kind="served" if earlier else "imagenet",
        weights=os.path.join(folder, "start.npz"),
        classes=earlier.record.card.classes if earlier else [],
        pretrained=True,
    )
    assert start.weights
    if earlier:
        weights = earlier.weights
        if BACKBONES[architecture.name].is_transformer:
            weights = resized_weights(weights, earlier.record.card.architecture, architecture)
        save_arrays(start.weights, weights)
        return start
    network = build_network(architecture, len(classes))
    load_timm_weights(network, read_safetensors(download_weights(architecture.name)))
    save_arrays(start.weights, weights_of(network))
    return start


def _as_shown(architecture: Architecture, lesson: WrittenLesson) -> Lesson:
    """Returns how training shows the images. A crop enlarges what it keeps, so it needs fewer pixels."""
    min_crop_area = lesson.invariance.min_crop_area
    size = architecture.image_size
    # A transformer has learnt the positions of one size.
    if min_crop_area and not BACKBONES[architecture.name].is_transformer:
        usual_side = math.sqrt((1 + min_crop_area) / 2)
        size = max(_STRIDE * int(size * usual_side / _STRIDE), min(size, _LEAST_TRAINING_SIZE))
    return Lesson(
        embedding_width=lesson.embedding_width, view="crop" if min_crop_area else "shift", image_size=size
    )


def teaching_job(
    architecture: Architecture,
    teacher: ModelCard,
    lesson: WrittenLesson,
    earlier: Student | None,
    asked: TrainSettings,
    folder: str,
) -> TrainingJob:
    """Returns the job that learns the lesson, from the `earlier` student's weights or the published ones."""
    flip, min_crop_area = lesson.invariance
    settings = TrainSettings(
        **asked.model_dump(include=SHARED_KEYS),
        class_weights=bool(teacher.class_weights),
        flip=flip,
        min_crop_area=min_crop_area or "auto",
        cache="none",
        checkpoint_seconds=_NEVER,
    )
    return _job(
        teacher,
        lesson.examples,
        lesson.train,
        folder,
        settings=settings,
        validation=lesson.validation,
        start=_start(architecture, earlier, teacher.classes, folder),
        lesson=_as_shown(architecture, lesson),
    )


def bank_job(
    architecture: Architecture,
    teacher: ModelCard,
    images: RootImages,
    root: Root,
    asked: TrainSettings,
    folder: str,
) -> TrainingJob:
    """Returns the job that fits an anomaly model on the small backbone, as a run does on the large one."""
    pictures = images.accepted.pictures
    rows = tables.positions(pa.array(images.examples.ids), pictures["id"])
    most = most_images(architecture, len(teacher.classes))
    examples = bounded_sample(
        images.examples, images.examples.labels == 0, tables.column(pictures, "added")[rows], most
    )
    progress.note(f"a bank of its own, from {len(examples):,} images")
    search = SearchJob(
        space=SearchSpace(candidates=[architecture], is_open=False),
        root=os.path.join(folder, "root"),
        test_ids=os.path.join(folder, "test-ids.npz"),
        test=Split(),
    )
    save_arrays(search.test_ids, {"ids": np.zeros(0, np.int64)})
    return _job(
        teacher,
        examples,
        write_split(records.TRAIN, images.read(examples.ids), examples, teacher, folder),
        folder,
        settings=TrainSettings(**asked.model_dump(include=SHARED_KEYS)),
        validation=Split(),
        search=search,
        picks=suggested.picked_shares(root),
    )
