"""A figure over several seeds."""

import numpy as np


def spread(shares: object) -> str:
    values = 100 * np.array(shares)
    return f"{values.mean():.1f}% ± {values.std(ddof=1):.1f}"
