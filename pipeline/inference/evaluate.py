"""Scores a published version on any labelled source, alone or against another, by the gate's rules."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from more_itertools import chunked, take

from components.artifacts import ledger
from components.artifacts.catalog import CatalogEntry
from components.artifacts.evaluation import Details, Evaluation, ReportImage
from components.artifacts.ledger import Ledger
from components.artifacts.model_card import ModelCard
from components.artifacts.task import MULTI, SINGLE, Task, label_of_tags
from components.config.data import DataSettings
from components.errors import EverlensError, InvalidError
from components.evaluate import judging
from components.evaluate.gate.case import GateContext
from components.evaluate.gate.per_image import PerImage
from components.evaluate.gate.tags.results import TagResults
from components.evaluate.judging import AnyResults, AnyTally, tally_of
from components.evaluate.report import pictures
from components.evaluate.tally import BatchAnswers, Columns, Contender
from components.images.decoding import UnreadableImage
from components.images.scale import Scale
from components.io import ownership, storage
from components.io.processes import silenced
from components.io.root import Root
from components.io.wording import counted, listed, printable
from components.registry.versions import VersionRecord
from components.runs.candidates import chosen_model
from components.runs.report import page
from components.settings import Settings
from components.sources import sound_names
from components.tasks import Runner
from pipeline.inference import inputs
from pipeline.inference.labelled_source import LabelledImages, read_labelled
from pipeline.inference.predictor import Predictor, batches
from pipeline.inference.results import EvaluationResult
from pipeline.inference.training_images import TrainingImages, ledger_rows

_SMALLEST_STORED_SIZE = 256
_IMAGES_A_STEP = 128


class _Published(NamedTuple):
    # None for a run's candidate.
    version: int | None
    folder: str
    card: ModelCard


def _published(root: Root, version: int | None, run: str | None = None) -> _Published:
    number, folder = chosen_model(root, version, run)
    return _Published(number, folder, ModelCard.of(folder))


def _as_models_spell_them(
    entries: Mapping[int, CatalogEntry], contenders: Sequence[Contender], task: Task
) -> dict[int, CatalogEntry]:
    spelling = {task.normal.casefold(): task.normal}
    for contender in contenders:
        for name in _classes_in(contender.classes, task):
            spelling.setdefault(name.casefold(), name)

    def respelt(label: str) -> str:
        names = [spelling.get(name.casefold(), name) for name in task.members(label)]
        return label_of_tags(names) if task.has_tags else names[0]

    return {image_id: entry._replace(label=respelt(entry.label)) for image_id, entry in entries.items()}


def _task_of(data: DataSettings, accepted: Ledger | None, models: Sequence[_Published]) -> Task:
    """Returns how the source is read. A root that has gone over to tags may still serve a single label."""
    if data.tag_columns or any(model.card.task.has_tags for model in models):
        return MULTI
    tasks = [Task.of(data), *(model.card.task for model in models)]
    if accepted and data.task in ("auto", "anomaly"):
        tasks.append(accepted.entry.task)
    if normal := next((task.normal for task in tasks if task.normal), None):
        return Task(name="anomaly", normal=data.rename.get(normal, normal))
    return MULTI if any(task.has_tags for task in tasks) else SINGLE


def _classes_in(labels: Iterable[str], task: Task) -> list[str]:
    return sorted({name for label in labels for name in task.members(label)})


def _unreadable(path: str | None, problem: str) -> EverlensError:
    return EverlensError(printable(f"Cannot score {path}: {problem}. Remove it, or try again."))


def _answers(predictor: Predictor, uploads: Sequence[inputs.Upload]) -> BatchAnswers:
    with silenced():
        try:
            answers = predictor.model.answer_files([upload.content for upload in uploads])
        except (UnreadableImage, MemoryError):
            # The batch's error does not name the file.
            for prediction in predictor.predict(uploads):
                if prediction.error:
                    raise _unreadable(prediction.path, prediction.error) from None
            raise
    return BatchAnswers(
        np.nan_to_num(answers.probabilities), answers.unfamiliar, anomaly_score=answers.anomaly_score
    )


def _uploads(source: LabelledImages, ids: list[int]) -> Iterator[inputs.Upload]:
    """Yields the original files, as a client would send them, or the records of images inside other files."""
    inside = {image_id for image_id in ids if not source.entries[image_id].is_file}
    stored = {image.id: image.content for image in source.index.images(inside)} if inside else {}
    for image_id in ids:
        entry = source.entries[image_id]
        upload = (
            inputs.from_file(entry.path) if entry.is_file else inputs.Upload(entry.path, stored[image_id])
        )
        if upload.error:
            raise _unreadable(upload.path, upload.error)
        yield upload


def _score(
    tally: AnyTally, predictors: Sequence[Predictor], source: LabelledImages, runner: Runner
) -> list[Columns]:
    steps = list(chunked(source.entries, _IMAGES_A_STEP))
    parts = []

    def score_step(number: int) -> None:
        remaining_ids = iter(steps[number])
        for batch in batches(_uploads(source, steps[number])):
            ids = take(len(batch), remaining_ids)
            labels = [source.entries[image_id].label for image_id in ids]
            parts.append(tally.batch(ids, labels, [_answers(predictor, batch) for predictor in predictors]))

    runner(score_step, len(steps))
    return parts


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


def _missing_tags(results: TagResults) -> Iterator[str]:
    """Yields a warning on the tags that the model gives and the source never names."""
    given = results.given.sum(axis=0)
    missing = np.flatnonzero(~results.present.any(axis=0) & (given > 0))
    if len(missing):
        named = listed(f"{results.tags[tag]} ({counted(int(given[tag]), 'time')})" for tag in missing)
        yield (
            f"No image in the source has these tags, so they count as wrong wherever given: {named}. "
            "If the source was not labelled for them, read the other tags' figures alone."
        )


def _without_sound_class(classes: Sequence[str], normal: str) -> Iterator[str]:
    """Yields a warning if all the images count as defects. Raises InvalidError if a class sounds sound."""
    if normal in classes:
        return
    problem = f"None of the images to score is of the sound class, {normal!r}"
    if alike := [name for name in classes if sound_names.is_sound(name)]:
        raise InvalidError(
            f"{problem}. If {alike[0]!r} is, set data.normal to that. If not, use data.rename."
        )
    yield f"{problem}, so all count as defects. If one of their classes is sound, set data.normal to it."


def _details(
    root: Root, predictor: Predictor, model: Contender, results: AnyResults, source: LabelledImages
) -> Details:
    """Returns what the report shows beside the verdict."""
    training = TrainingImages(root, predictor.model_dir)

    def look_up(ids: set[int]) -> dict[int, ReportImage]:
        entries = [source.entries[image_id] for image_id in ids & source.entries.keys()]
        return training.pictures(ids) | pictures.pictures_of(entries, source.index.images)

    def explain(columns: Mapping[int, int]) -> dict[int, pictures.Explanation]:
        # A single label's heat map would not be about the tag that is wrong, and is no defect map.
        is_other_task = not isinstance(results, PerImage) and predictor.card.task == SINGLE
        if not columns or is_other_task or not predictor.model.can_explain:
            return {}
        images = list(source.index.images(set(columns)))
        with silenced():
            return pictures.explanations(images, columns, root, predictor.model, training.neighbours)

    return judging.illustrated_details(results, model, source.entries, look_up, explain, {})


def _evaluation(
    settings: Settings,
    predictor: Predictor,
    model: Contender,
    results: AnyResults,
    source: LabelledImages,
) -> Evaluation:
    record = VersionRecord.of(predictor.model_dir)
    name = f"Version {predictor.version}" if predictor.version else f"The candidate of run {record.run}"
    context = GateContext(
        decisions=predictor.card.decisions, is_published=True, learnt_slices=record.learnt_slices
    )
    verdict = judging.verdict_on(results, settings.gate, context)
    if isinstance(results, TagResults):
        verdict.warnings += _missing_tags(results)
    if np.isnan(results.similarity).any():
        verdict.far_images = 0
        verdict.far_accuracy = None
    return Evaluation(
        verdict=verdict,
        name=settings.name,
        model=f"{name}, {predictor.card.architecture.describe()}",
        source=settings.data.source,
        margin=verdict.margin,
        generation=0,
        per_image="",
        details=_details(Root(settings.root), predictor, model, results, source),
    )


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


def _ledger_of(root: Root, models: Sequence[_Published]) -> Ledger | None:
    """Returns the root's ledger, if all of the models were trained under it."""
    accepted = ledger.load(root)
    if accepted and all(model.card.ledger == accepted.entry.ledger for model in models):
        return accepted
    return None


