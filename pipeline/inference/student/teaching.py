"""Teaches a student, from the published weights or from the last student's."""

import dataclasses
import hashlib
import os

import numpy as np

from components.artifacts import ledger
from components.artifacts.model_card import Architecture, ModelCard
from components.artifacts.plan import TRAINING_VERSION
from components.config.decide import DecideSettings
from components.config.train import TrainSettings
from components.io import progress, tables
from components.io.arrays import load_arrays
from components.io.root import Root
from components.registry.versions import VersionRecord
from components.train import job_spec
from components.train.finishing import calibrated
from components.train.job_spec import TrainingJob, beside
from components.train.launch import run_locally
from components.train.search.examples import Examples
from pipeline.inference.student import jobs, kept
from pipeline.inference.student.following import stage
from pipeline.inference.student.kept import Student, StudentRecord
from pipeline.inference.student.lesson import write_lesson
from pipeline.inference.student.pool import ClearPool
from pipeline.inference.student.root_images import RootImages
from pipeline.inference.student.teacher import Teacher


def _decide_settings(teacher: ModelCard) -> DecideSettings:
    """Returns what the teacher was asked for. The configuration may have changed since."""
    decisions = teacher.decisions
    settings = DecideSettings(costs=decisions.costs, target_accuracy=decisions.target_accuracy)
    return (
        settings.model_copy(update={"false_alarms": decisions.alarm.asked}) if decisions.alarm else settings
    )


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

    @property
    def _pool_ids(self) -> np.ndarray:
        return np.array([image.id for image in self.pool.images] if self.pool else [], np.int64)

    def _key(self) -> str:
        run = VersionRecord.of(self.teacher.model.model_dir).run
        digest = hashlib.sha256(f"{TRAINING_VERSION} {self.version} {run}".encode())
        digest.update(self.settings.model_dump_json(include=jobs.SHARED_KEYS).encode())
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
        is_same_ledger = student.record.card.ledger == self.teacher.card.ledger
        return is_same_ledger and bool(np.isin(student.learnt_ids, np.append(allowed, self._pool_ids)).all())

    def last_student(self) -> Student | None:
        """Returns the kept student, if it may be built on."""
        student = kept.last_student(self.root)
        # A later version may have been rolled back for what it had learnt.
        if student is None or student.record.version > self.version:
            return None
        is_same_task = student.record.card.task == self.teacher.card.task
        return student if is_same_task and self._has_learnt_no_held_out(student) else None

    def _job(self, architecture: Architecture, earlier: Student | None) -> TrainingJob:
        card = self.teacher.card
        if card.task.finds_anomalies:
            return jobs.bank_job(architecture, card, self.images, self.root, self.settings, self.scratch)
        lesson = write_lesson(self.teacher, self.images, self.pool, self.scratch)
        progress.note(lesson.invariance.describe())
        return jobs.teaching_job(architecture, card, lesson, earlier, self.settings, self.scratch)

    def _taught(self, architecture: Architecture, earlier: Student | None) -> Student:
        stage("Lesson")
        job = self._job(architecture, earlier)
        location = os.path.join(self.scratch, job_spec.JOB_FILE)
        job.save(location)
        self.teacher.model.unload()
        stage("Training")
        run_locally(location)
        teacher = self.teacher.card
        examples = Examples.load(job.examples)
        inherited = teacher.model_dump(include={"bits", "value_range", "ledger", "renamed"})
        card = ModelCard.load(beside(location, job_spec.CARD_FILE))
        card = card.model_copy(update=inherited | {"images": len(examples)})
        card, calibration = calibrated(location, card, _decide_settings(teacher), examples, job.train)
        learnt_ids = examples.ids if job.search else examples.ids[~examples.is_validation]
        return Student(
            record=StudentRecord(
                card=card, version=self.version, key=self._key(), pool_images=len(self._pool_ids)
            ),
            weights=load_arrays(beside(location, job_spec.WEIGHTS_FILE)),
            calibration=calibration,
            learnt_ids=np.union1d(learnt_ids, earlier.learnt_ids) if earlier and job.lesson else learnt_ids,
        )

    def student(self, architecture: Architecture, *, is_size_asked_for: bool) -> Student:
        """Returns the kept student if nothing has changed. Otherwise it teaches one, and keeps that."""
        last = self.last_student()
        # Unless a limit calls for it, another timing is no reason to teach again.
        fits = last and (last.record.card.architecture == architecture or not is_size_asked_for)
        if last and fits and last.record.key == self._key():
            progress.note("the last student is of this version and these images, so it is used again")
            return last
        is_same_network = last and last.record.card.architecture.name == architecture.name
        student = self._taught(architecture, last if is_same_network else None)
        kept.keep(student, self.root)
        return student
