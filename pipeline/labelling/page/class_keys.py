"""The key of each class. It is kept for the root, since a person who has learnt the keys stops looking."""

import collections
import contextlib
from collections.abc import Mapping, Sequence

from components.errors import EverlensError
from components.io import storage
from components.io.documents import Document

# Less the letters that are commands.
KEYS = tuple("1234567890abcdefgijlmopqrtvwy")
_FILE = ".everlens-keys.json"


class KeptKeys(Document):
    by_class: dict[str, str]


def assigned(
    classes: Sequence[str], earlier: Mapping[str, str], guesses: collections.Counter[str]
) -> dict[str, str]:
    """Returns the keys by class. Where they are scarce, the most often guessed classes get the free ones."""
    keys = {name: earlier[name] for name in classes if earlier.get(name) in KEYS}
    for name in classes:
        if name not in keys and name.isdigit() and name in KEYS and name not in keys.values():
            keys[name] = name
    free = [key for key in KEYS if key not in keys.values()]
    waiting = [name for name in classes if name not in keys]
    if len(waiting) > len(free):
        waiting.sort(key=guesses.__getitem__, reverse=True)
    return keys | dict(zip(waiting, free, strict=False))


def kept(folder: str) -> dict[str, str]:
    with contextlib.suppress(OSError, EverlensError):
        return KeptKeys.load(storage.join(folder, _FILE)).by_class
    return {}


def keep(keys: dict[str, str], folder: str) -> None:
    """Stores them if it can. A full disk is reported with the first answer."""
    with contextlib.suppress(OSError, EverlensError):
        KeptKeys(by_class=keys).save(storage.join(folder, _FILE))
