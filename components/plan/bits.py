"""Settles how many bits of a 16-bit file count."""

from components.artifacts.ledger_entry import Entry
from components.config.data import DataSettings
from components.errors import InvalidError
from components.sources.survey import Survey

_FIRST_RELEASE = 16


def settled_bits(data: DataSettings, source: Survey, accepted: Entry | None) -> int | None:
    """None until a 16-bit file has been seen. A picture is known by its pixels, so a root keeps its depth."""
    before = accepted and (accepted.bits if accepted.reading else source.bits and _FIRST_RELEASE)
    if before and data.bits not in ("auto", before):
        raise InvalidError(
            f"data.bits is {data.bits}, and this root has read its 16-bit files as {before} bits. "
            "Under another depth they would be other pictures, and lose their splits. "
            "Choose a new root, or remove the key."
        )
    return before or (source.bits if data.bits == "auto" else data.bits)
