"""The training step against PyTorch's, eager and compiled."""

from collections.abc import Iterator

from benchmarks.speed.table import Row, median
from benchmarks.speed.timing import Bench

_BATCHES = {"mnist": 100, "resnet18": 32, "resnet50": 16}


def rows(bench: Bench) -> Iterator[Row]:
    for name, batch in _BATCHES.items():
        precisions = {"float32", bench.precision}
        peers = {
            precision: bench.program("torch_step", name, batch, precision, "eager")
            for precision in precisions
        }
        ours = bench.program("our_step", name, batch, bench.precision)
        compiled = bench.program("torch_step", name, batch, bench.precision, "compiled")
        timings = bench.rates({"ours": ours, **peers, "compiled": compiled}, 2)
        best = max(peers, key=lambda precision: median(timings[precision], "rate"))
        yield Row(
            f"Train step, {name}, batch {batch}",
            timings["ours"],
            f"PyTorch, {best}",
            timings[best],
            "rate",
            1,
        )
        yield Row("The same", timings["ours"], "With `torch.compile`", timings["compiled"], "rate", 1)
