"""What the Trainer does: prepares a job, has it run, and exports the result on the CPU in float32."""

import hashlib

import keras
import tensorflow as tf

from components.artifacts import records, store
from components.artifacts.dataset import Dataset, Split
from components.artifacts.figures import DataFigures
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import CHECKPOINTS, TRAINING_VERSION, RunPlan
from components.artifacts.result import RESULT_FILE
from components.artifacts.training import SCHEDULE_ENDED, SUMMARY_FILE, TrainingSummary
from components.errors import EverlensError
from components.io import processes, progress, storage
from components.io.arrays import load_arrays
from components.train import job_spec
from components.train.export import export_model
from components.train.job_spec import JOB_MODULE, TrainingJob, beside
from components.train.models.build import build_network
from components.train.models.weights import assign_weights
from components.train.starting_point import choose_start
from components.train.view_trial import choose_view


def run_locally(job_location: str) -> None:
    """As a child process, since devices cannot be set up once TensorFlow has started."""
    child = processes.start_module(JOB_MODULE)
    try:
        processes.send(child, job_location)
        status = child.wait()
    finally:
        # SIGTERM lets the job save its place.
        processes.stop(child)
    if status == 0:
        return
    error_file = job_spec.beside(job_location, job_spec.ERROR_FILE)
    if storage.exists(error_file):
        raise EverlensError(storage.read_bytes(error_file).decode())
    hint = " If the machine ran out of memory, lower train.batch_size." if status == -9 else ""
    raise EverlensError(
        f"The training process ended with status {status}. The same command resumes it.{hint}"
    )


def _run_job(plan: RunPlan, location: str) -> None:
    storage.remove(beside(location, job_spec.ERROR_FILE))
    if plan.settings.cloud.training is None:
        run_locally(location)
        return
    from components.train.vertex import run_on_vertex

    run_on_vertex(plan, location)


def train_and_export(
    plan: RunPlan, dataset: Dataset, figures: DataFigures, model_dir: str, summary_dir: str
) -> None:
    settings, classes = plan.settings, list(dataset.class_ids)
    train, validation = dataset.splits[records.TRAIN], dataset.splits.get(records.VALIDATION, Split())
    if len(classes) < 2:
        raise EverlensError(
            "Fewer than two classes have training images. `everlens check` accounts for each file."
        )
    work = plan.work
    location = storage.join(work, plan.run, job_spec.JOB_FILE)
    for name in storage.list_names(work):
        # Of a run that broke off, only the checkpoints are worth keeping.
        if name != plan.run and storage.exists(plan.root.runs(name, RESULT_FILE)):
            storage.remove(storage.join(work, name))

    with tf.device("CPU"):
        keras.config.set_dtype_policy("float32")
        network = build_network(plan.architecture, len(classes))
        start, origin, inherited = choose_start(
            plan, network, classes, dataset.ledger, beside(location, "start.npz")
        )
    normalisation = inherited or figures.normalisation(
        plan.architecture.channels, settings.train.mean_subtract, settings.train.standardize
    )
    shown = choose_view(plan, dataset, start, normalisation)
    identity = f"{work} {shown} {dataset.ledger} {dataset.class_ids} {train.class_counts} {plan.stored_size}"
    TrainingJob(
        run=plan.run,
        identity=hashlib.sha256(identity.encode()).hexdigest(),
        architecture=shown,
        data_format=settings.model.data_format,
        normalisation=normalisation,
        start=start,
        settings=settings.train,
        class_ids=dataset.class_ids,
        class_counts=[figures.class_counts[class_id] for class_id in dataset.class_ids.values()],
        train=train,
        validation=validation,
        stored_size=plan.stored_size,
        checkpoints=storage.join(work, CHECKPOINTS),
        tensorboard=plan.root.runs(plan.run, "tensorboard"),
        activations=None if storage.is_remote(plan.root.location) else plan.root.store(store.ACTIVATIONS),
        training_version=TRAINING_VERSION,
    ).save(location)
    if not validation.count:
        progress.warn(
            "There are no validation images, so the last epoch is kept and probabilities are uncalibrated."
        )
    _run_job(plan, location)

    outcome = TrainingSummary.load(beside(location, SUMMARY_FILE))
    card = ModelCard(
        architecture=shown,
        normalisation=normalisation,
        classes=classes,
        temperature=outcome.temperature,
        pretrained=start.pretrained,
        origin=origin,
        ledger=dataset.ledger,
        renamed=settings.data.rename,
    )
    with tf.device("CPU"):
        if shown.shape != plan.architecture.shape:
            network = build_network(shown, len(classes))
        assign_weights(network, load_arrays(beside(location, job_spec.WEIGHTS_FILE)))
    export_model(network, card, model_dir)
    outcome.save(storage.join(summary_dir, SUMMARY_FILE))
    storage.remove(storage.join(work, plan.run))
    if outcome.best_epoch != len(outcome.epochs) or outcome.stopped_because != SCHEDULE_ENDED:
        progress.note(f"kept epoch {outcome.best_epoch} of {len(outcome.epochs)}; {outcome.stopped_because}")
