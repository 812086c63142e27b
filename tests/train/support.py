"""The stored root of format 1 names its network as `tests.train.support:tiny`, so that path stays."""

from tests.support.training import tiny

__all__ = ["tiny"]
