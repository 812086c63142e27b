"""The training loop: epochs, validation, stopping and checkpoints."""

import bisect
import dataclasses
import functools
import hashlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from components.artifacts import records
from components.artifacts.head import Head
from components.artifacts.tags import mean_average_precision
from components.artifacts.training import SCHEDULE_ENDED, Epoch, LoopSummary, Suspect
from components.config.networks import Pooling
from components.errors import EverlensError
from components.io import progress, storage
from components.io.arrays import load_arrays
from components.train.class_weights import weighted_shares
from components.train.fit import calibration, checkpoints, outputs, refit
from components.train.fit.devices import Devices
from components.train.fit.feeds import feed
from components.train.fit.learner import Learner, Scores, StepResults
from components.train.fit.recipe import PROBE_IMAGES, Recipe, rate_factor
from components.train.fit.suspects import TrainingSuspects
from components.train.fit.tag_frequencies import sample_shares
from components.train.fit.tensorboard_log import TensorBoardLog
from components.train.input.activations import Activations
from components.train.input.builder import DatasetBuilder
from components.train.job_spec import Start, TrainingJob
from components.train.models.weights import Weights, assign_weights, by_name, carry_over, weights_of

_PROGRESS_SECONDS = 0.5


class Interrupted(Exception):
    """Training was asked to stop, and has saved its place."""


