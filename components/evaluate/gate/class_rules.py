"""The gate's rules about single classes. Each is a pure function of the per-image results."""

import math

import numpy as np

from components.artifacts.evaluation import Finding
from components.config.gate import GateSettings
from components.evaluate.gate.per_image import Baseline, PerImage
from components.evaluate.gate.statistics import ALPHA, Pairs, binomial_tail, loss_p_value
from components.io.wording import counted, listed, percent

COLLAPSE_IMAGES = 5
COLLAPSE_POINTS = 50


def _names(results: PerImage, indices: np.ndarray | list[int]) -> list[str]:
    return [results.classes[index] for index in indices]


def _fall(results: PerImage, indices: list[int], before: np.ndarray, after: np.ndarray) -> str:
    """Words the first class's loss, and names the rest."""
    own = results.labels == indices[0]
    was, now = (percent(np.mean(predicted[own] == indices[0])) for predicted in (before, after))
    others = f" Likewise {listed(_names(results, indices[1:]))}." if indices[1:] else ""
    images = counted(int(own.sum()), "test image")
    return f"recall of {results.classes[indices[0]]} fell from {was} to {now} on {images}.{others}"


def too_small_to_test(results: PerImage, served: Baseline) -> np.ndarray:
    """Flags the shared classes in which even the loss of every image would not be significant."""
    needed = math.ceil(math.log2(max(1, served.shared.sum()) / ALPHA))
    return served.shared & (results.by_class() < needed)


def recall_losses(results: PerImage, served: Baseline, settings: GateSettings) -> Finding:
    """One exact test a class and one for the small classes together, with Bonferroni's correction."""
    small = too_small_to_test(results, served)
    counts = np.stack([results.by_class(), *map(results.by_class, results.flips(served))], axis=1)
    tested = {int(index): Pairs(*counts[index]) for index in np.flatnonzero(served.shared & ~small)}
    pooled = Pairs(*counts[small].sum(axis=0))
    level = ALPHA / max(1, len(tested) + bool(pooled.images))

    def harmed(pairs: Pairs, limit: float) -> bool:
        return pairs.images > 0 and pairs.difference < -limit and loss_p_value(pairs) <= level

    fallen = [
        index
        for index, pairs in tested.items()
        if harmed(pairs, settings.class_limits.get(results.classes[index], settings.max_recall_loss))
    ]
    if fallen:
        fallen.sort(key=lambda index: tested[index].difference)
        fall = _fall(results, fallen, served.choice, served.candidate_choice)
        text = f"A class got significantly worse: {fall}"
        return Finding(rule="classes", status="harm", text=text, classes=_names(results, fallen))
    if harmed(pooled, settings.max_recall_loss):
        net_loss = (counts[:, 1] - counts[:, 2]) * small
        names = _names(results, np.argsort(-net_loss, kind="stable")[: np.count_nonzero(net_loss > 0)])
        text = (
            f"The small classes together lost {-100 * pooled.difference:.0f} points of recall "
            f"on {counted(int(pooled.images), 'test image')}: {listed(names)}."
        )
        return Finding(rule="classes", status="harm", text=text, classes=names)
    return Finding(
        rule="classes", status="passed", text="No class lost recall significantly and beyond its limit."
    )


def collapses(results: PerImage, served: Baseline) -> Finding:
    """Looks at the final answers too, so a new class cannot swallow an old one unnoticed."""
    images = results.by_class()
    watched = served.shared & (images >= COLLAPSE_IMAGES)
    for before, after in ((served.choice, served.candidate_choice), (served.predicted, results.predicted)):
        loss = results.by_class(before == results.labels) - results.by_class(after == results.labels)
        fallen = np.flatnonzero(watched & (100 * loss > COLLAPSE_POINTS * images)).tolist()
        if fallen:
            fallen = [fallen[rank] for rank in np.argsort(-loss[fallen] / images[fallen], kind="stable")]
            text = f"A class collapsed: {_fall(results, fallen, before, after)}"
            return Finding(rule="collapse", status="harm", text=text, classes=_names(results, fallen))
    text = f"No class with {COLLAPSE_IMAGES} or more test images fell by over {COLLAPSE_POINTS} points."
    return Finding(rule="collapse", status="passed", text=text)


def new_classes(results: PerImage, served: Baseline, floor: float) -> tuple[Finding | None, list[str]]:
    """The finding, and the new classes that are provisional: not shown to be either side of the floor."""
    new = np.flatnonzero(~served.shared[: results.candidate_classes]).tolist()
    if not new:
        return None, []
    images, right = results.by_class(), results.by_class(results.right)
    failed = [index for index in new if binomial_tail(right[index], images[index], floor) <= ALPHA]
    proven = [
        index
        for index in new
        if binomial_tail(images[index] - right[index], images[index], 1 - floor) <= ALPHA
    ]
    provisional = _names(results, sorted(set(new) - set(failed) - set(proven)))
    if not failed:
        text = f"No new class ({listed(_names(results, new))}) is below its floor of {percent(floor)} recall."
        return Finding(rule="new classes", status="passed", text=text), provisional
    failed.sort(key=lambda index: right[index] / images[index])
    names, worst = _names(results, failed), failed[0]
    text = (
        f"The new class {names[0]} has {percent(right[worst] / images[worst])} recall on "
        f"{counted(int(images[worst]), 'test image')}, below gate.min_new_class_recall, {percent(floor)}."
    ) + (f" Likewise {listed(names[1:])}." if names[1:] else "")
    return Finding(rule="new classes", status="harm", text=text, classes=names), provisional


def largest_loss(results: PerImage, served: Baseline) -> str | None:
    """Words where most of an overall loss lies."""
    lost, gained = map(results.by_class, results.flips(served))
    worst = int(np.argmax(lost - gained))
    if lost[worst] <= gained[worst]:
        return None
    return f"The largest loss: {_fall(results, [worst], served.choice, served.candidate_choice)}"
