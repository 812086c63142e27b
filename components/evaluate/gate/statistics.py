"""The gate's statistics. Tests of harm are one-sided, at 5%."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA)
# At the margin itself a bound at Z errs 5% of the time, and the noise between training runs adds to that.
BOUND_Z = NormalDist().inv_cdf(0.97)
# The share of images that one of two equally good models gets right and the other wrong.
TYPICAL_DISAGREEMENT = 0.05
# The images of a group are taken to be right or wrong together, until this many show otherwise.
_PRIOR_GROUPS, _LARGEST_PRIOR_GROUP = 2, 20


class Pairs(NamedTuple):
    """Two models on the same images. The counts are fractional only in forecasts."""

    images: float
    # Only the reference model is right.
    lost: float
    # Only the candidate is right.
    gained: float
    # How many of these images tell as much as one unrelated image would.
    design_effect: float = 1.0

    @property
    def difference(self) -> float:
        """The candidate's accuracy less the reference's."""
        return (self.gained - self.lost) / self.images

    def scaled(self, factor: float) -> "Pairs":
        return Pairs(self.images * factor, self.lost * factor, self.gained * factor, self.design_effect)

    def effective(self) -> tuple[float, float, float]:
        """The three counts, in unrelated images."""
        return self.scaled(1 / self.design_effect)[:3]


def design_effects(values: np.ndarray, groups: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the variance of a sum of `values` as a multiple of what it would be without groups."""
    cells, cell = np.unique(groups * classes + labels, return_inverse=True)
    images = np.bincount(labels, minlength=classes).clip(1)
    deviations = values - (np.bincount(labels, values, classes) / images)[labels]
    typical_size = (np.bincount(cells % classes, np.bincount(cell) ** 2, classes) / images).clip(1)
    prior_size = typical_size.clip(max=_LARGEST_PRIOR_GROUP)
    grouped = np.bincount(cells % classes, np.bincount(cell, deviations) ** 2, classes)
    alone = np.bincount(labels, deviations**2, classes)
    effects = (grouped + _PRIOR_GROUPS * prior_size**2) / (alone + _PRIOR_GROUPS * prior_size)
    return effects.clip(1, typical_size)


def share_interval(share: float, images: float) -> tuple[float, float]:
    """Wilson's 95% score interval. `images` counts unrelated ones."""
    if not images:
        return 0.0, 1.0
    weight = NormalDist().inv_cdf(0.975) ** 2 / images
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(share + weight / 2 - reach, 0) / (1 + weight), min(
        (share + weight / 2 + reach) / (1 + weight), 1
    )


def _boundary(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Where `holds`, true at `low` and false at `high`, turns."""
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high


def lower_bound(pairs: Pairs) -> float:
    """Tango's score bound on the difference of two paired proportions."""
    images, lost, gained = pairs.effective()

    def ruled_out(difference: float) -> bool:
        # The likeliest share of lost images, given that difference, is the root of a quadratic.
        linear = (2 * images - gained + lost) * difference - lost - gained
        constant = -lost * difference * (1 - difference)
        lost_share = (math.sqrt(max(linear**2 - 8 * images * constant, 0)) - linear) / (4 * images)
        variance = images * (2 * lost_share + difference * (1 - difference))
        return gained - lost - images * difference > BOUND_Z * math.sqrt(max(variance, 0))

    return _boundary(ruled_out, -1, pairs.difference)


def upper_bound(pairs: Pairs) -> float:
    return -lower_bound(pairs._replace(lost=pairs.gained, gained=pairs.lost))


def binomial_tail(successes: float, trials: float, chance: float) -> float:
    """The probability of at most so many successes. The counts may be fractional."""
    from scipy.special import betainc  # `init` and `check` use this module, and never need SciPy.

    return float(betainc(trials - successes, successes + 1, 1 - chance)) if successes < trials else 1.0


def loss_p_value(pairs: Pairs) -> float:
    """McNemar's exact test that the candidate is worse."""
    _, lost, gained = pairs.effective()
    return binomial_tail(gained, gained + lost, 0.5)


def round_up(value: float) -> float:
    """To two significant digits."""
    digits = 1 - math.floor(math.log10(value))
    return round(math.ceil(value * 10**digits - 1e-9) / 10**digits, digits)


def images_to_settle(images: int, settled: Callable[[float], bool]) -> int:
    """About how many more images it takes, given whether `factor` times as many like them would do."""
    factor = 2.0
    while not settled(factor) and factor < 1e6:
        factor *= 2
    factor = _boundary(lambda tried: not settled(tried), 1, factor)
    return int(round_up(max(10, images * (factor - 1))))


def smallest_margin(test_images: int) -> float:
    """The smallest `gate.margin` that an equally good candidate clears about 85 times in 100."""
    if test_images < 1:
        return 0.5
    differing = test_images * TYPICAL_DISAGREEMENT
    bad_luck = NormalDist().inv_cdf(0.85) * math.sqrt(differing)
    gained = max(0.0, (differing - bad_luck) / 2)
    return min(0.5, round_up(-lower_bound(Pairs(test_images, gained + bad_luck, gained))))
