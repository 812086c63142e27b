"""Teaches a student, from the published weights or from the last student's."""

import dataclasses
import hashlib
import itertools
import os

import numpy as np

from components.artifacts import ledger
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.plan import TRAINING_VERSION
from components.config.backbones import BACKBONES
from components.config.decide import DecideSettings
from components.config.train import TrainSettings
from components.errors import EverlensError
from components.io import progress, tables
from components.io.arrays import load_arrays
from components.io.root import Root
from components.registry import serving
from components.registry.versions import VersionRecord
from components.train import job_spec
from components.train.finishing import calibrated
from components.train.job_spec import TrainingJob, beside
from components.train.launch import run_locally
from components.train.models.pretrained import download_weights
from components.train.search.examples import Examples
from pipeline.inference.student import jobs, kept
from pipeline.inference.student.following import stage
from pipeline.inference.student.kept import Student, StudentRecord
from pipeline.inference.student.lesson import write_lesson
from pipeline.inference.student.pool import ClearPool
from pipeline.inference.student.root_images import RootImages
from pipeline.inference.student.teacher import Teacher

_LEAST_DISTANCE_LIMIT = 0.02


def _decide_settings(teacher: ModelCard) -> DecideSettings:
    """Returns what the teacher was asked for. The configuration may have changed since."""
    decisions = teacher.decisions
    settings = DecideSettings(costs=decisions.costs, target_accuracy=decisions.target_accuracy)
    return (
        settings.model_copy(update={"false_alarms": decisions.alarm.asked}) if decisions.alarm else settings
    )


def _with_room_for_rounding(card: ModelCard) -> ModelCard:
    """Where all images look alike, int8 alone would move an embedding beyond the limit for `unfamiliar`."""
    limit = card.decisions.largest_distance
    if limit is None or limit >= _LEAST_DISTANCE_LIMIT:
        return card
    decisions = card.decisions.model_copy(update={"largest_distance": _LEAST_DISTANCE_LIMIT})
    return card.model_copy(update={"decisions": decisions})


def _download(name: str) -> None:
    try:
        download_weights(name)
    except EverlensError as error:
        # Its advice is about a run's keys.
        raise EverlensError(
            f"No student was taught, since {BACKBONES[name].repository} could not be downloaded from "
            "huggingface.co. Check the network, or copy its folder of the Hugging Face cache "
            "from another machine."
        ) from error


def _train(job_location: str) -> None:
    try:
        run_locally(job_location)
    except EverlensError as error:
        # The advice after the first sentence is about a run's keys, which a student does not take.
        cause = str(error).partition(". ")[0].rstrip(".")
        raise EverlensError(
            f"No student was taught. {cause}. If memory ran out, a low --max-latency-ms takes a smaller one."
        ) from error


