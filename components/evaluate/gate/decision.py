"""Applies every rule, and turns the findings into a verdict."""

from collections.abc import Iterator, Sequence

import numpy as np

from components.artifacts.evaluation import Comparison, Finding, GateOutcome, Verdict
from components.config.gate import GateSettings
from components.evaluate.gate import class_rules, overall_rules
from components.evaluate.gate.per_image import Baseline, PerImage
from components.evaluate.gate.statistics import lower_bound, smallest_margin, upper_bound
from components.io.wording import counted, listed, percent


def _comparison(results: PerImage, baseline: Baseline | None) -> Comparison | None:
    if baseline is None or not (pairs := results.pairs(baseline)).images:
        return None
    compared = baseline.shared[results.labels]
    return Comparison(
        version=baseline.version,
        images=int(pairs.images),
        accuracy=np.mean((baseline.choice == results.labels)[compared]),
        candidate_accuracy=np.mean((baseline.candidate_choice == results.labels)[compared]),
        lost=int(pairs.lost),
        gained=int(pairs.gained),
        difference=pairs.difference,
        lower=lower_bound(pairs),
        upper=upper_bound(pairs),
    )


def _findings(results: PerImage, settings: GateSettings, recent: np.ndarray) -> Iterator[Finding]:
    if not len(results):
        yield Finding(rule="floor", status="unsure", text="There are no test images. Add more to each class.")
        return
    if settings.min_accuracy == "auto":
        yield overall_rules.auto_floor(results)
    else:
        yield overall_rules.fixed_floor(results, settings.min_accuracy)
    served, anchor = results.served, results.anchor
    if served is None:
        return
    name = f"version {served.version}"
    if served.shared.sum() == 1:
        # With one answer to choose from, both would be right every time.
        text = f"The candidate and {name} have only one class in common, which is too few to compare them."
        yield Finding(rule="served", status="unsure", text=text)
    else:
        yield overall_rules.paired(results.pairs(served), settings.margin, rule="served", baseline=name)
    if anchor and (pairs := results.pairs(anchor)).images:
        name = f"the best so far, version {anchor.version}"
        yield overall_rules.paired(pairs, settings.margin, rule="anchor", baseline=name)
    yield class_rules.collapses(results, served)
    yield class_rules.recall_losses(results, served, settings)
    if (pairs := results.pairs(served, recent)).images:
        yield overall_rules.on_recent(pairs, settings.margin)


def _warnings(results: PerImage, settings: GateSettings, recent: np.ndarray) -> Iterator[str]:
    if results.served and (drift := overall_rules.drift_warning(results, results.served, recent)):
        yield drift
    tested = np.flatnonzero(results.by_class())
    if untrained := [results.classes[index] for index in tested if index >= results.candidate_classes]:
        yield f"Classes with no training images, whose test images count as wrong: {listed(untrained)}."
    if unknown := sorted(set(settings.class_limits) - set(results.classes)):
        yield f"gate.class_limits names classes that do not exist: {listed(unknown)}."


def _better_version(results: PerImage) -> int | None:
    """Among shared classes, so that a new class cannot hide a loss. A tie goes to the newer model."""
    best, lead = None, 0.0
    for baseline in (results.served, results.anchor):
        if baseline and (pairs := results.pairs(baseline)).images and -pairs.difference > lead:
            best, lead = baseline.version, -pairs.difference
    return best


def _deciding(findings: Sequence[Finding]) -> tuple[GateOutcome, list[Finding]]:
    if harms := [finding for finding in findings if finding.status == "harm"]:
        # A collapse is mostly significant too, and once is enough to say so.
        collapsed = any(finding.rule == "collapse" for finding in harms)
        return "rejected", [finding for finding in harms if not (collapsed and finding.rule == "classes")]
    unsure = [finding for finding in findings if finding.status == "unsure"]
    return "inconclusive" if unsure else "promoted", unsure


def _reason(verdict: Verdict, deciding: list[Finding], results: PerImage, margin: float) -> Iterator[str]:
    yield from (finding.text for finding in deciding[:3])
    overall = f"{percent(verdict.accuracy)} on {counted(verdict.test_images, 'test image')}"
    if verdict.served is None:
        if verdict.test_images:
            yield f"Accuracy {overall}." + ("" if results.served else " No model was served to compare with.")
    elif verdict.served.images == verdict.test_images and results.served and results.served.shared.all():
        yield f"Accuracy {verdict.served.sentence()}"
    else:
        yield f"Accuracy {overall}. Among the classes that both models know, {verdict.served.sentence()}"

    unexplained = verdict.outcome == "rejected" and not any(finding.classes for finding in deciding)
    if unexplained and results.served and (loss := class_rules.largest_loss(results, results.served)):
        yield loss
    if more := max((finding.more_images or 0 for finding in deciding), default=0):
        supported = smallest_margin(verdict.served.images) if verdict.served else 0
        advice = (
            f" This test set supports a gate.margin of {supported:g} or more." if supported > margin else ""
        )
        yield f"About {more:,} more test images would settle it.{advice}"
    if verdict.provisional:
        yield f"New and provisional, with too few test images to tell: {listed(verdict.provisional)}."
    if verdict.unprotected:
        yield f"Too few test images to protect on their own: {listed(verdict.unprotected)}."


def decide(
    results: PerImage, settings: GateSettings, *, served_generation: int = 0, others: Sequence[Finding] = ()
) -> Verdict:
    """`others` are the findings that need more than the test set: the serving check and must-pass images."""
    recent = overall_rules.recent_images(results.added, served_generation)
    findings = list(_findings(results, settings, recent))
    provisional: list[str] = []
    unprotected: list[str] = []
    if results.served:
        finding, provisional = class_rules.new_classes(results, results.served, settings.min_new_class_recall)
        findings += [finding] if finding else []
        small = class_rules.too_small_to_test(results, results.served)
        unprotected = [results.classes[index] for index in np.flatnonzero(small)]
    findings += others
    outcome, deciding = _deciding(findings)
    verdict = Verdict(
        outcome=outcome,
        reason="",
        findings=findings,
        warnings=list(_warnings(results, settings, recent)),
        test_images=len(results),
        accuracy=results.accuracy(results.predicted),
        balanced_accuracy=results.balanced_accuracy(),
        served=_comparison(results, results.served),
        anchor=_comparison(results, results.anchor),
        unprotected=unprotected,
        provisional=provisional,
        better_version=_better_version(results),
    )
    verdict.reason = "\n".join(_reason(verdict, deciding, results, settings.margin))
    return verdict
