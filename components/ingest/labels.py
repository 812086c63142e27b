"""Turns a source's labels into classes, as the configuration renames, merges and retires them."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from components import records
from components.errors import InvalidError
from components.ingest import tables
from components.ingest.settings import DataSettings
from components.ingest.sources.entry import IGNORED


def classes_of(given: pa.ChunkedArray, data: DataSettings) -> pa.Array:
    """The class of each label. A retired one gives the empty name."""
    renamed, retired = data.rename, set(data.retire)
    places, labels = tables.codes(given)
    names = ["" if {label, renamed.get(label)} & retired else renamed.get(label, label) for label in labels]
    return pa.array(names, pa.string()).take(places)


def _refuse_case_twins(names: list[str]) -> None:
    first_spelling: dict[str, str] = {}
    for name in names:
        twin = first_spelling.setdefault(name.casefold(), name)
        if twin != name:
            raise InvalidError(
                f"The classes {twin!r} and {name!r} differ only in letter case. To merge them, spell them "
                f"alike in the source, or set data.rename to {{{twin!r}: {name!r}}}."
            )


def labelled(listing: pa.Table, data: DataSettings) -> pa.Table:
    """Adds `label`, sets retired classes aside, and makes a lone held-out split the test set."""
    listing = tables.with_columns(listing, label=classes_of(listing["given"], data))
    retired = tables.equals(listing, "label", "") & ~tables.equals(listing, "given", "")
    retired &= ~tables.equals(listing, "status", IGNORED)
    listing = tables.with_columns(
        listing,
        status=tables.replaced(listing["status"], retired, IGNORED),
        reason=tables.replaced(listing["reason"], retired, "its class is in data.retire"),
    )
    usable = listing.select(["label", "split"]).filter(tables.equals(listing, "status", ""))
    _refuse_case_twins(list(tables.counts(usable["label"])))
    if records.TEST in tables.counts(usable["split"]):
        return listing
    splits = pc.replace_substring(listing["split"], records.VALIDATION, records.TEST)
    return tables.with_columns(listing, split=splits)


def unknown_names(listing: pa.Table, data: DataSettings, former: Iterable[str]) -> list[str]:
    """Names in `rename` and `retire` that no image has and no class had. They may be mistyped."""
    present = {*tables.counts(listing["given"]), *tables.counts(listing["label"]), *former}
    return [name for name in (*data.rename, *data.retire) if name not in present]
