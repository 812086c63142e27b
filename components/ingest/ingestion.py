"""Reads a surveyed source into the store. ExampleGen and `everlens check` share this."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components.artifacts import changes, ledger, ledger_entry, sampled, store, suggested
from components.artifacts.dataset import Dataset, Split
from components.artifacts.ledger import SPLIT_CODES, Ledger
from components.artifacts.model_card import ModelCard
from components.artifacts.plan import RunPlan
from components.artifacts.records import StoredImage
from components.errors import EverlensError, InvalidError
from components.images import alignment, decoding
from components.images.scale import FULL_DEPTH, Scale
from components.ingest import accounting, long_videos, notices, provenance, scales
from components.ingest.accounting import Account
from components.ingest.catalog_table import build_catalog
from components.ingest.splits import on_workers
from components.ingest.splits.grouping import FindGroups
from components.ingest.store import grouping_cache, packs, shards
from components.ingest.store.class_ids import ClassIds
from components.ingest.store.index import Index, read_placed
from components.io import storage, tables
from components.sources import labels, listing
from components.sources.containers import Containers
from components.sources.survey import retry_next_time
from components.sources.surveyed import Survey
from components.tasks import Runner


@dataclasses.dataclass(frozen=True)
class Ingested:
    plan: RunPlan
    index: Index
    accepted: Ledger | None
    account: Account
    # One row for each listed file, for people.
    catalog: pa.Table
    decoded: int
    encodings: list[str]
    warnings: list[str]

    @functools.cached_property
    def class_ids(self) -> ClassIds:
        return ClassIds.of(self.account.proposed)


def _decode(
    plan: RunPlan, files: pa.Table, source: Containers, index: Index, accepted: Ledger | None, runner: Runner
) -> tuple[RunPlan, int]:
    """Decodes what is new. Returns the plan with its scale settled, and how many files that took."""

    def decode(scale: Scale) -> int:
        return packs.decode_new(
            files,
            source,
            index,
            plan.stored_size,
            scale,
            runner,
            former_scales=scales.former_scales(accepted.entry if accepted else None, scale),
            on_cluster=plan.settings.uses_dask,
        )

    guess = Scale.of(scales.settled(plan, index.facts_of(files["digest"])))
    decoded = decode(guess)
    # Only now are the values of all files known.
    settled = scales.settled(plan, index.facts_of(files["digest"]))
    if Scale.of(settled) != guess:
        decoded = max(decoded, decode(Scale.of(settled)))
    return settled, decoded


def _accepted_ledger(plan: RunPlan) -> Ledger | None:
    accepted = ledger.load(plan.root)
    if plan.served_dir:
        served_ledger = ModelCard.of(plan.served_dir).ledger
        ledger_entry.require_for_served_model(plan.root, accepted.entry if accepted else None, served_ledger)
    return accepted


def _listed_files(plan: RunPlan) -> tuple[Survey, pa.Table]:
    """Returns Plan's survey, and its files with their labels and groups."""
    data = plan.settings.data
    try:
        survey = Survey.load(plan.listing).model_copy(update={"listing": plan.listing})
        files = labels.labelled(tables.read(survey.table), data.with_task(plan.task.name))
    except (OSError, pa.ArrowException) as error:
        # Without it the next run lists the source afresh.
        storage.remove(plan.listing)
        raise EverlensError(f"The listing {plan.listing} is gone or damaged ({error}). Run again.") from None
    return survey, listing.with_group_numbers(files, survey.folder, data)


def _group_finder(plan: RunPlan, runner: Runner) -> FindGroups:
    """Returns the search for related pictures, on the workers if there is a cluster."""
    on_cluster = plan.settings.uses_dask
    root = plan.root
    align = functools.partial(on_workers.similarities, root, runner) if on_cluster else alignment.similarities
    return functools.partial(grouping_cache.find_groups, plan, align)


