"""The names that people give to splits."""

import collections
import functools
import re
from collections.abc import Iterable

from components.artifacts import records

_USUAL = {
    **dict.fromkeys(("train", "training"), records.TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), records.VALIDATION),
    **dict.fromkeys(("test", "testing"), records.TEST),
}
# As Hugging Face's loaders take them.
_NAMES = _USUAL | {"dev": records.VALIDATION, "eval": records.TEST, "evaluation": records.TEST}
_FILLERS = "set|dataset|data|images?|imgs?|split|dir|folder"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")


@functools.lru_cache(4096)
def split_and_affix(name: str) -> tuple[str, str]:
    """The split in a name such as `seg_train` or `TestSet2`, and what else it says. Or two empty texts."""
    words = [re.sub(f"({_FILLERS})$", "", word.lower()) for word in _WORD.findall(name)]
    splits = {_NAMES[word] for word in words if word in _NAMES}
    affix = " ".join(word for word in words if word and word not in _NAMES)
    return (splits.pop(), affix) if len(splits) == 1 else ("", "")


def split_named(name: str) -> str:
    """The split of a name that says nothing else."""
    split, affix = split_and_affix(name)
    return "" if affix else split


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """`seg_train` is a split beside `seg_test`, and `steam_train` is none beside `test_tube`."""
    found = {name: parts for name in names if (parts := split_and_affix(name))[0]}
    splits_of = collections.defaultdict(set)
    for split, affix in found.values():
        splits_of[affix].add(split)
    return {name: split for name, (split, affix) in found.items() if not affix or len(splits_of[affix]) > 1}


def split_in(path: str, *, on_hub: bool = False) -> str:
    """The split that a name such as `train-00003-of-01024` or `t10k-images` speaks of, if any."""
    names = _NAMES if on_hub else _USUAL | {"t10k": records.TEST}
    words = re.findall(r"t10k|[a-z]+", path.lower())
    return next((names[word] for word in reversed(words) if word in names), "")
