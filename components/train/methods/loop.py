"""Trains a network in the loop: the one that the job names, or one that may beat the head."""

import contextlib
import signal
import tempfile
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from components.artifacts import records
from components.artifacts.head import Head
from components.artifacts.model_card import gigaflops
from components.artifacts.training import LoopSummary
from components.config import networks
from components.io import progress, storage
from components.train import data_service
from components.train.class_weights import weighted_shares
from components.train.context import JobContext, fail
from components.train.fit import calibration, suspects
from components.train.fit.calibration import Scaling
from components.train.fit.learner import Scores
from components.train.fit.loop import Training
from components.train.fit.outputs import output_layer
from components.train.fit.recipe import choose_recipe
from components.train.fitted import Fitted
from components.train.held_out import REFERENCE_IMAGES, STUDENT_REFERENCES, HeldOut
from components.train.job_spec import SearchJob, Start, TrainingJob, beside, loop_may_follow
from components.train.models.weights import weights_of
from components.train.search.budget import FINE_TUNING_PASSES, Budget, needs_new_features

# With fewer mistakes than this, validation could not show that fine-tuning gained.
_FEW_MISTAKES = 0.01
_STARTS = {
    "scratch": "from scratch",
    "imagenet": "from pretrained weights",
    "file": "from the given weights",
    "served": "from the served model",
}


def run_loop(context: JobContext, earlier: Sequence[Fitted]) -> Fitted | None:
    """Returns the loop's best epoch, or None if a head leaves it no reason to run. Every host takes part."""
    if context.job.task.finds_anomalies:
        return None
    head = next((model for model in earlier if model.method == "head"), None)
    job = _job_after_search(context, head) if context.job.search else context.job
    if job is None or job.start is None:
        return None
    start = job.start
    # Under the root a cache is on a real disk, and `clean` finds it after a kill.
    parent = None if storage.is_remote(context.location) else beside(context.location, "")
    with tempfile.TemporaryDirectory(prefix="everlens-cache-", dir=parent) as cache_dir:
        training = _prepare(context, job, start, cache_dir)
        summary = _train(context, job, training)
        latency_ms = head.latency_ms if head and start.pretrained else None
        return _fitted(job, start, training, summary, latency_ms)


def _job_after_search(context: JobContext, head: Fitted | None) -> TrainingJob | None:
    """Returns the job for the loop, if there is to be one. Only the chief has the head, so it decides."""
    job = context.job
    start = start_after(head, job, job.search, context.budget) if head and job.search else None
    minutes = context.minutes_left()
    if head is None or start is None or (minutes is not None and minutes <= 0):
        return context.hand_over(None)
    changes = {
        "search": None,
        "start": start,
        "identity": f"{job.identity} {start.architecture}",
        "settings": job.settings.model_copy(update={"max_minutes": minutes}),
    }
    weights = head.starting_weights if start.pretrained else None
    return context.hand_over(job.model_copy(update=changes), weights)


def start_after(head: Fitted, job: TrainingJob, search: SearchJob, budget: Budget) -> Start | None:
    """Returns what the loop is to train after this head, if it is asked for or may well do better."""
    fine_tuning = Start(
        architecture=head.architecture,
        normalisation=head.normalisation,
        kind="imagenet",
        classes=list(job.class_ids),
        pretrained=True,
    )
    if not loop_may_follow(job.settings, search.space):
        return None
    if job.settings.asks_for_the_loop:
        return fine_tuning
    error = head.held_out.error(job.is_balanced) if head.held_out else 0.0
    if not job.validation.count or error <= _FEW_MISTAKES:
        return None
    if search.from_scratch and needs_new_features(error, job.train.count):
        return search.from_scratch
    # A search that is closed gets here only if the loop trained the served model, which a head may not match.
    if not search.space.is_open:
        return fine_tuning
    cost = FINE_TUNING_PASSES * budget.images * gigaflops(head.architecture)
    return fine_tuning if budget.allows(cost, error) else None


