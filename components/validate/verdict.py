"""The data check's verdict, which the DataCheck node and `everlens check` share."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from components.artifacts import changes, ledger, records
from components.artifacts.changes import LabelChanges
from components.artifacts.ledger import ENOUGH_IMAGES, Ledger
from components.artifacts.plan import RunPlan
from components.artifacts.records import ImageReader
from components.io import tables
from components.io.wording import counted, listed, printable
from components.validate import (
    anomaly_count_rules,
    count_rules,
    image_rules,
    pixel_rules,
    source_rules,
    tag_count_rules,
)
from components.validate.anomaly_contradictions import anomaly_contradictions
from components.validate.asked_images import trusted_generation
from components.validate.contradictions import CONTRADICTED, ask_about_classes, contradictions
from components.validate.findings import DataChange, DataFinding
from components.validate.tag_contradictions import ask_about_tags, tag_contradictions
from components.validate.tag_relabelling import tag_relabelling

# No model can be trained, so this finding cannot be accepted.
UNTRAINABLE = "untrainable"
_LABEL_RULES = (CONTRADICTED, count_rules.LABELS_CHANGED)


def _own_findings(proposed: Ledger) -> list[DataFinding]:
    task = proposed.entry.task
    by_split = ledger.split_counts(proposed.pictures, task)
    classes = by_split[records.TRAIN]
    problem = ledger.why_untrainable(proposed.pictures, task)
    if problem:
        return [DataFinding(UNTRAINABLE, problem)]
    if task.finds_anomalies:
        # One class is enough, and a kind of defect may lie in any split.
        return []
    if len(classes) < 2 and not task.has_tags:
        [name] = classes
        return [DataFinding(UNTRAINABLE, f"Only the class {name!r} has usable images; two are needed.")]
    thin = [repr(name) for name in classes if not all(name in split for split in by_split.values())]
    if thin:
        text = f"Not in every split, which takes {ENOUGH_IMAGES} unrelated images or more: {listed(thin)}."
        return [DataFinding("thin-class", text, stops=False)]
    return []


def _without_mended_images(comparison: LabelChanges, pictures: pa.Table, plan: RunPlan) -> LabelChanges:
    """Returns the changes less those to images that were neither learnt nor vouched for."""
    if plan.served_dir is None:
        return comparison
    # To relabel or remove such images is to mend a batch.
    is_untrusted = (tables.column(pictures, "added") > trusted_generation(plan)) & (comparison.before >= 0)
    return dataclasses.replace(comparison, before=np.where(is_untrusted, comparison.after, comparison.before))


def _read_otherwise(plan: RunPlan, proposed: Ledger, comparison: LabelChanges) -> list[DataFinding]:
    """Returns a finding if any known image has another class. The source itself may be untouched."""
    # A test image that is retired for a newly found link was read as before.
    is_retired = tables.equals(proposed.pictures, "split", ledger.RETIRED)
    is_changed = (comparison.before >= 0) & (comparison.before != comparison.after) & ~is_retired
    if not is_changed.any():
        return []
    names = list(map(repr, comparison.classes))
    changed = itertools.compress(names, comparison.class_sizes(comparison.before[is_changed]))
    today = itertools.compress(names, comparison.class_sizes(comparison.after))
    text = (
        f"This source is not as an earlier release read it. {plan.reading} That relabels or leaves out "
        f"{counted(int(is_changed.sum()), 'image')} of {listed(changed)}, "
        f"and the classes are now {listed(today, 10)}."
    )
    return [DataFinding("read-otherwise", text)]


def _compare_classes(plan: RunPlan, evidence: DataChange, read_images: ImageReader) -> Iterator[DataFinding]:
    testimony = ask_about_classes(plan, evidence, read_images)
    borne_out = testimony.picks_borne_out(evidence.catalog) if testimony else np.zeros(0, np.int64)
    yield from count_rules.lost_classes(evidence)
    yield from count_rules.reject_jump(evidence)
    yield from count_rules.mix_shift(evidence, borne_out)
    yield from count_rules.relabelling(evidence)
    yield from count_rules.retirement(evidence)
    yield from image_rules.unlike_images(evidence)
    if testimony:
        yield from contradictions(plan, evidence.catalog, testimony, read_images)


def tag_count_findings(evidence: DataChange, borne_out: Collection[str]) -> Iterator[DataFinding]:
    yield from tag_count_rules.lost_tags(evidence)
    yield from tag_count_rules.lost_untagged_images(evidence)
    yield from tag_count_rules.tag_mix_shift(evidence, borne_out)
    yield from tag_relabelling(evidence)
    yield from tag_count_rules.unchecked_old_images(evidence)
    yield from tag_count_rules.batch_without_tags(evidence)


def _compare_tags(plan: RunPlan, evidence: DataChange, read_images: ImageReader) -> Iterator[DataFinding]:
    testimony = ask_about_tags(plan, evidence, read_images)
    yield from tag_count_findings(evidence, testimony.tags_borne_out() if testimony else ())
    yield from count_rules.reject_jump(evidence)
    yield from count_rules.retirement(evidence)
    yield from image_rules.unlike_images(evidence)
    if testimony:
        yield from tag_contradictions(plan, evidence.catalog, testimony, read_images)


def _compare_anomalies(
    plan: RunPlan, evidence: DataChange, read_images: ImageReader
) -> Iterator[DataFinding]:
    yield from anomaly_count_rules.findings(evidence)
    yield from count_rules.reject_jump(evidence)
    yield from count_rules.retirement(evidence)
    yield from image_rules.unlike_sound_images(evidence)
    yield from anomaly_contradictions(plan, evidence, read_images)


_COMPARISONS = {"single": _compare_classes, "multi": _compare_tags, "anomaly": _compare_anomalies}


def judge(
    plan: RunPlan, accepted: Ledger | None, proposed: Ledger, catalog: pa.Table, read_images: ImageReader
) -> list[DataFinding]:
    findings = pixel_rules.lost_values(accepted, proposed, catalog)
    findings += source_rules.findings(plan, accepted, proposed, catalog)
    if accepted:
        comparison = changes.compare(accepted, proposed, plan.settings.data)
        if accepted.entry.unsettled.stops_if_labels_differ:
            findings += _read_otherwise(plan, proposed, comparison)
        comparison = _without_mended_images(comparison, proposed.pictures, plan)
        evidence = DataChange(accepted, proposed, catalog, comparison)
        findings += _COMPARISONS[proposed.entry.task.name](plan, evidence, read_images)
    return [*findings, *_own_findings(proposed), *image_rules.flat_images(proposed.pictures, catalog)]


def doubts_labels(findings: list[DataFinding]) -> bool:
    return any(finding.stops and finding.rule in _LABEL_RULES for finding in findings)


def vouches_for_labels(findings: list[DataFinding]) -> bool:
    """Returns whether to accept these findings is to vouch. To accept a new mix of classes, say, is not."""
    return doubts_labels(findings) or not any(finding.stops for finding in findings)


def can_be_accepted(findings: list[DataFinding]) -> bool:
    return all(finding.rule != UNTRAINABLE for finding in findings)


def reason_to_stop(findings: list[DataFinding]) -> str | None:
    texts = [finding.text for finding in findings if finding.stops]
    if doubts_labels(findings):
        texts.append("`everlens review` lists the doubtful labels.")
    if texts and can_be_accepted(findings):
        texts.append("Mend the data, or accept this change with `everlens check --accept`.")
    return printable(" ".join(texts)) or None