@dataclasses.dataclass(frozen=True)
class Course:
    """All that a student is made from."""

    root: Root
    version: int
    teacher: Teacher
    images: RootImages
    pool: ClearPool | None
    settings: TrainSettings
    scratch: str
    # What its network and size were chosen for, beside being fast: a limit, or an accelerator.
    chosen_for: str = ""

    @property
    def _pool_ids(self) -> np.ndarray:
        return np.array([image.id for image in self.pool.images] if self.pool else [], np.int64)

    @property
    def _shared_settings(self) -> str:
        return self.settings.model_dump_json(include=jobs.SHARED_KEYS)

    def _key(self) -> str:
        run = VersionRecord.of(self.teacher.model.model_dir).run
        digest = hashlib.sha256(f"{TRAINING_VERSION} {self.version} {run} {self._shared_settings}".encode())
        for values in (*vars(self.images.examples).values(), np.sort(self._pool_ids)):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def _has_learnt_no_held_out(self, student: Student) -> bool:
        """Returns whether all its images may be learnt today. A pool's may have joined the tests."""
        pictures = self.images.accepted.pictures
        splits = (
            (ledger.TRAIN, ledger.VALIDATION) if self.teacher.card.task.finds_anomalies else (ledger.TRAIN,)
        )
        allowed = tables.column(pictures, "id")[np.isin(tables.column(pictures, "split"), splits)]
        if self.pool:
            allowed = np.append(allowed, self.pool.untied_ids)
        is_same_ledger = student.record.card.ledger == self.teacher.card.ledger
        return is_same_ledger and bool(np.isin(student.learnt_ids, allowed).all())

    def _has_rollback_since(self, version: int) -> bool:
        events = serving.history(self.root).newest_first()
        later = itertools.takewhile(lambda event: event.version > version, events)
        return any(event.action == "rollback" for event in later)

    def why_not_to_start_from(self, last: Student, architecture: Architecture) -> str | None:
        """Returns None if the last student is a sound start, which needs only half the lessons."""
        record = last.record
        if record.version >= self.version:
            return "it is of no earlier version"
        if record.card.architecture.name != architecture.name or record.card.task != self.teacher.card.task:
            return "it is another network, or for another task"
        if record.settings != self._shared_settings:
            return "it had other keys of train"
        # Its teacher may have been rolled back for what it had learnt.
        if self._has_rollback_since(record.version):
            return "there has been a rollback since"
        if not self._has_learnt_no_held_out(last):
            return "it has learnt images that are held out now, or are in no pool to be checked"
        return None

    def _job(self, architecture: Architecture, earlier: Student | None) -> TrainingJob:
        card = self.teacher.card
        if card.task.finds_anomalies:
            return jobs.bank_job(architecture, card, self.images, self.root, self.settings, self.scratch)
        # A transformer that imitates embeddings learns the classes less well.
        imitates = not BACKBONES[architecture.name].is_transformer
        lesson = write_lesson(self.teacher, self.images, self.pool, self.scratch, with_embeddings=imitates)
        progress.note(lesson.invariance.describe())
        if lesson.invariance.min_crop_area is None:
            # Without crops it learns from whole frames, and must be shown those.
            architecture = architecture.model_copy(update={"view": "whole"})
        return jobs.teaching_job(architecture, card, lesson, earlier, self.settings, self.scratch)

    def _taught(self, architecture: Architecture, earlier: Student | None) -> Student:
        if earlier is None:
            _download(architecture.name)
        stage("Lesson")
        job = self._job(architecture, earlier)
        location = os.path.join(self.scratch, job_spec.JOB_FILE)
        job.save(location)
        self.teacher.model.unload()
        stage("Training")
        _train(location)
        teacher = self.teacher.card
        examples = Examples.load(job.examples)
        inherited = teacher.model_dump(
            include={"bits", "value_range", "stretches_files", "ledger", "renamed"}
        )
        card = ModelCard.load(beside(location, job_spec.CARD_FILE))
        card = card.model_copy(update=inherited | {"images": len(examples)})
        card, calibration = calibrated(location, card, _decide_settings(teacher), examples, job.train)
        if job.lesson:
            card = _with_room_for_rounding(card)
        learnt_ids = examples.ids if job.search else examples.ids[~examples.is_validation]
        return Student(
            record=StudentRecord(
                card=card,
                version=self.version,
                key=self._key(),
                pool_images=len(self._pool_ids),
                settings=self._shared_settings,
                chosen_for=self.chosen_for,
            ),
            weights=load_arrays(beside(location, job_spec.WEIGHTS_FILE)),
            calibration=calibration,
            learnt_ids=np.union1d(learnt_ids, earlier.learnt_ids) if earlier and job.lesson else learnt_ids,
        )

    def _is_up_to_date(self, last: Student, architecture: Architecture) -> bool:
        record = last.record
        # Another timing is no reason to teach again.
        fits = record.chosen_for == self.chosen_for or record.card.architecture == architecture
        return fits and record.key == self._key() and self._has_learnt_no_held_out(last)

    def student(self, architecture: Architecture) -> Student:
        """Returns the kept student if nothing has changed. Otherwise it teaches one, and keeps that."""
        last = kept.last_student(self.root)
        if last and self._is_up_to_date(last, architecture):
            progress.note("the last student is of this version and these images, so it is used again")
            return last
        if last and (reason := self.why_not_to_start_from(last, architecture)):
            progress.note(f"the last student is not built on, since {reason}")
            last = None
        student = self._taught(architecture, last)
        kept.keep(student, self.root)
        return student
