"""The data check's verdict, which the DataCheck node and `everlens check` share."""

import pyarrow as pa

from components.ingest import accounting, changes
from components.ingest.ledger import Ledger
from components.ingest.settings import DataSettings
from components.ingest.splits import ENOUGH_IMAGES
from components.validate import counts, looks
from components.validate.findings import Evidence, Finding
from components.wording import listed

# No model can be trained, so this finding cannot be accepted.
UNTRAINABLE = "untrainable"
_COMPARING_RULES = (
    counts.lost_classes,
    counts.reject_jump,
    counts.mix_shift,
    counts.relabelling,
    counts.retirement,
    looks.unlike_images,
    looks.swapped_arrivals,
)


def _own_findings(proposed: Ledger) -> list[Finding]:
    by_split = accounting.split_counts(proposed.pictures)
    classes, *held_out = by_split.values()
    if problem := accounting.why_untrainable(by_split):
        return [Finding(UNTRAINABLE, problem)]
    if len(classes) < 2:
        return [
            Finding(UNTRAINABLE, f"Only the class {next(iter(classes))!r} has usable images; two are needed.")
        ]
    if thin := [repr(name) for name in classes if not all(name in split for split in held_out)]:
        text = f"Not in every split, which takes {ENOUGH_IMAGES} unrelated images or more: {listed(thin)}."
        return [Finding("thin-class", text, stops=False)]
    return []


def judge(accepted: Ledger | None, proposed: Ledger, catalog: pa.Table, data: DataSettings) -> list[Finding]:
    findings = []
    if accepted:
        evidence = Evidence(accepted, proposed, catalog, changes.compare(accepted, proposed, data))
        findings = [finding for rule in _COMPARING_RULES for finding in rule(evidence)]
    return [*findings, *_own_findings(proposed), *looks.flat_images(proposed.pictures, catalog)]


def can_be_accepted(findings: list[Finding]) -> bool:
    return all(finding.rule != UNTRAINABLE for finding in findings)


def reason_to_stop(findings: list[Finding]) -> str | None:
    texts = [finding.text for finding in findings if finding.stops]
    if texts and can_be_accepted(findings):
        texts.append("Mend the data, or accept this change with `everlens check --accept`.")
    return " ".join(texts) or None
