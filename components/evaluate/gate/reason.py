"""Words a verdict."""

from collections.abc import Iterator

from components.artifacts.evaluation import Finding, Verdict
from components.config.gate import Margin
from components.evaluate.gate import class_rules
from components.evaluate.gate.margins import margin_for
from components.evaluate.gate.per_image import PerImage
from components.io.wording import counted, listed, percent

_ACCURACY_RULES = ("floor", "served", "final answers", "anchor", "recent", "known")


def reason_lines(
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
