"""The pictures that `everlens suggest` has picked for being hard. They would bias a test set."""

import numpy as np

from components.artifacts.store import new_name
from components.io import storage
from components.io.documents import Document
from components.io.root import Root


class _Picks(Document):
    ids: list[int]


def record(root: Root, ids: list[int]) -> None:
    if new := sorted(set(ids) - set(picture_ids(root).tolist())):
        _Picks(ids=new).save(root.state("suggested", f"{new_name()}.json"))


def picture_ids(root: Root) -> np.ndarray:
    names = (name for name in storage.list_names(root.state("suggested")) if name.endswith(".json"))
    return np.array([it for name in names for it in _Picks.load(root.state("suggested", name)).ids], np.int64)
