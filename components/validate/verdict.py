"""The data check's verdict, which the DataCheck node and `everlens check` share."""

import pyarrow as pa

from components.artifacts import changes, ledger
from components.artifacts.ledger import ENOUGH_IMAGES, Ledger
from components.config.data import DataSettings
from components.io.wording import listed
from components.validate import count_rules, image_rules
from components.validate.findings import Evidence, Finding

# No model can be trained, so this finding cannot be accepted.
UNTRAINABLE = "untrainable"
_COMPARING_RULES = (
    count_rules.lost_classes,
    count_rules.reject_jump,
    count_rules.mix_shift,
    count_rules.relabelling,
    count_rules.retirement,
    image_rules.unlike_images,
    image_rules.swapped_arrivals,
)


def _own_findings(proposed: Ledger) -> list[Finding]:
    by_split = ledger.split_counts(proposed.pictures)
    classes, *held_out = by_split.values()
    if problem := ledger.why_untrainable(by_split):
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
    return [*findings, *_own_findings(proposed), *image_rules.flat_images(proposed.pictures, catalog)]


def can_be_accepted(findings: list[Finding]) -> bool:
    return all(finding.rule != UNTRAINABLE for finding in findings)


def reason_to_stop(findings: list[Finding]) -> str | None:
    texts = [finding.text for finding in findings if finding.stops]
    if texts and can_be_accepted(findings):
        texts.append("Mend the data, or accept this change with `everlens check --accept`.")
    return " ".join(texts) or None
