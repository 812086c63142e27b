"""What the Trainer does: prepares a job, has it run, and exports the result on the CPU in float32."""

from typing import Any

import tensorflow as tf

from components.artifacts import records
from components.artifacts.dataset import Dataset
from components.artifacts.decisions import Calibration
from components.artifacts.figures import DataFigures
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import CHECKPOINTS, RunPlan, weights_digest
from components.artifacts.training import SCHEDULE_ENDED, SUMMARY_FILE, TrainingSummary
from components.config.decide import DecideSettings
from components.errors import EverlensError
from components.io import ownership, progress, storage
from components.io.arrays import load_arrays
from components.io.root import Root
from components.runs.outcomes import stored_result
from components.train import job_spec
from components.train.export import export_model, exported_network
from components.train.finishing import calibrated, network_with, sample_of
from components.train.job_spec import TrainingJob, beside
from components.train.launch import run_job
from components.train.models.build import precision_policy, refuse_final_sigmoid
from components.train.preparation import examples_to_learn, prepare_job
from components.train.thresholds import with_colour_range, with_decisions


def train_and_export(
    plan: RunPlan, dataset: Dataset, figures: DataFigures, model_dir: str, summary_dir: str
) -> None:
    if len(dataset.class_ids) < (2 if dataset.task.name == "single" else 1):
        raise EverlensError(
            "Fewer than two classes have training images. `everlens check` accounts for each file."
        )
    served = served_card(plan.served_dir, dataset.ledger, plan.root)
    if plan.served_dir and plan.keeps_weights:
        summary = _export_with_new_decisions(plan.served_dir, plan.settings.decide, dataset, model_dir)
        progress.note(f"kept the weights of version {plan.served_version}, with new decisions")
    else:
        summary = _train(plan, dataset, figures, served, model_dir)
    summary.save(storage.join(summary_dir, SUMMARY_FILE))


def served_card(served_dir: str | None, ledger: str, root: Root) -> ModelCard | None:
    """Returns the served model's card, if there is one. It must have been trained under this ledger."""
    if served_dir is None:
        return None
    card = ModelCard.of(served_dir)
    if card.ledger != ledger:
        raise EverlensError(
            f"The served model was trained under another split ledger than the one in {root.state()}, "
            "so it may have seen today's test images. Restore that folder, or start afresh with a new root."
        )
    return card


def _export_with_new_decisions(
    served_dir: str, decide: DecideSettings, dataset: Dataset, model_dir: str
) -> TrainingSummary:
    card = ModelCard.of(served_dir)
    is_calibrated = card.task.finds_anomalies or card.decisions.largest_distance is not None
    calibration = Calibration.of(served_dir) if is_calibrated else None
    card = with_colour_range(card, sample_of(dataset.splits[records.TRAIN]))
    card = with_decisions(card, decide, calibration)
    export_model(exported_network(served_dir), card, model_dir, calibration)
    return TrainingSummary(temperature=card.temperature)


def _train(
    plan: RunPlan, dataset: Dataset, figures: DataFigures, served: ModelCard | None, model_dir: str
) -> TrainingSummary:
    job_folder = storage.join(plan.work, plan.run)
    location = storage.join(job_folder, job_spec.JOB_FILE)
    clear_up_after_ended_runs(plan.root, plan.work, plan.run)
    examples = examples_to_learn(dataset, plan.architecture)
    with tf.device("CPU"), precision_policy("float32"):
        if dataset.task.has_tags:
            refuse_final_sigmoid(plan.architecture, len(dataset.class_ids))
        job = prepare_job(plan, dataset, examples, figures, served, location)
    job.save(location)
    if job.start and not job.validation.count:
        progress.warn(
            "There are no validation images, so the last epoch is kept and probabilities are uncalibrated."
        )
    run_job(plan.settings, location)

    card = ModelCard.load(beside(location, job_spec.CARD_FILE))
    card = card.model_copy(update=_provenance(card, plan, dataset, job, served))
    card, calibration = calibrated(location, card, plan.settings.decide, examples, job.train)
    weights = load_arrays(beside(location, job_spec.WEIGHTS_FILE))
    export_model(network_with(card, weights), card, model_dir, calibration)
    summary = TrainingSummary.load(beside(location, SUMMARY_FILE))
    ownership.remove(job_folder)
    _note_what_was_kept(card, summary, was_searched=job.search is not None)
    return summary


def _provenance(
    card: ModelCard, plan: RunPlan, dataset: Dataset, job: TrainingJob, served: ModelCard | None
) -> dict[str, Any]:
    """Returns the card's fields that say which data, weights and search the model comes from."""
    images = job.train.count + job.validation.count
    fields = {
        "origin": _origin(card, job, plan.settings.model.weights, served),
        "images": images,
        "bits": dataset.bits,
        "value_range": dataset.value_range,
        "ledger": dataset.ledger,
        "ledger_rows": dataset.ledger_rows,
        "renamed": plan.settings.data.rename,
        "training_key": plan.training_key,
    }
    if job.search and job.search.space.is_open:
        fields |= {"stored_size": job.stored_size, "searched_images": images, "effort": job.settings.effort}
    elif served and served.architecture.name == card.architecture.name:
        fields |= served.model_dump(include={"stored_size", "searched_images", "effort"})
        if served.architecture.shape == card.architecture.shape:
            fields["latency_ms"] = served.latency_ms
    return fields


def _origin(card: ModelCard, job: TrainingJob, weights: str, served: ModelCard | None) -> str:
    """Returns what this line of models began from: `none`, `imagenet`, or the digest of a file."""
    if served and job.start and job.start.kind == "served":
        return served.origin
    if not card.pretrained:
        return "none"
    return "imagenet" if weights == "auto" else weights_digest(weights)


def _note_what_was_kept(card: ModelCard, summary: TrainingSummary, *, was_searched: bool) -> None:
    loop = summary.loop
    if was_searched:
        progress.note(f"kept {card.architecture.describe()}{', frozen' if card.is_frozen else ''}")
    elif loop and (loop.best_epoch != len(loop.epochs) or loop.stopped_because != SCHEDULE_ENDED):
        progress.note(f"kept epoch {loop.best_epoch} of {len(loop.epochs)}; {loop.stopped_because}")


def _folders_of_ended_runs(root: Root, folder: str, this_run: str) -> list[str]:
    """Returns those in `folder`, in the order in which their runs ended."""
    ends = {}
    for run in storage.list_names(folder):
        result = None if run == this_run else stored_result(root, run)
        if result:
            ends[storage.join(folder, run)] = result.finished
    return sorted(ends, key=ends.__getitem__)


def clear_up_after_ended_runs(root: Root, work: str, this_run: str) -> None:
    """Removes what runs that broke off have left. Only the last one's checkpoints are worth keeping."""
    jobs = _folders_of_ended_runs(root, work, this_run)
    checkpoints = _folders_of_ended_runs(root, storage.join(work, CHECKPOINTS), this_run)
    for folder in [*jobs, *checkpoints[:-1]]:
        ownership.remove(folder)
