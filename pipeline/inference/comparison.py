"""Asks one or two models about labelled images, and judges their answers by the gate's rules."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from more_itertools import chunked, take

from components.artifacts.catalog import CatalogEntry
from components.artifacts.evaluation import Details, Evaluation, ReportImage
from components.artifacts.model_card import ModelCard
from components.artifacts.task import SINGLE, Task, label_of_tags
from components.errors import EverlensError, InvalidError
from components.evaluate import judging
from components.evaluate.gate.case import GateContext
from components.evaluate.gate.per_image import PerImage
from components.evaluate.gate.tags.results import TagResults
from components.evaluate.judging import AnyResults, AnyTally, tally_of
from components.evaluate.report import pictures
from components.evaluate.tally import BatchAnswers, Columns, Contender
from components.images.decoding import UnreadableImage
from components.io.processes import silenced
from components.io.root import Root
from components.io.wording import counted, listed, printable
from components.registry.versions import VersionRecord
from components.settings import Settings
from components.sources import sound_names
from components.tasks import Runner
from pipeline.inference import inputs
from pipeline.inference.labelled_source import LabelledImages
from pipeline.inference.predictor import Predictor, batches
from pipeline.inference.training_images import TrainingImages

_IMAGES_A_STEP = 128


class ChosenModel(NamedTuple):
    # None for a run's candidate.
    version: int | None
    folder: str
    card: ModelCard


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


def compare(
    settings: Settings,
    task: Task,
    models: Sequence[ChosenModel],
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
