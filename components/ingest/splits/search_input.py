"""What the searches for related images are given."""

import dataclasses

import numpy as np

from components.io.block_cache import NO_CACHE, BlockCache


@dataclasses.dataclass(frozen=True)
class SearchInput:
    """Each array has one row for every image that the ledger has seen."""

    thumbnails: np.ndarray
    spectra: np.ndarray
    # The class, or -1 for an image that is not in use. For tags, `Membership.broad_classes`.
    classes: np.ndarray
    # Equal for equal labels. They tell more images apart than `classes` only where there are tags.
    labels: np.ndarray
    # A group up to this size may hold most of a class.
    small_group: int
    # Whether it is another image resized or saved again, and so no further shot.
    is_copy: np.ndarray
    # Its place among the source's files, or -1.
    places: np.ndarray
    # Whether the source or `data.group_pattern` gives it a group.
    has_given_group: np.ndarray
    # Only for anomalies: the sound class.
    sound: int | None = None
    # Keeps what the index of neighbours has computed about old images.
    cache: BlockCache = NO_CACHE

    def most_in_a_group(self) -> np.ndarray:
        """Returns, for each class, how many of its images may be grouped for being alike."""
        class_sizes = np.bincount(self.classes[self.classes >= 0])
        # A few sound parts on one rig are as alike as the shots of one part.
        small_groups = np.where(np.arange(len(class_sizes)) == self.sound, 1, self.small_group)
        return np.maximum(class_sizes / 2, small_groups)


def evenly(values: np.ndarray, most: int) -> np.ndarray:
    """Returns up to `most` of the values, at even steps."""
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).astype(int)]
