"""One candidate's evaluation, from its export to the verdict."""

import itertools
import math
from collections.abc import Mapping

import apache_beam as beam

from components import records, storage
from components.dataset import Dataset, Split
from components.evaluate import details, gate, must_pass, per_image, pictures, serving_check, tfma_output
from components.evaluate.evaluation import Evaluation
from components.evaluate.predictions import model_digest
from components.evaluate.rivals import rival_versions
from components.evaluate.scoring import Contender, score
from components.evaluate.serving_check import SAMPLE_SIZE, SampleImage
from components.evaluate.stored_images import StoredImage, read_shard
from components.ingest import catalog, store
from components.model_card import ModelCard
from components.plan.run_plan import RunPlan
from components.push.version_record import VersionRecord, describe_files
from components.train.summary import TrainingSummary


def _sample(test: Split, entries: Mapping[int, catalog.CatalogEntry]) -> list[SampleImage]:
    """The first images of shards spread over the split. Classes are mixed within a shard."""
    shards = test.shards[:: max(1, math.ceil(len(test.shards) / SAMPLE_SIZE))]
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*(read_shard(s.location) for s in shards)))
    sample = []
    for image in map(StoredImage.parse, itertools.islice(filter(None, in_turns), SAMPLE_SIZE)):
        entry = entries[image.id]
        sample.append(SampleImage(image.id, entry.path, entry.path if entry.is_file else None, image.content))
    return sample


def evaluate(
    pipeline: beam.Pipeline,
    plan: RunPlan,
    dataset: Dataset,
    model_dir: str,
    training: TrainingSummary,
    folder: str,
) -> Evaluation:
    """Writes the per-image results and the TFMA evaluation to `folder`."""
    root, settings, test = plan.root, plan.settings.gate, dataset.splits[records.TEST]
    renamed = {old: new for old, new in plan.settings.data.rename.items() if old not in dataset.class_ids}

    def contender(folder: str, version: int | None = None) -> Contender:
        card = ModelCard.of(folder)
        classes = card.classes_today(plan.settings.data.rename, dataset.class_ids)
        # `rival_versions` has checked each version's files against its record.
        files = VersionRecord.of(folder).files if version else describe_files(folder)
        return Contender(folder, classes, card.architecture.image_size, model_digest(files), version)

    candidate = contender(model_dir)
    rivals = [contender(root.serving(version), version) for version in rival_versions(plan, dataset.ledger)]
    entries = {entry.id: entry for entry in catalog.examples(dataset, records.TEST)}
    sample = _sample(test, entries)
    expected = must_pass.expected_labels(settings.must_pass, renamed)

    with serving_check.started(model_dir, sample, list(expected)) as wait_for_answers:
        added = {image: entry.added for image, entry in entries.items()}
        scratch, predictions_file = storage.join(folder, "scratch"), root.store(store.PREDICTIONS_FILE)
        results = score(pipeline, test, added, candidate, rivals, scratch, predictions_file)
        shown = details.gather(results, dataset, training)
        shown.suspects = pictures.suspects(dataset, training)
        shown.regressions = pictures.regressions(dataset, results)
        answers = wait_for_answers()
    others = [serving_check.agreement(results, sample, answers.sample)]
    if expected:
        others.append(must_pass.all_right(expected, answers.must_pass, answers.unreadable))
    served_generation = VersionRecord.of(rivals[0].model_dir).generation if rivals else 0
    verdict = gate.decide(results, settings, served_generation=served_generation, others=others)

    location = storage.join(folder, per_image.FILE_NAME)
    results.save(location)
    model_dirs = [each.model_dir for each in (candidate, *rivals)]
    roles = dict(zip(("candidate", "baseline", "anchor"), model_dirs, strict=False))
    tfma_output.write(folder, results, roles, blessed=verdict.outcome == "promoted")
    return Evaluation(
        verdict=verdict,
        name=plan.settings.name,
        model=f"{plan.architecture.name} at {plan.architecture.image_size} px",
        source=plan.settings.data.source,
        margin=settings.margin,
        generation=max(added.values(), default=0),
        per_image=location,
        details=shown,
    )
