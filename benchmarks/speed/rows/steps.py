"""The training step against PyTorch's."""

from collections.abc import Iterator

from benchmarks.speed.table import Row, median
from benchmarks.speed.timing import Bench

_BATCHES = {"mnist": 100, "resnet18": 32, "resnet50": 16}


def rows(bench: Bench) -> Iterator[Row]:
    for name, batch in _BATCHES.items():
        peers = {it: bench.program("torch_step", name, batch, it) for it in {"float32", bench.precision}}
        found = bench.rates({"ours": bench.program("our_step", name, batch, bench.precision), **peers}, 2)
        best = max(peers, key=lambda precision: median(found[precision], "rate"))
        yield Row(
            f"Train step, {name}, batch {batch}", found["ours"], f"PyTorch, {best}", found[best], "rate", 1
        )
