"""What the gate found, and how it words it."""

from typing import Literal

import pydantic

from components.wording import counted, percent, points

Status = Literal["passed", "harm", "unsure"]
GateOutcome = Literal["promoted", "rejected", "inconclusive"]


class Finding(pydantic.BaseModel):
    """One rule's answer."""

    rule: str
    status: Status
    text: str
    # The classes at fault, the worst first.
    classes: list[str] = []
    more_images: int | None = None


class Comparison(pydantic.BaseModel):
    """The candidate against a published version, on the classes that both know."""

    version: int
    images: int
    accuracy: float
    candidate_accuracy: float
    lost: int
    gained: int
    difference: float
    lower: float
    upper: float

    def sentence(self) -> str:
        return (
            f"{percent(self.candidate_accuracy)} against {percent(self.accuracy)} for version {self.version} "
            f"on {counted(self.images, 'test image')}: {points(self.difference)} points "
            f"(90% interval {points(self.lower)} to {points(self.upper)})."
        )


class Verdict(pydantic.BaseModel):
    outcome: GateOutcome
    reason: str
    findings: list[Finding]
    warnings: list[str] = []
    test_images: int
    accuracy: float
    balanced_accuracy: float
    served: Comparison | None = None
    anchor: Comparison | None = None
    # Classes with too few test images for a test of their own, and new ones not yet shown to be learnt.
    unprotected: list[str] = []
    provisional: list[str] = []
    # The published version that beats the candidate on this test set, and so stays the anchor.
    better_version: int | None = None

    def metrics(self) -> dict[str, float]:
        figures = self.model_dump(include={"accuracy", "balanced_accuracy", "test_images"})
        if self.served:
            figures |= {
                "served_accuracy": self.served.accuracy,
                "difference": self.served.difference,
                "difference_lower": self.served.lower,
                "difference_upper": self.served.upper,
            }
        return figures
