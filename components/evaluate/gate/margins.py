"""How large a loss the evidence may leave open, and how large a measured loss is too large."""

import math
from statistics import NormalDist

from components.config.gate import Margin
from components.evaluate.gate.statistics import TYPICAL_ERROR_RATE, Pairs, lower_bound, round_up

# Two runs of one recipe differ by less, so on a huge test set a smaller loss is no harm.
CLEAR_LOSS = 0.005
# No candidate with a larger measured loss is served. A single image may weigh twice as much.
_LARGE_LOSS = 0.05
# Any new class takes a few images from the old ones, and the owner has asked for it.
NEW_CLASS_ALLOWANCE = 0.02

_NARROWEST = 3 * CLEAR_LOSS
_WIDEST = 0.5
# Two equally good models differ on about this many images for each one that they get wrong.
_DISAGREEMENTS_AN_ERROR = 0.7
_MOST_DISAGREEMENT = 0.25
_FEWEST_DIFFERING = 2
_BAD_LUCK = NormalDist().inv_cdf(0.95)


def auto_margin(unrelated_images: float, error_rate: float = TYPICAL_ERROR_RATE) -> float:
    """Returns the narrowest margin that an equally good candidate clears about 19 times in 20."""
    if unrelated_images < 2:
        return _WIDEST
    errors = unrelated_images * error_rate
    # The served model may have been lucky, by about a deviation.
    differing = _DISAGREEMENTS_AN_ERROR * (errors + math.sqrt(errors))
    differing = max(_FEWEST_DIFFERING, min(differing, _MOST_DISAGREEMENT * unrelated_images))
    net_loss = _BAD_LUCK * math.sqrt(differing)
    gained = max(0.0, (differing - net_loss) / 2)
    unlucky = Pairs(unrelated_images, lost=gained + net_loss, gained=gained)
    return min(max(round_up(-lower_bound(unlucky)), _NARROWEST), _WIDEST)


def is_large_loss(pairs: Pairs) -> bool:
    """Returns whether the measured loss is too large for any margin."""
    unrelated_images, _, _ = pairs.effective()
    one_image = min(1 / unrelated_images, 2 * _LARGE_LOSS)
    return -pairs.difference > max(_LARGE_LOSS, one_image)


def margin_for(pairs: Pairs, configured: Margin) -> float:
    """Returns the margin of one comparison. A number can narrow it, but never widen it."""
    unrelated_images, _, _ = pairs.effective()
    supported = auto_margin(unrelated_images, pairs.reference_error_rate)
    if configured == "auto":
        return supported
    return min(supported, configured * pairs.margin_factor)
