"""The gate's statistics. Tests of harm are one-sided, at 5%."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from components.sampling import binomial_tail

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA)
# At the margin itself a bound at Z errs 5% of the time, and the noise between training runs adds to that.
BOUND_Z = NormalDist().inv_cdf(0.97)
# Stands in for a model's own until it has been scored.
TYPICAL_ERROR_RATE = 0.1


class Pairs(NamedTuple):
    """Two models on the same images. The counts are fractional in forecasts, and under costs."""

    images: float
    # Only the reference model is right.
    lost: float
    # Only the candidate is right.
    gained: float
    # How many of these images tell as much as one unrelated image would.
    design_effect: float = 1.0
    # Under costs: the same for the lost and gained images alone, and how many times as wide the margin is.
    flip_effect: float | None = None
    margin_factor: float = 1.0
    reference_error_rate: float = TYPICAL_ERROR_RATE

    @property
    def difference(self) -> float:
        """The candidate's accuracy less the reference's."""
        return (self.gained - self.lost) / self.images

    def scaled(self, factor: float) -> "Pairs":
        return self._replace(
            images=self.images * factor, lost=self.lost * factor, gained=self.gained * factor
        )

    def reversed(self) -> "Pairs":
        """Returns the counts with the two models' roles swapped."""
        return self._replace(lost=self.gained, gained=self.lost)

    def effective(self) -> tuple[float, float, float]:
        """The three counts, in unrelated images."""
        return self.scaled(1 / self.design_effect)[:3]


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
    return -lower_bound(pairs.reversed())


def loss_p_value(pairs: Pairs) -> float:
    """McNemar's exact test that the candidate is worse."""
    _, lost, gained = pairs.scaled(1 / (pairs.flip_effect or pairs.design_effect))[:3]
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
