"""A linear head on a compiled timm backbone: `torch_probe MANIFEST BACKBONE SIZE PRECISION [SEPARATOR]`.

It is told the backbone and size that Everlens had to search for, and prints the test accuracy. With a
separator, a label is a set of tags, and the figure is the mean average precision.
"""

import csv
import json
import pathlib
import sys

import torch
from torch.nn import functional

from benchmarks.speed.contenders.torch_embedding import BATCH, embedder


def _features(files: list[str], name: str, size: int, precision: str) -> torch.Tensor:
    embed = embedder(name, size, precision, "compiled")
    # A short last batch would be compiled anew.
    paths = list(map(pathlib.Path, files + files[: -len(files) % BATCH]))
    batches = (paths[start : start + BATCH] for start in range(0, len(paths), BATCH))
    return torch.cat([embed([path.read_bytes() for path in batch]) for batch in batches])[: len(files)]


def _head(features: torch.Tensor, targets: torch.Tensor, has_tags: bool) -> torch.nn.Linear:
    head = torch.nn.Linear(features.shape[1], targets.shape[1])
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        if has_tags:
            value = targets.shape[1] * functional.binary_cross_entropy_with_logits(head(features), targets)
        else:
            value = functional.cross_entropy(head(features), targets)
        value = value + 0.005 * head.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return head


def main(manifest: str, name: str, size: str, precision: str, separator: str = "") -> None:
    with open(manifest, newline="") as file:
        rows = list(csv.DictReader(file))
    labels = [row["label"].split(separator) if separator else [row["label"]] for row in rows]
    classes = sorted(set().union(*labels))
    targets = torch.tensor([[float(one in label) for one in classes] for label in labels])
    is_test = torch.tensor([row["split"] == "test" for row in rows])
    features = _features([row["path"] for row in rows], name, int(size), precision)
    features = (features - features[~is_test].mean(0)) / features[~is_test].std()
    logits = _head(features[~is_test], targets[~is_test], bool(separator))(features[is_test]).detach()
    if separator:
        # It takes seconds to import, which a probe for classes is not to be charged with.
        from torchmetrics.functional.classification import multilabel_average_precision

        score = multilabel_average_precision(logits.sigmoid(), targets[is_test].int(), len(classes))
    else:
        score = (logits.argmax(1) == targets[is_test].argmax(1)).float().mean()
    print(json.dumps({"accuracy": score.item()}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