def _are_right(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Flags the images whose class is right, or every one of whose tags is."""
    return (labels == predicted).reshape(len(labels), -1).all(axis=1)


@dataclasses.dataclass
class _EpochSums:
    steps: int = 0
    loss: float = 0.0
    seen: int = 0
    right: int = 0
    seconds: float = 0.0

    def add(self, results: StepResults, steps: int, seconds: float) -> None:
        self.steps += steps
        self.loss += float(results.loss) * steps
        self.seen += len(results.labels)
        self.right += int(np.sum(_are_right(results.labels, results.predicted)))
        self.seconds += seconds


def _identity(job: TrainingJob, recipe: Recipe) -> str:
    """Returns what a checkpoint must match. Other hardware may resume, given the same batches and rates."""
    learning = dataclasses.replace(
        recipe, cache="none", reuse_activations=False, steps_per_execution=1, replica_batch=1
    )
    return hashlib.sha256(f"{job.identity} {job.task.name} {learning}".encode()).hexdigest()


class Training:
    """Every host runs the same steps in the same order. Only the chief writes."""

    def __init__(
        self, job: TrainingJob, start: Start, recipe: Recipe, devices: Devices, cache_dir: str
    ) -> None:
        self._job = job
        self._start = start
        self.recipe = recipe
        self._devices = devices
        self._cache_dir = cache_dir
        self._classes = list(job.class_ids)
        self._total_steps = recipe.epochs * recipe.steps_per_epoch
        if job.settings.max_steps:
            self._total_steps = min(self._total_steps, job.settings.max_steps)
        self.stop_requested = threading.Event()
        self.learner = Learner(job, start, recipe, devices)
        network_variables = by_name(self.learner.network.variables)
        self.variables = {name: variable.value for name, variable in network_variables.items()}
        self.variables |= self.learner.imitation_weights | self.learner.optimizer.state
        self.state = checkpoints.TrainingState(identity=_identity(job, recipe))
        self._activations: Activations | None = None
        self._best_weights: Weights = {}
        self._suspects = TrainingSuspects()
        self._first_step = 0
        self._reported_at = 0.0

    def run(self, service: str | None = None, heartbeat: Callable[[], None] = lambda: None) -> LoopSummary:
        """Trains, and leaves the best weights in the network."""
        is_resumed = self.resume()
        self._first_step = self.state.step
        if not is_resumed:
            self._load_start()
            if self._job.task.has_tags:
                outputs.start_new_tags(self.learner.network, self._job, self._start)
        if self.recipe.reuse_activations:
            self.store_activations()
        source = self.training_input(service)
        to_refit = refit.outputs_to_refit(self._job, self._start)
        if not is_resumed and to_refit.any():
            self._refit_head(to_refit)
            self._validate(epoch=0)
        if not self.state.stopped_because:
            with TensorBoardLog(self._job.tensorboard if self._devices.is_chief else None) as log:
                self._train(source, log, heartbeat)
        if self._best_weights:
            assign_weights(self.learner.network, self._best_weights)
        return LoopSummary(
            epochs=self.state.epochs,
            best_epoch=self.state.best_epoch,
            steps=self.state.step,
            stopped_because=self.state.stopped_because,
            resumed_from_step=self._first_step,
        )

    @property
    def validation_weights(self) -> list[float] | None:
        """Returns how much a held-out image of each class counts. Tags keep their real frequencies."""
        return None if self._job.task.has_tags else self.recipe.class_weights

    def suspects(self) -> list[Suspect]:
        """Returns the training images that the network kept putting in another class."""
        passes = (self.state.step - self._first_step) / self.recipe.steps_per_epoch
        return self._suspects.suspects(self._classes, passes)

    def resume(self) -> bool:
        """Loads the newest whole checkpoint of this very work, and returns whether there was one."""
        folder = self._job.all_checkpoints or self._job.checkpoints
        checkpoint = checkpoints.latest_checkpoint(folder, self.state.identity)
        step = checkpoint.state.step if checkpoint else 0
        if not self._devices.all_agree_on(step):
            raise EverlensError(f"The hosts see different checkpoints. Put {folder} on shared storage.")
        if checkpoint is None:
            return False
        self.state = checkpoint.state
        self._best_weights = checkpoint.best_weights
        for name, variable in self.variables.items():
            variable.assign(checkpoint.variables[name])
        if self._devices.is_chief:
            progress.note(f"resuming at step {step:,} of {self._total_steps:,}")
        return True

    def training_input(self, service: str | None = None) -> DatasetBuilder:
        [attempt] = self._devices.largest(secrets.randbits(48))
        changes: dict[str, Any] = {}
        if lesson := self._job.lesson:
            changes = lesson.model_dump(include={"view", "image_size"})
            changes["targets"] = len(self._classes) + lesson.embedding_width
        return self._feed(
            records.TRAIN,
            # A new seed on resuming, so that the first batches are not shown again.
            seed=self._job.settings.seed + self.state.step,
            tf_data_service=service,
            job_name=f"{self._job.run}-train-{int(attempt):x}",
            **changes,
        )

    @functools.cached_property
    def score_validation(self) -> Callable[[], Scores]:
        # The builder owns the folder of its cache, so it must outlive this call.
        self._validation_input = self._feed(records.VALIDATION)
        return self.learner.scorer(self._validation_input.build, self._job.validation.count)

    def score_training_sample(self, count: int) -> Scores:
        """Scores about that many training images, from all shards. Classes get even parts, if they can."""
        if self._job.task.has_tags:
            every_tag = np.ones(len(self._classes), bool)
            return self._sample_scorer(sample_shares(self._job, count, every_tag), count)()
        sizes = np.array(self._job.class_counts).clip(1)
        quota = bisect.bisect(range(1, count + 1), count, key=lambda limit: sizes.clip(max=limit).sum())
        return self._sample_scorer(max(quota, 1) / sizes, count)()

    def _sample_scorer(
        self, shares: np.ndarray, count: int, pooling: Pooling = "mean"
    ) -> Callable[..., Scores]:
        source = functools.partial(self._plain_training_input().sampled_pass, shares.tolist())
        return self.learner.scorer(source, 2 * count, pooling)

    def _feed(self, split: str, **changes: Any) -> DatasetBuilder:
        architecture = self._start.architecture
        return feed(
            self._job, architecture, self.recipe, split, self._cache_dir, self._activations, **changes
        )

    def _plain_training_input(self) -> DatasetBuilder:
        return self._feed(records.TRAIN, one_hot=False, mixup=0, cutmix=0)

    def _head_input(self) -> DatasetBuilder:
        lesson = self._job.lesson
        if lesson and not lesson.embedding_width:
            # Only its teacher's probabilities will train it, and a head that is sure would be far from them.
            return self._feed(records.TRAIN, targets=len(self._classes))
        return self._plain_training_input()

    def _load_start(self) -> None:
        start = self._start
        network = self.learner.network
        if start.weights is None:
            return
        weights = carry_over(network, load_arrays(start.weights), start.classes, self._classes)
        if weights is None:
            raise EverlensError(
                f"The starting weights do not fit {network.name}. Check model.name and model.weights."
            )
        assign_weights(network, weights)

    def store_activations(self) -> None:
        """Runs the frozen stages on new shards. Those stages never change within a line of models."""
        job = self._job
        activations = Activations(
            self.learner.frozen,
            self.learner.frozen_key().digest,
            job.activations or self._cache_dir,
            self._feed(records.TRAIN, cache="none").config,
        )
        shards = [*job.train.shards, *job.validation.shards]
        new = [shard for shard in shards if not storage.exists(activations.file_for(shard.location))]
        total = sum(shard.count for shard in new)
        activations.fill([shard.location for shard in new], lambda done: self._report(done, total))
        self._activations = activations

    def _refit_head(self, chosen: np.ndarray) -> None:
        job = self._job
        architecture = self._start.architecture
        count = min(job.train.count, PROBE_IMAGES)
        if job.settings.max_steps and not self._activations:
            count = min(count, job.settings.max_steps * self.recipe.global_batch)
        if architecture.pooling == "peak":
            count = min(count, refit.most_patch_images(architecture))

        def report(seen: int) -> None:
            self._report(min(seen, count), count)

        layer = self.learner.network.layers[-1]
        head = Head(*layer.get_weights())
        if job.task.has_tags:
            shares = sample_shares(job, count, chosen)
            scores = self._sample_scorer(shares, count, architecture.pooling)(report)
            head = refit.refit_tags(head, scores, chosen, oversampling=shares[:-1] / shares[-1])
        else:
            scores = self.learner.scorer(self._head_input().single_pass, count)(report)
            head = refit.refit_classes(head, scores, self.recipe.class_weights)
        layer.set_weights(list(head))

    def _train(self, source: DatasetBuilder, log: TensorBoardLog, heartbeat: Callable[[], None]) -> None:
        state = self.state
        batches = iter(self.learner.distribute(source.build))
        sums = _EpochSums()
        began = time.monotonic() - state.seconds
        saved_at = time.monotonic()
        while not state.stopped_because:
            rates = self._next_rates()
            results = self._take_steps(batches, rates, sums, heartbeat)
            if not (source.config.one_hot or source.config.targets):
                self._suspects.add(results.ids, results.labels, results.predicted, results.confidence)

            state.seconds, is_stopping = self._devices.largest(
                time.monotonic() - began, self.stop_requested.is_set()
            )
            state.stopped_because = self._reason_to_end()
            if state.stopped_because or state.step % self.recipe.steps_per_epoch == 0:
                log.write(self._end_epoch(sums), state.step, float(rates[-1]))
                sums = _EpochSums()
            is_save_due = time.monotonic() - saved_at >= self._job.settings.checkpoint_seconds
            if is_stopping or state.stopped_because or is_save_due:
                self._save()
                saved_at = time.monotonic()
            if is_stopping:
                raise Interrupted

    def _next_rates(self) -> np.ndarray:
        """Returns a learning rate for each step that is to run before Python next has a say."""
        recipe = self.recipe
        settings = self._job.settings
        done = self.state.step
        left_in_epoch = recipe.steps_per_epoch - done % recipe.steps_per_epoch
        steps = min(recipe.steps_per_execution, left_in_epoch, self._total_steps - done)
        # Under a time budget the schedule follows the clock, so that it still ends at a low rate.
        by_clock = self.state.seconds / (60 * settings.max_minutes) if settings.max_minutes else 0.0
        warmup = min(recipe.warmup_epochs / recipe.epochs, 1.0)
        factors = []
        for step in range(done, done + steps):
            by_steps = (step + 0.5) / self._total_steps
            factors.append(rate_factor(settings.schedule, max(by_steps, by_clock), warmup))
        return np.array(factors, np.float32) * np.float32(recipe.learning_rate)

    def _take_steps(
        self, batches: Any, rates: np.ndarray, sums: _EpochSums, heartbeat: Callable[[], None]
    ) -> StepResults:
        started = time.monotonic()
        tensors = self.learner.train(batches, tf.constant(rates))
        results = StepResults(*(tensor.numpy() for tensor in tensors))
        heartbeat()
        self.state.step += len(rates)
        self._require_finite(results.loss, "training loss")
        sums.add(results, len(rates), time.monotonic() - started)
        figures = {"loss": sums.loss / sums.steps, "images_per_second": self._speed(sums)}
        self._report(self.state.step, self._total_steps, **figures)
        return results

    def _speed(self, sums: _EpochSums) -> float:
        return sums.steps * self.recipe.global_batch / sums.seconds

    def _reason_to_end(self) -> str:
        minutes = self._job.settings.max_minutes
        if self.state.step == self._total_steps:
            return SCHEDULE_ENDED
        if minutes and self.state.seconds >= 60 * minutes:
            return "the time budget was spent"
        return ""

    def _end_epoch(self, sums: _EpochSums) -> Epoch:
        state = self.state
        patience = self.recipe.patience
        number = math.ceil(state.step / self.recipe.steps_per_epoch)
        self.learner.average_statistics()
        epoch = Epoch(
            epoch=number,
            loss=sums.loss / sums.steps,
            accuracy=sums.right / sums.seen,
            images_per_second=self._speed(sums),
            **self._validate(number),
        )
        state.epochs.append(epoch)
        if patience and number - state.best_epoch >= patience and not state.stopped_because:
            state.stopped_because = f"validation had not improved for {patience} epochs"
        return epoch

    def _validate(self, epoch: int) -> dict[str, float | None]:
        """Returns an `Epoch`'s validation figures, and keeps the weights if they are the best."""
        state = self.state
        if not self._job.validation.count:
            for weights in self.learner.network.get_weights():
                self._require_finite(weights, "network")
            state.best_epoch = epoch
            return {}
        scores = self.score_validation()
        self._require_finite(scores.logits, "network's output")
        shares = weighted_shares(scores.labels, self.validation_weights)
        own_loss = calibration.calibrated_loss(scores.logits, scores.labels, shares)
        # The hosts' figures may differ in their last digits, and all must keep the same epoch.
        [loss] = self._devices.largest(own_loss)
        if state.best_loss is None or loss < state.best_loss:
            state.best_epoch = epoch
            state.best_loss = loss
            self._best_weights = weights_of(self.learner.network)
        has_tags = self._job.task.has_tags
        predicted = scores.logits >= 0 if has_tags else scores.logits.argmax(axis=1)
        precision = mean_average_precision(scores.logits, scores.labels) if has_tags else None
        return {
            "validation_loss": loss,
            "validation_accuracy": float(np.mean(_are_right(scores.labels, predicted))),
            "validation_mean_average_precision": precision,
        }

    def _save(self) -> None:
        if self._devices.is_chief:
            values = {name: variable.numpy() for name, variable in self.variables.items()}
            checkpoints.save_checkpoint(
                self._job.checkpoints, checkpoints.Checkpoint(self.state, values, self._best_weights)
            )

    def _report(self, done: int, total: int, **figures: float) -> None:
        is_due = done == total or time.monotonic() - self._reported_at > _PROGRESS_SECONDS
        if self._devices.is_chief and is_due:
            self._reported_at = time.monotonic()
            progress.advance(done, total, **figures)

    def _require_finite(self, values: np.ndarray, what: str) -> None:
        if np.all(np.isfinite(values)):
            return
        recipe = self.recipe
        precision = ", or set train.precision to float32" if recipe.precision == "float16" else ""
        raise EverlensError(
            f"Training diverged: the {what} is not finite at step {self.state.step:,}. "
            f"The usual cause is too high a learning rate ({recipe.learning_rate:.3g} at its peak). "
            f"Lower train.learning_rate{precision}."
        )
