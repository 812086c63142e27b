"""Applies every rule, and turns the findings into a verdict."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from components.artifacts.evaluation import Answered, Comparison, Cost, Finding, GateOutcome, Verdict
from components.artifacts.model_card import Decisions
from components.config.gate import GateSettings
from components.evaluate.gate import cautions, class_rules, overall_rules
from components.evaluate.gate.per_image import Baseline, PerImage
from components.evaluate.gate.statistics import lower_bound, smallest_margin, upper_bound
from components.io.wording import counted, listed, percent, points, printable


@dataclasses.dataclass(frozen=True)
class Context:
    """What the gate must know beyond the per-image results."""

    # The generation of the data that the served model was trained on. Later images are new to it.
    served_generation: int = 0
    # The last generation whose labels the owner has vouched for.
    accepted_generation: int = 0
    # Whether Everlens, and not the owner, gave the candidate another view than the served model's.
    view_changed: bool = False
    # Whether the candidate is the served model with other decisions.
    same_weights: bool = False
    # Whether it is a published version that `everlens evaluate` scores.
    is_published: bool = False
    decisions: Decisions = dataclasses.field(default_factory=Decisions)
    validation_accuracy: float | None = None
    validation_images: int = 0


def _comparison(results: PerImage, baseline: Baseline | None) -> Comparison | None:
    if baseline is None or not (pairs := results.cost_pairs(baseline)).images:
        return None
    weights, counts = results.weights() * baseline.shared[results.labels], results.pairs(baseline)
    return Comparison(
        version=baseline.version,
        images=int(pairs.images),
        accuracy=np.average(baseline.choice == results.labels, weights=weights),
        candidate_accuracy=np.average(baseline.candidate_choice == results.labels, weights=weights),
        lost=int(counts.lost),
        gained=int(counts.gained),
        difference=pairs.difference,
        lower=lower_bound(pairs),
        upper=upper_bound(pairs),
    )


def _cost(results: PerImage) -> Cost | None:
    if results.costs is None:
        return None
    comparisons = [found for it in (results.served, results.anchor) if (found := _comparison(results, it))]
    return Cost(
        total=results.cost(results.predicted),
        likeliest=results.cost(results.likeliest),
        served=results.cost(results.served.predicted) if results.served and comparisons else None,
        comparisons=comparisons,
        margin_factor=results.cost_pairs(results.served).margin_factor if results.served else 1.0,
    )


def _answered(results: PerImage, decisions: Decisions) -> Answered | None:
    if not len(results) or (decisions.target_accuracy is None and decisions.largest_distance is None):
        return None
    answered = results.where(~results.needs_review)
    accuracy = answered.accuracy(answered.predicted) if len(answered) else None
    return Answered(share=len(answered) / len(results), accuracy=accuracy, target=decisions.target_accuracy)


def _class_findings(results: PerImage, served: Baseline, settings: GateSettings) -> list[Finding]:
    return [class_rules.collapses(results, served), class_rules.recall_losses(results, served, settings)]


def _on_known_images(known: PerImage, settings: GateSettings) -> Finding:
    """Wrong new labels are in the test set too, and reward the model that learnt them. Old images do not."""
    served, images = known.served, counted(len(known), "test image")
    assert served
    start, pairs = f"On the {images} that were there before the new data,", known.cost_pairs(served)
    by_class = _class_findings(known, served, settings)
    if harm := next((finding for finding in by_class if finding.status == "harm"), None):
        loss, classes = harm.text[0].lower() + harm.text[1:], harm.classes
    elif pairs.images and overall_rules.clearly_worse(pairs, settings.margin):
        loss, classes = f"it is significantly worse, by {points(-pairs.difference)[1:]} points.", []
    else:
        return Finding(rule="known", status="passed", text=f"{start} it has no clear loss.")
    advice = "Check the new images' labels. If they are right, run `everlens check --accept`."
    return Finding(rule="known", status="harm", text=f"{start} {loss} {advice}", classes=classes)


def _findings(
    results: PerImage, settings: GateSettings, recent: np.ndarray, context: Context
) -> Iterator[Finding]:
    if not len(results):
        yield Finding(rule="floor", status="unsure", text="There are no test images. Add more to each class.")
        return
    if settings.min_accuracy == "auto":
        yield overall_rules.auto_floor(results)
    else:
        yield overall_rules.fixed_floor(results, settings.min_accuracy)
    if settings.min_recall:
        yield class_rules.recall_floors(results, settings.min_recall)
    served, anchor = results.served, results.anchor
    if served is None:
        return
    measure = "" if results.costs is None else " by cost"
    name = f"version {served.version}{measure}"
    if context.same_weights:
        # Then no other rule has anything new to compare.
        yield overall_rules.new_decisions(results.cost_pairs(served), settings.margin, name)
        return
    if served.shared.sum() == 1:
        # With one answer to choose from, both would be right every time.
        text = f"The candidate and {name} have only one class in common, which is too few to compare them."
        yield Finding(rule="served", status="unsure", text=text)
    else:
        yield overall_rules.paired(results.cost_pairs(served), settings.margin, rule="served", baseline=name)
    if anchor and (pairs := results.cost_pairs(anchor)).images:
        name = f"the best so far, version {anchor.version}{measure}"
        yield overall_rules.paired(pairs, settings.margin, rule="anchor", baseline=name)
    yield from _class_findings(results, served, settings)
    if (pairs := results.cost_pairs(served, recent)).images:
        yield overall_rules.on_recent(pairs, settings.margin)
    is_known = results.added <= max(context.served_generation, context.accepted_generation)
    if is_known.any() and not is_known.all():
        yield _on_known_images(results.where(is_known), settings)
    if context.view_changed:
        yield overall_rules.new_view(results.cost_pairs(served), name)


def _cautions(results: PerImage, context: Context) -> Iterator[str]:
    yield from cautions.blind_classes(results)
    yield from cautions.missed_target(results, context.decisions)
    yield from cautions.leak(results)
    if context.validation_accuracy is not None and len(results):
        yield from cautions.validation_gap(results, context.validation_accuracy, context.validation_images)


def _warnings(results: PerImage, settings: GateSettings, recent: np.ndarray) -> Iterator[str]:
    if results.served and (drift := overall_rules.drift_warning(results, results.served, recent)):
        yield drift
    tested = np.flatnonzero(results.by_class())
    if untrained := [results.classes[index] for index in tested if index >= results.candidate_classes]:
        yield f"Classes with no training images, whose test images count as wrong: {listed(untrained)}."
    if unknown := sorted(set(settings.class_limits) - set(results.classes)):
        yield f"gate.class_limits names classes that do not exist: {listed(unknown)}."


def _better_version(results: PerImage, context: Context) -> int | None:
    """Among shared classes, so that a new class cannot hide a loss. A tie goes to the newer model."""
    best, lead = None, 0.0
    for baseline in (None if context.same_weights else results.served, results.anchor):
        if baseline and (pairs := results.cost_pairs(baseline)).images and -pairs.difference > lead:
            best, lead = baseline.version, -pairs.difference
    return best


def _deciding(findings: Sequence[Finding]) -> tuple[GateOutcome, list[Finding]]:
    if harms := [finding for finding in findings if finding.status == "harm"]:
        # One loss may break several rules, and once is enough to say so.
        rules = {finding.rule for finding in harms}
        repeated = {"classes": "collapse" in rules, "known": bool(rules & {"served", "collapse", "classes"})}
        return "rejected", [finding for finding in harms if not repeated.get(finding.rule)]
    unsure = [finding for finding in findings if finding.status == "unsure"]
    return "inconclusive" if unsure else "promoted", unsure


def _reason(
    verdict: Verdict, deciding: list[Finding], results: PerImage, margin: float, is_first: bool
) -> Iterator[str]:
    yield from verdict.cautions
    yield from (finding.text for finding in deciding[:3])
    overall = f"{percent(verdict.accuracy)} on {counted(verdict.test_images, 'test image')}"
    if verdict.served is None:
        if verdict.test_images:
            yield f"Accuracy {overall}." + (" No model was served to compare with." if is_first else "")
    elif verdict.served.images == verdict.test_images and results.served and results.served.shared.all():
        yield f"Accuracy {verdict.served.sentence()}"
    else:
        yield f"Accuracy {overall}. Among the classes that both models know, {verdict.served.sentence()}"
    if served := verdict.served:
        yield (
            f"From right to wrong: {percent(served.right_to_wrong)} of those images ({served.lost:,}). "
            f"From wrong to right: {served.gained:,}."
        )
    if verdict.cost:
        yield verdict.cost.sentence()
    if verdict.answered and verdict.answered.target:
        yield verdict.answered.sentence()

    unexplained = verdict.outcome == "rejected" and not any(finding.classes for finding in deciding)
    if unexplained and results.served and (loss := class_rules.largest_loss(results, results.served)):
        yield loss
    if more := max((finding.more_images or 0 for finding in deciding), default=0):
        unrelated = results.pairs(results.served).effective()[0] if results.served else 0
        supported = smallest_margin(round(unrelated)) if unrelated else 0
        advice = (
            f" This test set supports a gate.margin of {supported:g} or more." if supported > margin else ""
        )
        yield f"About {more:,} more test images would settle it.{advice}"
    if verdict.provisional:
        yield f"New and provisional, with too few test images to tell: {listed(verdict.provisional)}."
    if verdict.unprotected:
        yield f"Too few test images to protect on their own: {listed(verdict.unprotected)}."


def decide(
    results: PerImage,
    settings: GateSettings,
    context: Context = Context(),
    others: Sequence[Finding] = (),
) -> Verdict:
    """`others` are the findings that need more than the test set: the serving check and must-pass images."""
    recent = overall_rules.recent_images(results.added, context.served_generation)
    findings = list(_findings(results, settings, recent, context))
    provisional: list[str] = []
    unprotected: list[str] = []
    if results.served:
        finding, provisional = class_rules.new_classes(results, results.served, settings.min_new_class_recall)
        findings += [finding] if finding else []
        small = class_rules.too_small_to_test(results, results.served)
        unprotected = [results.classes[index] for index in np.flatnonzero(small)]
    findings += others
    outcome, deciding = _deciding(findings)
    far = results.where(cautions.far_images(results))
    by_count = dataclasses.replace(results, costs=None)
    tells_unfamiliar = context.decisions.largest_distance is not None
    verdict = Verdict(
        outcome=outcome,
        reason="",
        findings=findings,
        warnings=list(_warnings(results, settings, recent)),
        cautions=list(map(printable, _cautions(results, context))),
        test_images=len(results),
        test_groups=len(np.unique(results.groups)),
        accuracy=results.accuracy(results.predicted),
        balanced_accuracy=results.balanced_accuracy(),
        accuracy_interval=cautions.accuracy_interval(results),
        majority_accuracy=results.by_class().max(initial=0) / max(len(results), 1),
        far_images=len(far),
        far_accuracy=far.accuracy(far.predicted),
        served=_comparison(by_count, results.served),
        anchor=_comparison(by_count, results.anchor),
        cost=_cost(results),
        answered=_answered(results, context.decisions),
        unfamiliar_share=np.mean(results.unfamiliar) if tells_unfamiliar and len(results) else None,
        unprotected=unprotected,
        provisional=provisional,
        better_version=_better_version(results, context),
    )
    is_first = results.served is None and not context.is_published
    verdict.reason = "\n".join(map(printable, _reason(verdict, deciding, results, settings.margin, is_first)))
    return verdict