def _prepare(context: JobContext, job: TrainingJob, start: Start, cache_dir: str) -> Training:
    staged = {"train": job.train.staged(cache_dir), "validation": job.validation.staged(cache_dir)}
    job = job.model_copy(update=staged)
    hardware = context.devices.hardware
    recipe = choose_recipe(job, start, hardware)
    if context.devices.is_chief:
        origin = "from the last student" if job.lesson and start.kind == "served" else _STARTS[start.kind]
        progress.note(
            f"{start.architecture.describe()} {origin}: {recipe.describe()}, "
            f"{job.settings.schedule} schedule, on {hardware.replicas} {hardware.kind}"
        )
    keras.utils.set_random_seed(job.settings.seed)
    # A global seed would make every service worker shuffle and crop alike.
    tf.random.set_seed(job.settings.seed if job.settings.deterministic else None)
    return Training(job, start, recipe, context.devices, cache_dir)


def _train(context: JobContext, job: TrainingJob, training: Training) -> LoopSummary:
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(data_service.service_for(job.settings))
        # A KeyboardInterrupt inside one of TensorFlow's callbacks would come out as another error.
        for number in (signal.SIGTERM, signal.SIGINT):
            handler_before = signal.signal(number, lambda *_: training.stop_requested.set())
            stack.callback(signal.signal, number, handler_before)
        if service is None:
            return training.run()
        watchdog = data_service.Watchdog(service, lambda fault: fail(context.location, fault))
        stack.callback(watchdog.stop)
        return training.run(service, watchdog.beat)


def _calibrate(training: Training, validation: Scores, job: TrainingJob, start: Start) -> Scaling:
    """Returns the scaling, having put all of it but the temperature into the network's last layer."""
    weights = training.validation_weights
    layer = output_layer(training.learner.network)
    if layer is not None and (job.task.has_tags or start.architecture.name in networks.BUILT_IN):
        scaling = calibration.calibrate(validation.logits, validation.labels, weights)
        layer.set_weights(list(scaling.in_last_layer(Head(*layer.get_weights()))))
        return scaling
    # A user's own network need not end in a bias that could take offsets.
    shares = weighted_shares(validation.labels, weights)
    temperature = calibration.fit_temperature(validation.logits, validation.labels, shares)
    return Scaling.neutral(validation.logits.shape[1])._replace(temperature=temperature)


def _held_out(training: Training, validation: Scores, scaling: Scaling, job: TrainingJob) -> HeldOut:
    references = training.score_training_sample(STUDENT_REFERENCES if job.lesson else REFERENCE_IMAGES)
    # A sample's size is only about what was asked for, and a student's file has no room for more.
    kept = np.argsort(references.ids)[:STUDENT_REFERENCES] if job.lesson else slice(None)
    return HeldOut(
        ids=validation.ids,
        labels=validation.labels,
        logits=scaling.apply(validation.logits),
        embeddings=validation.embeddings,
        reference_ids=references.ids[kept],
        references=references.embeddings[kept],
    )


def _fitted(
    job: TrainingJob, start: Start, training: Training, summary: LoopSummary, latency_ms: float | None
) -> Fitted:
    classes = list(job.class_ids)
    scaling = Scaling.neutral(len(classes))
    held_out = None
    all_suspects = training.suspects()
    if job.validation.count:
        validation = training.score_validation()
        scaling = _calibrate(training, validation, job, start)
        if job.task.has_tags and start.architecture.name not in networks.BUILT_IN:
            # Such a network's embeddings may be its logits, which calibration has just changed.
            validation = validation._replace(embeddings=training.score_validation().embeddings)
        held_out = _held_out(training, validation, scaling, job)
        splits = np.full(len(held_out.ids), records.VALIDATION)
        all_suspects += suspects.held_out_suspects(
            held_out.logits, held_out.labels, held_out.ids, splits, classes
        )
    return Fitted(
        method="fine-tuned" if start.pretrained else "scratch",
        pretrained=start.pretrained,
        architecture=start.architecture,
        normalisation=start.normalisation,
        weights=weights_of(training.learner.network),
        temperature=scaling.temperature,
        learnt_splits=(records.TRAIN,),
        class_weights=training.validation_weights or (),
        held_out=held_out,
        validation_accuracy=held_out.accuracy(balanced=False) if held_out else None,
        is_asked_for=job.settings.asks_for_the_loop,
        suspects=suspects.most_confident(all_suspects),
        loop=summary,
        latency_ms=latency_ms,
    )
