"""How often the gate errs, beside stock TFX's rule that the candidate's accuracy must be no lower.

    python -m benchmarks.gate_simulation [--trials 1000] [--noise 0.002]

Each trial draws per-image results for two models and hands them to the real gate, with every rule
that reads the test set and the default settings.
"""

import argparse
import dataclasses
from collections.abc import Iterator

import numpy as np

from components.config.gate import GateSettings
from components.evaluate.gate import decision
from components.evaluate.gate.per_image import Baseline, PerImage
from components.evaluate.gate.statistics import TYPICAL_DISAGREEMENT

SIZES = (50, 300, 1_000, 2_000, 10_000)
GROUPED_SIZES = (1_000, 5_000, 30_000)
CLASSES = 10
SERVED_ACCURACY = 0.9
RECENT_SHARE = 0.1
SETTINGS = GateSettings()


@dataclasses.dataclass(frozen=True)
class Grouping:
    # The mean number of images in a group. Sizes are spread evenly from 1 to twice that.
    size: int = 1
    # Between the results of two images of a group.
    correlation: float = 1.0


UNRELATED = Grouping()
GROUPINGS = (Grouping(6, 1.0), Grouping(6, 0.5), Grouping(30, 1.0), Grouping(30, 0.2))


@dataclasses.dataclass(frozen=True)
class Rates:
    """The share of candidates that each rule promotes."""

    gate: float
    stock: float


def _results(images: int, gains: np.ndarray, grouping: Grouping, rng: np.random.Generator) -> PerImage:
    """`gains` is the candidate's true recall less the served model's, for each class."""
    ends = np.cumsum(rng.integers(1, 2 * grouping.size, images))
    groups = np.searchsorted(ends, np.arange(images), side="right")
    labels = groups % CLASSES
    differing = np.maximum(TYPICAL_DISAGREEMENT, np.abs(gains))
    lost, gained = ((differing - gains) / 2)[labels], ((differing + gains) / 2)[labels]
    together, alone, follows = rng.random((3, images))
    draw = np.where(follows < grouping.correlation**0.5, together[groups], alone)
    wrong = (labels + 1) % CLASSES
    served = np.where(draw < SERVED_ACCURACY, labels, wrong)
    candidate = np.where((draw >= lost) & (draw < SERVED_ACCURACY + gained), labels, wrong)
    return PerImage(
        classes=[str(number) for number in range(CLASSES)],
        candidate_classes=CLASSES,
        ids=np.arange(images),
        labels=labels,
        added=1 + (groups < RECENT_SHARE * groups[-1]),
        groups=groups,
        similarity=np.zeros(images),
        predicted=candidate,
        confidence=np.ones(images),
        runner_up=np.zeros(images),
        likeliest=candidate,
        certainty=np.ones(images),
        needs_review=np.zeros(images, bool),
        unfamiliar=np.zeros(images, bool),
        served=Baseline(1, np.ones(CLASSES, bool), served, served, candidate),
    )


def promotion_rates(
    images: int, gains: np.ndarray | float, *, noise: float, trials: int, grouping: Grouping = UNRELATED
) -> Rates:
    """`noise` is the deviation of a recipe's true accuracy from one training run to the next."""
    rng = np.random.default_rng(images)
    by_gate = by_stock = 0
    for _ in range(trials):
        results = _results(images, np.broadcast_to(gains, CLASSES) + rng.normal(0, noise), grouping, rng)
        assert results.served
        by_gate += (
            decision.decide(results, SETTINGS, decision.Context(served_generation=1)).outcome == "promoted"
        )
        by_stock += results.pairs(results.served).difference >= 0
    return Rates(by_gate / trials, by_stock / trials)


def _rows(trials: int, noise: float) -> Iterator[list[str]]:
    yield ["Test images", "Equal, refused", "Worse by the margin, promoted", "Hidden collapse, promoted"]
    yield ["---:"] * 4
    # One class loses 60 points while the others gain 8, so accuracy rises by 1.2.
    hidden_collapse = np.array([-0.6] + [0.08] * (CLASSES - 1))
    for images in SIZES:
        equal, worse, collapsed = (
            promotion_rates(images, gains, noise=noise, trials=trials)
            for gains in (0.0, -SETTINGS.margin, hidden_collapse)
        )
        errors = [Rates(1 - equal.gate, 1 - equal.stock), worse, collapsed]
        yield [f"{images:,}", *(f"{rates.gate:.1%} ({rates.stock:.1%})" for rates in errors)]


def _grouped_rows(trials: int, noise: float) -> Iterator[list[str]]:
    yield ["Test images", *(f"Groups of {it.size}, correlation {it.correlation:g}" for it in GROUPINGS)]
    yield ["---:"] * (1 + len(GROUPINGS))
    for images in GROUPED_SIZES:
        rates = (
            promotion_rates(images, -SETTINGS.margin, noise=noise, trials=trials, grouping=grouping)
            for grouping in GROUPINGS
        )
        yield [f"{images:,}", *(f"{each.gate:.1%}" for each in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--noise", type=float, default=0.002)
    options = parser.parse_args()
    print(
        f"Error rates of the gate, and of the stock rule in brackets, over {options.trials:,} trials each.\n"
    )
    for row in _rows(options.trials, options.noise):
        print(f"| {' | '.join(row)} |", flush=True)
    print("\nWorse by the margin, and promoted, when the test images come in groups.\n")
    for row in _grouped_rows(options.trials, options.noise):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
