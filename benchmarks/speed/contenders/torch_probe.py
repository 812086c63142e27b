"""Logistic regression on a frozen timm backbone: `torch_probe MANIFEST BACKBONE SIZE PRECISION MODE`.

It is told the backbone and size that Everlens had to search for, and prints the test accuracy.
"""

import csv
import json
import pathlib
import sys

import torch

from benchmarks.speed.contenders.torch_embedding import BATCH, embedder


def main(manifest: str, name: str, size: str, precision: str, mode: str) -> None:
    with open(manifest, newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    embed = embedder(name, int(size), precision, mode)
    # A short last batch would be compiled anew.
    paths = [pathlib.Path(row["path"]) for row in rows + rows[: -len(rows) % BATCH]]
    batches = (paths[start : start + BATCH] for start in range(0, len(paths), BATCH))
    features = torch.cat([embed([path.read_bytes() for path in batch]) for batch in batches])[: len(rows)]
    labels = torch.tensor([classes.index(row["label"]) for row in rows])
    is_test = torch.tensor([row["split"] == "test" for row in rows])
    features = (features - features[~is_test].mean(0)) / features[~is_test].std()

    head = torch.nn.Linear(features.shape[1], len(classes))
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(head(features[~is_test]), labels[~is_test])
        value = value + 0.005 * head.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    print(json.dumps({"accuracy": (head(features).argmax(1) == labels)[is_test].float().mean().item()}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