def ingest(plan: RunPlan, runner: Runner) -> Ingested:
    """Decodes what is new, and accounts for every file. It changes nothing under `state/`."""
    root = plan.root
    data = plan.settings.data
    accepted = _accepted_ledger(plan)
    survey, files = _listed_files(plan)
    index = Index.load(root)
    source = Containers(survey.kind, survey.folder, data.role_keys)
    open_files = tables.where(files, tables.equals(files, "status", ""))
    plan, decoded = _decode(plan, open_files, source, index, accepted, runner)

    find_groups = _group_finder(plan, runner)
    facts = index.usable_facts(plan.stored_size)
    picks = suggested.picture_ids(root)
    drawn = np.array([image.id for image in sampled.images(root)], np.int64)
    account = accounting.account(
        files, facts, index.miniatures, accepted, data, find_groups, picks, drawn, task=plan.task
    )
    long_videos.require_usable_splits(account)
    provenance.record(account, accepted, plan, survey)
    reasons = tables.counts(account.files["reason"])
    if accounting.CHANGED_MEANWHILE in reasons or decoding.NO_MEMORY in reasons:
        retry_next_time(root, plan.data_fingerprint)
    catalog = build_catalog(account, survey.folder)
    warnings = notices.warnings(account, accepted, catalog, plan, survey)
    return Ingested(plan, index, accepted, account, catalog, decoded, survey.encodings, warnings)


def placed_pictures(ingested: Ingested) -> pa.Table:
    """Returns each readable picture, with the split and class that its record should have, and its place."""
    files = ingested.account.files
    proposed = ingested.account.proposed
    rows, first_files = np.unique(tables.column(files, "picture"), return_index=True)
    is_picture = rows >= 0
    pictures = proposed.pictures.select(["id", "width", "height", "live", "split", "label"])
    pictures = pictures.take(rows[is_picture])
    label = pc.if_else(pictures["live"], pictures["label"], "")
    places, names = tables.codes(label)
    wanted = tables.with_columns(
        pictures.select(["id", "width", "height"]),
        digest=files["digest"].take(first_files[is_picture]),
        split=pc.if_else(pictures["live"], pa.array(SPLIT_CODES).take(pictures["split"]), shards.SPARE),
        label=label,
        class_id=np.array([ingested.class_ids.digest(name) for name in names], np.int64)[places],
    )
    return shards.with_places(wanted, ingested.index, ingested.plan.stored_size)


def keep_decoded(ingested: Ingested) -> None:
    """Saves the index without writing shards, so that the next run need not decode the same files."""
    file_names = {
        *store.InUse.of(ingested.plan.root).record_files,
        *tables.counts(placed_pictures(ingested)["record_file"]),
    }
    ingested.index.save(ingested.account.files["digest"], sorted(file_names))


def _write_shards(ingested: Ingested, runner: Runner) -> list[str]:
    """Moves the freshly decoded records from their packs into shards. Returns the shards in use."""
    index = ingested.index
    file_names = shards.write(placed_pictures(ingested), ingested.class_ids, index, runner)
    in_packs = np.asarray(pc.starts_with(index.places["record_file"], f"{store.PACKS}/"), dtype=bool)
    pack_names = tables.counts(index.places["record_file"].filter(in_packs))
    index.places = index.places.filter(~in_packs)
    index.save(ingested.account.files["digest"], file_names)
    storage.for_each(storage.remove, [ingested.plan.root.store(name) for name in pack_names])
    return file_names


def write_records(ingested: Ingested, runner: Runner) -> Dataset:
    """Writes the shards, and returns their index. Raises InvalidError if a split is empty."""
    plan = ingested.plan
    proposed = ingested.account.proposed
    problem = ledger.why_untrainable(proposed.pictures, plan.task)
    if problem:
        keep_decoded(ingested)
        raise InvalidError(problem)
    class_ids = ingested.class_ids.by_name
    by_split = shards.by_split(_write_shards(ingested, runner), ingested.index)
    splits = {}
    for split, counts in ledger.split_counts(proposed.pictures, plan.task).items():
        with_ids = {name: count for name, count in counts.items() if name in class_ids}
        splits[split] = Split(shards=by_split[split], class_counts=with_ids)
    comparison = changes.compare(ingested.accepted, proposed, plan.settings.data)
    return Dataset(
        fingerprint=plan.data_fingerprint,
        task=plan.task,
        ledger=proposed.entry.ledger,
        generation=proposed.entry.generation,
        ledger_rows=len(proposed.pictures),
        bits=plan.bits or FULL_DEPTH,
        value_range=plan.value_range,
        class_ids=class_ids,
        splits=splits,
        changes=changes.summarise(comparison, ingested.account.retired),
    )


def stored_images(ingested: Ingested, ids: set[int]) -> Iterator[StoredImage]:
    """Reads them from wherever they lie now, whether or not shards have been written."""
    pictures = ingested.account.proposed.pictures
    index = ingested.index
    chosen = pictures.filter(np.isin(tables.column(pictures, "id"), list(ids)))
    places = index.places.take(index.place_of(chosen, ingested.plan.stored_size))
    return (StoredImage.parse(record) for _, record in read_placed(ingested.plan.root, places))
