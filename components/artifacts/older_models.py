"""All that is known about the models of earlier releases, which cannot be rewritten.

Whatever loads a part of a model passes it through here, and gets it as today's export would have written it.
Nothing else may tell a model's age.

The first release's exports have only their three signatures, which give no flags, and their weights have no
names. Its cards end at `renamed`. The second release's cards lack `method` and `learnt_splits`, and name
their embeddings by another digest. Its calibration compares an image with the one nearest reference.
Neither release had a `value_range`.
"""

import datetime
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from components.artifacts import ledger_entry
from components.artifacts.embedding_key import EmbeddingKey
from components.config.backbones import BACKBONES
from components.io.root import Root

# `status` reads cards, and loads no NumPy.
if TYPE_CHECKING:
    import numpy as np

_FRAMING = ("image_size", "channels", "view", "crop_fraction", "aspect")
_SECOND_TRAINING_VERSION = 3
_LARGEST_STORED_SIZE = 2048

# Takes a batch, and gives tensors by name.
GraphFunction = Callable[[Any], Mapping[str, Any]]


def _stored_size_behind(card: Mapping[str, Any], weights: str) -> int | None:
    """Returns the records' size that, with these weights, gives the digest in a second release's card.

    Such a card states the size only after a search.
    """
    framing = {name: card["architecture"][name] for name in _FRAMING}
    normalisation = "Normalisation(mean={mean}, deviation={deviation})".format(**card["normalisation"])
    start = f"({framing!r}, {weights!r}, {normalisation}"
    for stored_size in (card["stored_size"], *range(1, _LARGEST_STORED_SIZE + 1)):
        parts = f"{start}, {stored_size}, {_SECOND_TRAINING_VERSION})"
        if card["embeddings"].endswith(hashlib.sha256(parts.encode()).hexdigest()[:16]):
            return stored_size
    return None


def _embeddings_key(card: Mapping[str, Any]) -> str:
    """Returns today's key for a second release's head, so that it shares embeddings with the next training.

    If its digest does not prove what they were made from, it keeps its own key, which no other model has.
    """
    architecture = card["architecture"]
    weights = card["origin"]
    if weights == "imagenet":
        weights = BACKBONES[architecture["name"]].revision
    stored_size = _stored_size_behind(card, weights)
    if stored_size is None:
        return card["embeddings"]
    key = EmbeddingKey(
        network=architecture["name"],
        weights=weights,
        mean=tuple(card["normalisation"]["mean"]),
        deviation=tuple(card["normalisation"]["deviation"]),
        stored_size=stored_size,
        version=1,
        **{name: architecture[name] for name in _FRAMING},
    )
    return key.name


def card_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a stored card, with those that its release did not write."""
    fields = dict(stored)
    if "method" in stored:
        return fields
    fields["gives_embeddings"] = "training_key" in stored
    fields["stretches_files"] = True
    if stored.get("embeddings"):
        fields["method"] = "head"
        fields["learnt_splits"] = ["train", "validation"]
        fields["embeddings"] = _embeddings_key(stored)
    elif stored.get("pretrained"):
        fields["method"] = "fine-tuned"
    else:
        fields["method"] = "scratch"
    return fields


def calibration_arrays(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"neighbours": 1, **stored}


def weights_by_name(stored: Any, names: Sequence[str]) -> Mapping[str, Any]:
    """Returns an export's variables by name. A list is taken to be in the order of `names`, if it fits."""
    if isinstance(stored, Mapping):
        return stored
    if len(stored) != len(names):
        return {}
    return dict(zip(names, stored, strict=True))


def ledger_rows(stated: int, root: Root, added: "np.ndarray", trained: datetime.datetime) -> int:
    """Returns how many pictures the ledger had when a model was trained. A first release's card states 0.

    `added` is the ledger's column of generations.
    """
    if stated:
        return stated
    generation = 1
    for entry in ledger_entry.journal(root).newest_first():
        # An entry's name starts with its time.
        if int(entry.name.partition("-")[0]) <= trained.timestamp():
            generation = entry.generation
            break
    # Rows are in the order of their first arrival, which `added` forgets when a picture comes back.
    [rows] = ((added > 0) & (added <= generation)).nonzero()
    return 1 + int(rows.max(initial=-1))


class GraphFunctions(NamedTuple):
    """The functions of a SavedModel, as `components.train.signatures` defines them."""

    from_files: GraphFunction
    from_pixels: GraphFunction
    from_records: GraphFunction
    # Only for a model whose card `gives_embeddings`.
    embed: GraphFunction
    # Only for a built-in network.
    explain: GraphFunction


def _with_flags(signature: GraphFunction) -> GraphFunction:
    def answer(batch: Any) -> Mapping[str, Any]:
        outputs = signature(batch)
        no_flags = [False] * len(outputs["classes"])
        return {"needs_review": no_flags, "unfamiliar": no_flags, **outputs}

    return answer


def graph_functions(saved_model: Any, rebuilt: Callable[[], Any]) -> GraphFunctions:
    """Returns a loaded SavedModel's functions. `rebuilt` gives today's functions on the same weights."""
    signatures = saved_model.signatures
    if hasattr(saved_model, "answer_and_embed"):
        return GraphFunctions(
            from_files=saved_model.answer_and_embed,
            from_pixels=signatures["classify"],
            from_records=signatures["examples"],
            embed=saved_model.embed,
            explain=lambda files: saved_model.explain(files),
        )
    return GraphFunctions(
        from_files=_with_flags(signatures["serving_default"]),
        from_pixels=_with_flags(signatures["classify"]),
        from_records=_with_flags(signatures["examples"]),
        embed=lambda encoded: rebuilt().embed(encoded),
        explain=lambda files: rebuilt().explain(files),
    )
