"""Reads a surveyed source into the store. ExampleGen and `everlens check` share this."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from components import records, storage
from components.dataset import Dataset, Split
from components.errors import EverlensError, InvalidError
from components.ingest import (
    accounting,
    catalog,
    changes,
    decoding,
    labels,
    ledger,
    listing,
    shards,
    store,
    tables,
)
from components.ingest.accounting import Account
from components.ingest.index import Index
from components.ingest.ledger import Ledger
from components.ingest.sides import SIDES
from components.ingest.sources.entry import REJECTED
from components.ingest.survey import Survey, retry_next_time
from components.ingest.tasks import Runner
from components.model_card import ModelCard
from components.plan.run_plan import RunPlan


@dataclasses.dataclass(frozen=True)
class Ingested:
    plan: RunPlan
    index: Index
    accepted: Ledger | None
    account: Account
    # One row for each listed file, for people.
    catalog: pa.Table
    decoded: int
    warnings: list[str]


def _warnings(account: Account, table: pa.Table, plan: RunPlan) -> Iterator[str]:
    for name in labels.unknown_names(account.files, plan.settings.data, account.proposed.entry.class_ids):
        yield f"data.rename or data.retire names {name!r}, and no image has that label."
    if plan.settings.data.group_pattern and not tables.column(account.files, "group").any():
        yield "data.group_pattern matches no path."
    if rejected := account.proposed.entry.rejected:
        first = table.filter(tables.equals(table, "status", REJECTED)).slice(0, 3)
        named = "; ".join(f"{path} ({reason})" for path, reason in tables.rows(first, "path", "reason"))
        more = " `everlens check` lists them all." if rejected > len(first) else ""
        yield f"Files set aside: {rejected:,}. {named}.{more}"
    if account.retired:
        yield f"Retired from the test set, as a copy or a group links them to training: {account.retired:,}."
    if account.overruled:
        yield f"Images that keep their side, though the source now names another: {account.overruled:,}."
    untrained = tables.equals(account.files, "reason", accounting.NO_TRAINING_IMAGES)
    if names := list(tables.counts(table["label"].filter(untrained))):
        yield f"Left out, as they have no training images: {', '.join(map(repr, names[:10]))}."


def ingest(plan: RunPlan, runner: Runner) -> Ingested:
    """Decodes what is new, and accounts for every file. It changes nothing under `state/`."""
    root, data = plan.root, plan.settings.data
    accepted = ledger.load(root)
    if plan.served_dir:
        ledger.require_for_served_model(root, accepted, ModelCard.of(plan.served_dir).ledger)
    try:
        surveyed = Survey.load(plan.listing).model_copy(update={"listing": plan.listing})
        files = labels.labelled(tables.read(surveyed.table), data)
    except (OSError, pa.ArrowException) as error:
        # Without it the next run lists the source afresh.
        storage.remove(plan.listing)
        raise EverlensError(f"The listing {plan.listing} is gone or damaged ({error}). Run again.") from None
    files = files.drop_columns("group").append_column(
        "group", pa.array(listing.groups(files, surveyed.folder, data))
    )

    index = Index.load(root)
    is_open = tables.equals(files, "status", "")
    decoded = decoding.decode_new(tables.where(files, is_open), surveyed, index, plan.stored_size, runner)
    account = accounting.account(files, index.usable_facts(plan.stored_size), accepted, data)
    if tables.equals(account.files, "reason", accounting.CHANGED_MEANWHILE).any():
        retry_next_time(root, plan.data_fingerprint)
    table = catalog.build(account, surveyed.folder)
    return Ingested(plan, index, accepted, account, table, decoded, list(_warnings(account, table, plan)))


def placed_pictures(ingested: Ingested) -> pa.Table:
    """Each readable picture, with the split and class that its record should have and where it lies now."""
    files, proposed = ingested.account.files, ingested.account.proposed
    picture = tables.column(files, "picture")
    present, first = np.unique(picture, return_index=True)
    present, first = present[present >= 0], first[present >= 0]
    pictures = proposed.pictures.select(["id", "width", "height", "live", "side", "label"]).take(present)
    label = pc.if_else(pictures["live"], pictures["label"], "")
    places, names = tables.codes(label)
    wanted = tables.with_columns(
        pictures.select(["id", "width", "height"]),
        digest=files["digest"].take(first),
        split=pc.if_else(pictures["live"], pa.array(SIDES).take(pictures["side"]), shards.SPARE),
        label=label,
        class_id=np.array([proposed.entry.class_ids.get(name, 0) for name in names], np.int64)[places],
    )
    return shards.with_places(wanted, ingested.index, ingested.plan.stored_size)


def keep_decoded(ingested: Ingested) -> None:
    """Saves the index without writing shards, so that the next run need not decode the same files."""
    holders = {
        *store.InUse.of(ingested.plan.root).holders,
        *tables.counts(placed_pictures(ingested)["holder"]),
    }
    ingested.index.save(ingested.account.files["digest"], sorted(holders))


def write_records(ingested: Ingested, runner: Runner) -> Dataset:
    plan, index, proposed = ingested.plan, ingested.index, ingested.account.proposed
    counts = accounting.split_counts(proposed.pictures)
    if problem := accounting.why_untrainable(counts):
        keep_decoded(ingested)
        raise InvalidError(problem)
    holders = shards.write(placed_pictures(ingested), index, runner)
    in_packs = np.asarray(pc.starts_with(index.places["holder"], f"{store.PACKS}/"), dtype=bool)
    packs = tables.counts(index.places["holder"].filter(in_packs))
    index.places = index.places.filter(~in_packs)
    index.save(ingested.account.files["digest"], holders)
    for pack in packs:
        storage.remove(plan.root.store(pack))

    by_split = shards.by_split(holders, index)
    comparison = changes.compare(ingested.accepted, proposed, plan.settings.data)
    return Dataset(
        fingerprint=plan.data_fingerprint,
        ledger=proposed.entry.ledger,
        class_ids={
            name: id for name, id in proposed.entry.class_ids.items() if name in counts[records.TRAIN]
        },
        splits={split: Split(shards=by_split[split], class_counts=counts[split]) for split in records.SPLITS},
        changes=changes.summarise(comparison, ingested.account.retired),
    )
