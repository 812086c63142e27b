"""What `evaluate` does: reads any labelled source, has a version scored on it, and writes the report."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence

from components.artifacts import ledger
from components.artifacts.evaluation import Evaluation
from components.artifacts.ledger import Ledger
from components.artifacts.model_card import ModelCard
from components.artifacts.task import MULTI, SINGLE, Task
from components.config.data import DataSettings
from components.errors import EverlensError, InvalidError
from components.images.scale import Scale
from components.io import ownership, storage
from components.io.root import Root
from components.io.wording import counted, listed
from components.runs.candidates import chosen_model
from components.runs.report import page
from components.settings import Settings
from components.tasks import Runner
from pipeline.inference.comparison import ChosenModel, compare
from pipeline.inference.labelled_source import LabelledImages, read_labelled
from pipeline.inference.results import EvaluationResult
from pipeline.inference.training_images import ledger_rows

_SMALLEST_STORED_SIZE = 256


def _chosen(root: Root, version: int | None, run: str | None = None) -> ChosenModel:
    number, folder = chosen_model(root, version, run)
    return ChosenModel(number, folder, ModelCard.of(folder))


def _task_of(data: DataSettings, accepted: Ledger | None, models: Sequence[ChosenModel]) -> Task:
    """Returns how the source is read. A root that has gone over to tags may still serve a single label."""
    if data.tag_columns or any(model.card.task.has_tags for model in models):
        return MULTI
    tasks = [Task.of(data), *(model.card.task for model in models)]
    if accepted and data.task in ("auto", "anomaly"):
        tasks.append(accepted.entry.task)
    if normal := next((task.normal for task in tasks if task.normal), None):
        return Task(name="anomaly", normal=data.rename.get(normal, normal))
    return MULTI if any(task.has_tags for task in tasks) else SINGLE


def _warnings(source: LabelledImages, has_ledger: bool) -> Iterator[str]:
    yield from source.warnings
    if not has_ledger:
        yield "The root lacks this model's split ledger, so images that it was trained on cannot be left out."
    if source.seen:
        yield f"Left out, as they were in training or validation: {counted(source.seen, 'image')}."
    if source.related:
        yield f"Left out, as they are related to training images: {counted(source.related, 'image')}."
    if source.rejected:
        named = listed((f"{path} ({reason})" for path, reason in source.rejected), 3)
        yield f"Files set aside: {len(source.rejected):,}. {named}."


def _report_location(root: Root, source: str, models: Iterable[object]) -> str:
    digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:8]
    name = "-against-".join(map(str, models))
    return storage.join(root.location, "evaluations", f"{name}-{digest}.html")


def _with_figures(result: EvaluationResult, evaluation: Evaluation) -> EvaluationResult:
    verdict = evaluation.verdict
    figures = verdict.model_dump(
        include={"reason", "accuracy", "balanced_accuracy", "unfamiliar_share", "warnings"}
    )
    figures |= verdict.decision_figures()
    figures |= verdict.slice_figures()
    figures["images"] = verdict.test_images
    figures["recall"] = {row.name: row.right / row.images for row in evaluation.details.classes if row.images}
    figures |= verdict.tag_figures()
    figures |= verdict.anomaly_figures()
    if verdict.tags and verdict.tags.comparisons:
        figures["against_f1"] = verdict.tags.comparisons[0].accuracy
    if verdict.served:
        figures["against_accuracy"] = verdict.served.accuracy
        figures["gained"] = verdict.served.gained
        figures["lost"] = verdict.served.lost
    return result.model_copy(update=figures)


def _ledger_of(root: Root, models: Sequence[ChosenModel]) -> Ledger | None:
    """Returns the root's ledger, if all of the models were trained under it."""
    accepted = ledger.load(root)
    if accepted and all(model.card.ledger == accepted.entry.ledger for model in models):
        return accepted
    return None


def _read_source(
    settings: Settings,
    task: Task,
    models: Sequence[ChosenModel],
    accepted: Ledger | None,
    scratch: str,
    runner: Runner,
) -> LabelledImages:
    root = Root(settings.root)
    short_side = _SMALLEST_STORED_SIZE
    learnt_rows = 0
    for model in models:
        short_side = max(short_side, model.card.stored_size, model.card.architecture.needed_short_side)
        if accepted:
            learnt_rows = max(learnt_rows, ledger_rows(root, accepted, model.folder))
    return read_labelled(
        settings.data,
        root,
        accepted,
        learnt_rows,
        task=task,
        short_side=short_side,
        scale=Scale.of(models[0].card),
        scratch=scratch,
        runner=runner,
    )


def evaluate(
    settings: Settings,
    version: int | None,
    against: int | None,
    report: str | None,
    runner: Runner,
    run: str | None = None,
) -> EvaluationResult:
    """Scores a version, or a run's candidate, on `settings.data.source`. Only the report is written."""
    root = Root(settings.root)
    models = [_chosen(root, version, run)]
    if against is not None:
        models.append(_chosen(root, against))
    accepted = _ledger_of(root, models)
    task = _task_of(settings.data, accepted, models)
    with tempfile.TemporaryDirectory(prefix="everlens-") as scratch:
        source = _read_source(settings, task, models, accepted, scratch, runner)
        result = EvaluationResult(
            version=models[0].version,
            run=run,
            task=task.name,
            against=against,
            reason="The model has learnt all of these images, or related ones. Name some that are new to it.",
            seen_in_training=source.seen if accepted else None,
            related_to_training=source.related if accepted else None,
            rejected=len(source.rejected),
            warnings=list(_warnings(source, accepted is not None)),
        )
        if not source.entries:
            if not (source.seen or source.related):
                raise InvalidError(f"No image in {settings.data.source} can be used. {result.warnings[-1]}")
            return result
        evaluation = compare(settings, task, models, source, result.warnings, runner)

    result = _with_figures(result, evaluation)
    names = (model.version or run for model in models)
    location = report or _report_location(root, settings.data.source, names)
    try:
        ownership.write(location, page.render(None, evaluation).encode(), is_root_page=report is None)
        result.report = location
    except (OSError, EverlensError) as error:
        result.warnings.append(f"The report was not written ({error}). Name another place with -o FILE.")
    return result
