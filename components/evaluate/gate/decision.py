"""Applies every rule, and turns the findings into a verdict."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from components.artifacts.evaluation import Answered, Comparison, Cost, Finding, GateOutcome, Status, Verdict
from components.artifacts.model_card import Decisions
from components.config.gate import GateSettings, Margin
from components.evaluate.gate import answer_rules, cautions, class_rules, overall_rules
from components.evaluate.gate.margins import NEW_CLASS_ALLOWANCE, margin_for
from components.evaluate.gate.per_image import Baseline, PerImage
from components.evaluate.gate.statistics import ALPHA, loss_p_value, lower_bound, upper_bound
from components.io.wording import counted, listed, percent, printable

# A version that became the anchor by luck would hold off equally good candidates from then on.
_ANCHOR_LEVEL = 0.001
_ACCURACY_RULES = ("floor", "served", "final answers", "anchor", "recent", "known")


@dataclasses.dataclass(frozen=True)
class Context:
    """What the gate must know beyond the per-image results."""

    # The generation of the data that the served model was trained on. Later images are new to it.
    served_generation: int = 0
    # The last generation whose labels the owner has vouched for.
    accepted_generation: int = 0
    # Whether Everlens, and not the owner, gave the candidate another view than the served model's.
    view_changed: bool = False
    # The same for another network, and whether that one is clearly slower.
    network_changed: bool = False
    network_is_slower: bool = False
    # Whether the candidate is the served model with other decisions.
    same_weights: bool = False
    # Whether it is a published version that `everlens evaluate` scores.
    is_published: bool = False
    decisions: Decisions = dataclasses.field(default_factory=Decisions)
    validation_accuracy: float | None = None
    validation_images: int = 0


def _final(results: PerImage) -> Baseline | None:
    """Returns the served model, to be compared with the answers that a user would get."""
    return results.served and results.by_final_answers(results.served)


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
    baselines = (_final(results), results.anchor)
    comparisons = [comparison for baseline in baselines if (comparison := _comparison(results, baseline))]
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


def _class_findings(results: PerImage, settings: GateSettings) -> list[Finding]:
    served = _final(results)
    assert served
    losses = class_rules.recall_losses(results, served, settings)
    if losses.status == "passed":
        losses = class_rules.doubtful_losses(results, served, settings) or losses
    return [class_rules.collapses(results, served), losses]


def _overall_findings(
    results: PerImage, margin: Margin, name: str, level: float = ALPHA
) -> Iterator[Finding]:
    """Compares the answers among the classes that both models know, and then the final ones."""
    served = results.served
    assert served
    yield overall_rules.paired(results.cost_pairs(served), margin, rule="served", baseline=name, level=level)
    if results.new_classes(served).any() and served.shared.any():
        yield overall_rules.paired(
            results.cost_pairs(results.by_final_answers(served)),
            margin,
            rule="final answers",
            baseline=f"{name}, counting the images that its new classes take",
            allowance=NEW_CLASS_ALLOWANCE,
            level=level,
        )


def _on_known_images(known: PerImage, settings: GateSettings, name: str) -> Finding:
    """Wrong new labels are in the test set too, and reward the model that learnt them. Old images do not."""
    start = f"On the {counted(len(known), 'test image')} that were there before the new data,"
    # They may be few, so their own number sets the margin.
    findings = [
        *_class_findings(known, settings),
        *_overall_findings(known, "auto", name, overall_rules.PART_LEVEL),
    ]
    outcome, deciding = _deciding(findings)
    if outcome == "promoted":
        return Finding(rule="known", status="passed", text=f"{start} it holds up.")
    fault = deciding[0]
    advice = "Check the new images' labels. If they are right, run `everlens check --accept`."
    text = f"{start} {fault.text[0].lower()}{fault.text[1:]} {advice}"
    return Finding(rule="known", status=fault.status, text=text, classes=fault.classes)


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
    if blind := class_rules.blindness(results, settings):
        yield blind
    served, anchor = results.served, results.anchor
    if served is None:
        return
    if unknown := sorted(set(settings.class_limits) - set(results.classes)):
        # A mistyped name would leave its class without the limit.
        text = f"gate.class_limits names classes that do not exist: {listed(unknown)}. Mend or remove them."
        yield Finding(rule="class limits", status="unsure", text=text)
    measure = "" if results.costs is None else " by cost"
    name = f"version {served.version}{measure}"
    if context.same_weights:
        # Then no other rule has anything new to compare.
        yield overall_rules.new_decisions(results.cost_pairs(served), name)
        return
    if served.shared.sum() == 1:
        # With one answer to choose from, both would be right every time.
        text = f"The candidate and {name} have only one class in common, which is too few to compare them."
        yield Finding(rule="served", status="unsure", text=text)
    else:
        yield from _overall_findings(results, settings.margin, name)
    if anchor and (pairs := results.cost_pairs(anchor)).images:
        anchor_name = f"the anchor, version {anchor.version}{measure}"
        yield overall_rules.paired(pairs, settings.margin, rule="anchor", baseline=anchor_name)
    yield from _class_findings(results, settings)
    if (pairs := results.cost_pairs(served, recent)).images:
        yield overall_rules.on_recent(pairs)
    is_known = results.added <= max(context.served_generation, context.accepted_generation)
    if served.shared[results.labels[is_known]].any() and not is_known.all():
        yield _on_known_images(results.where(is_known), settings, name)
    yield from answer_rules.flags_and_certainty(results)
    if context.decisions.target_accuracy and served.needs_review is not None:
        yield answer_rules.keeps_target(results, served, context.decisions.target_accuracy)
    if context.view_changed:
        yield overall_rules.new_view(results.cost_pairs(served), name)
    if context.network_changed:
        yield overall_rules.new_network(results.cost_pairs(served), name, is_slower=context.network_is_slower)


def _cautions(results: PerImage, context: Context, findings: Sequence[Finding]) -> Iterator[str]:
    if not any(finding.rule == "blind" and finding.classes for finding in findings):
        yield from cautions.blind_classes(results)
    yield from cautions.missed_target(results, context.decisions)
    yield from cautions.leak(results)
    if context.validation_accuracy is not None and len(results):
        yield from cautions.validation_gap(results, context.validation_accuracy, context.validation_images)


def _warnings(results: PerImage, recent: np.ndarray) -> Iterator[str]:
    if results.served and (drift := overall_rules.drift_warning(results, results.served, recent)):
        yield drift
    tested = np.flatnonzero(results.by_class())
    if untrained := [results.classes[index] for index in tested if index >= results.candidate_classes]:
        yield f"Classes with no training images, whose test images count as wrong: {listed(untrained)}."


def _better_version(results: PerImage, context: Context) -> int | None:
    """Returns the version that stays the anchor, or None if the candidate takes its place."""
    anchor = results.anchor or (None if context.same_weights else results.served)
    if anchor is None or not (pairs := results.cost_pairs(anchor)).images:
        return None
    # Among shared classes, so that a new class cannot hide a loss.
    if results.new_classes(anchor).any() and pairs.difference >= 0:
        return None
    return None if loss_p_value(pairs.reversed()) <= _ANCHOR_LEVEL else anchor.version


def _margin(results: PerImage, configured: Margin) -> float | None:
    """Returns the margin that held for the final answers, before any widening by costs."""
    served = _final(results)
    if served is None or not (pairs := results.cost_pairs(served)).images:
        return None
    allowance = NEW_CLASS_ALLOWANCE if results.new_classes(served).any() else 0
    return (margin_for(pairs, configured) + allowance) / pairs.margin_factor


# One loss may break several rules, and once is enough to say so. Each is left out beside any of its own.
_REPEATS = {
    "classes": {"collapse"},
    "final answers": {"served"},
    "known": {"served", "final answers", "collapse", "classes"},
    "new classes": {"blind"},
    "review": {"unfamiliar"},
}


def _deciding(findings: Sequence[Finding]) -> tuple[GateOutcome, list[Finding]]:
    refusals: dict[Status, GateOutcome] = {"harm": "rejected", "unsure": "inconclusive"}
    for status, outcome in refusals.items():
        faults = [finding for finding in findings if finding.status == status]
        rules = {finding.rule for finding in faults}
        if faults:
            return outcome, [finding for finding in faults if not rules & _REPEATS.get(finding.rule, set())]
    return "promoted", []


def _reason(
    verdict: Verdict, deciding: list[Finding], results: PerImage, margin: Margin, is_first: bool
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
        yield f"Accuracy {overall}. On the classes that both models know, {verdict.served.sentence()}"
    if served := verdict.served:
        yield (
            f"From right to wrong: {percent(served.right_to_wrong)} of those images ({served.lost:,}). "
            f"From wrong to right: {served.gained:,}."
        )
    if verdict.cost:
        yield verdict.cost.sentence()
    if verdict.answered and verdict.answered.target:
        yield verdict.answered.sentence()

    is_about_accuracy = any(finding.rule in _ACCURACY_RULES for finding in deciding)
    unexplained = (
        verdict.outcome == "rejected"
        and is_about_accuracy
        and not any(finding.classes for finding in deciding)
    )
    if (
        unexplained
        and results.served
        and (loss := class_rules.largest_loss(results, results.by_final_answers(results.served)))
    ):
        yield loss
    if more := max((finding.more_images or 0 for finding in deciding), default=0):
        yield f"About {more:,} more test images would settle it."
        if results.served and (pairs := results.cost_pairs(results.served)).images:
            supported = margin_for(pairs, "auto")
            if margin_for(pairs, margin) < supported:
                yield f"gate.margin is narrower than this test set supports. `auto` gives {supported:g}."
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
        warnings=list(_warnings(results, recent)),
        cautions=list(map(printable, _cautions(results, context, findings))),
        test_images=len(results),
        test_groups=len(np.unique(results.groups)),
        accuracy=results.accuracy(results.predicted),
        balanced_accuracy=results.balanced_accuracy(),
        accuracy_interval=cautions.accuracy_interval(results),
        majority_accuracy=results.by_class().max(initial=0) / max(len(results), 1),
        far_images=len(far),
        far_accuracy=far.accuracy(far.predicted),
        served=_comparison(by_count, _final(results)),
        anchor=_comparison(by_count, results.anchor),
        cost=_cost(results),
        answered=_answered(results, context.decisions),
        unfamiliar_share=np.mean(results.unfamiliar) if tells_unfamiliar and len(results) else None,
        unprotected=unprotected,
        provisional=provisional,
        margin=_margin(results, settings.margin),
        better_version=_better_version(results, context),
    )
    is_first = results.served is None and not context.is_published
    verdict.reason = "\n".join(map(printable, _reason(verdict, deciding, results, settings.margin, is_first)))
    return verdict