def _read_source(
    settings: Settings,
    task: Task,
    models: Sequence[_Published],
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


def _compare(
    settings: Settings,
    task: Task,
    models: Sequence[_Published],
    source: LabelledImages,
    warnings: list[str],
    runner: Runner,
) -> Evaluation:
    """Returns the first model's evaluation, against the second if there is one."""
    given_classes = _classes_in((entry.label for entry in source.entries.values()), task)
    contenders = [
        Contender(model.card, model.card.labels_today(task, settings.data, given_classes), model.version)
        for model in models
    ]
    source = dataclasses.replace(source, entries=_as_models_spell_them(source.entries, contenders, task))
    classes = _classes_in((entry.label for entry in source.entries.values()), task)
    known = _classes_in(contenders[0].classes, task)
    if task.finds_anomalies:
        warnings = [*warnings, *_without_sound_class(classes, task.normal)]
    # A source in which no image has a tag still shows false alarms.
    elif not known or (classes and set(classes).isdisjoint(known)):
        raise InvalidError(
            f"The source's classes are {listed(given_classes)}, "
            f"and the model's are {listed(models[0].card.classes)}. "
            "Name the folder just above the class folders, or map the names with data.rename."
        )
    tally = tally_of(task, contenders, classes)
    with silenced():
        predictors = [Predictor(model.folder, model.version) for model in models]
    costs = settings.decide.costs_among(tally.classes) or contenders[0].costs
    results = tally.per_image(_score(tally, predictors, source, runner), source.entries, costs)
    evaluation = _evaluation(settings, predictors[0], contenders[0], results, source)
    evaluation.verdict.warnings += warnings
    if predictors[0].limitation:
        evaluation.verdict.warnings.append(predictors[0].limitation)
    return evaluation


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
    models = [_published(root, version, run)]
    if against is not None:
        models.append(_published(root, against))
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
        evaluation = _compare(settings, task, models, source, result.warnings, runner)

    result = _with_figures(result, evaluation)
    names = (model.version or run for model in models)
    location = report or _report_location(root, settings.data.source, names)
    try:
        ownership.write(location, page.render(None, evaluation).encode(), is_root_page=report is None)
        result.report = location
    except (OSError, EverlensError) as error:
        result.warnings.append(f"The report was not written ({error}). Name another place with -o FILE.")
    return result
