"""How files with more than 8 bits a value become 8-bit pictures. A root has one scale at a time."""

import dataclasses
from typing import Protocol

FULL_DEPTH = 16
# The kinds of file: one that states its own range, a 16-bit one that does not, and one of measurements.
PLAIN, DEEP, MEASURED = range(3)

ValueRange = tuple[float, float]
UNIT_RANGE = (0.0, 1.0)
# Arithmetic leaves floats a little beyond their range. To clip this share of it loses next to nothing.
_SLACK = 0.02


class HasScale(Protocol):
    """A plan, a ledger's entry or a model's card."""

    @property
    def bits(self) -> int | None: ...

    @property
    def value_range(self) -> ValueRange | None: ...


@dataclasses.dataclass(frozen=True)
class Scale:
    # How many bits of a 16-bit file count.
    bits: int = FULL_DEPTH
    # The values that are black and white in a float, 32-bit or signed file. Without a range, a file
    # beyond 0..1 is stretched by itself, which is how models and ledgers of earlier releases knew it.
    value_range: ValueRange | None = None

    @classmethod
    def of(cls, record: HasScale) -> "Scale":
        return cls(record.bits or FULL_DEPTH, record.value_range)

    def limits(self, kind: int) -> ValueRange:
        """Returns the values that are black and white in a file of this kind."""
        if kind == DEEP:
            return 0, 2**self.bits - 1
        return self.value_range or UNIT_RANGE

    def tolerated(self, kind: int) -> ValueRange:
        """Returns the limits beyond which a file of this kind counts as clipped."""
        low, high = self.limits(kind)
        slack = 0 if kind == DEEP else _SLACK * (high - low)
        return low - slack, high + slack

    def reads_alike(self, other: "Scale", kind: int) -> bool:
        """Returns whether both scales make the same picture of any file of this kind."""
        if kind == DEEP:
            return self.bits == other.bits
        return kind == PLAIN or self.value_range == other.value_range


def written(value_range: ValueRange) -> str:
    """Returns the range as the configuration takes it."""
    low, high = value_range
    return f"[{low:.9g}, {high:.9g}]"
