"""Draws images at random. The order depends only on their names, so asking twice gives the same ones."""

import heapq
import os
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from components.artifacts import suggested
from components.artifacts.sampled import DrawnImage
from components.images.appearance import Appearance
from components.io import tables
from pipeline.labelling.encoder import Encoder
from pipeline.labelling.pool import appearance_of
from pipeline.labelling.selection import Pick

# A guess would sway the label, and so the score of whatever is tested on it.
AT_RANDOM = Pick(row=-1, guess=None, likeliest=None, reason="Drawn at random, for the test set.")
# In a pool of little but copies, so many are tried for each that is wanted.
_TRIES = 20
# Images are kept from the picks for at most so many draws ahead.
_DRAWS_AHEAD = 50


class PickedImage(NamedTuple):
    path: str
    pick: Pick
    appearance: Appearance


def turn_of(path: str) -> int:
    """Returns an image's place in the draw."""
    return tables.key(os.fsencode("/".join(path.split("/")[-2:])))


def reserved(paths: Collection[str], share: float, count: int) -> set[str]:
    """Returns those that are drawn next. If picks took the hard ones, each draw would be easier."""
    return set(heapq.nsmallest(min(int(share * len(paths)), _DRAWS_AHEAD * count), paths, key=turn_of))


def record_of(image: PickedImage) -> DrawnImage:
    name = os.fsencode(image.path.rpartition("/")[2]).decode(errors="replace")
    return DrawnImage(id=image.appearance.id, name=name, turn=turn_of(image.path))


def in_random_order(paths: Iterable[str], count: int, encoder: Encoder) -> Iterator[PickedImage]:
    """Yields enough images to find that many among them. None was ever picked for being hard."""
    picked = set(suggested.picture_ids(encoder.root).tolist())
    for path in heapq.nsmallest(_TRIES * count + len(picked), paths, key=turn_of):
        appearance = appearance_of(path, encoder)
        if appearance and appearance.id not in picked:
            yield PickedImage(path, AT_RANDOM, appearance)
