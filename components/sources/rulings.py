"""Which of two rows about one image holds. A sheet has no date, but a review names the label it saw."""

from typing import NamedTuple

from components.sources import tag_cells


class Ruling(NamedTuple):
    label: str
    # Only for a review.
    filed_as: str | None
    is_from_page: bool

    def _has_seen(self, other: "Ruling") -> bool:
        if self.filed_as is None:
            return False
        return tag_cells.as_given(self.filed_as.casefold()) == tag_cells.as_given(other.label.casefold())

    def is_answered_by(self, earlier: "Ruling") -> bool:
        """Returns whether the row that was read earlier reviews this one's label, and so is the newer."""
        are_in_order = self.is_from_page and earlier.is_from_page
        return not are_in_order and earlier._has_seen(self) and not self._has_seen(earlier)

    def disputes(self, earlier: "Ruling") -> bool:
        """Returns whether it overrules a label that its author may not have known of."""
        if self.label == earlier.label:
            return False
        if self.filed_as is None or not self.is_from_page:
            return True
        # The page shows the label of its day, but a sheet's review may be newer than that.
        if earlier.filed_as is None or earlier.is_from_page:
            return False
        return earlier._has_seen(self) or not self._has_seen(earlier)
