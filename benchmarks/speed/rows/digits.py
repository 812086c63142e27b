"""Whole runs on MNIST: against stock TFX, with nothing changed, and at ten times the size."""

import itertools
import pathlib
from collections.abc import Iterator

from PIL import Image

from benchmarks.speed.table import Row
from benchmarks.speed.timing import Bench, Figures, alternate
from components.sources import idx

_ONE_EPOCH = "train.epochs=1"


def _class_folders(bench: Bench, count: int) -> pathlib.Path:
    source = bench.data / "mnist"
    folder = bench.new_folder()
    labels = idx.read_labels(str(source / "train-labels-idx1-ubyte.gz"))
    images = itertools.islice(idx.read_images(str(source / "train-images-idx3-ubyte.gz")), count)
    for number, (size, pixels) in enumerate(images):
        inside = folder / str(labels[number])
        inside.mkdir(parents=True, exist_ok=True)
        Image.frombytes("L", size, pixels).save(inside / f"{number}.png")
    return folder


def _ours(bench: Bench, source: pathlib.Path, root: pathlib.Path, *, weigh: bool = False) -> Figures:
    expected = "unchanged" if root.exists() else "promoted"
    figures = bench.whole(bench.everlens(source, root, _ONE_EPOCH), weigh=weigh)
    assert figures["outcome"] == expected
    return figures


def rows(bench: Bench) -> Iterator[Row]:
    source = bench.data / "mnist"
    stock_roots = []

    def stock(*, fresh: bool) -> Figures:
        if fresh:
            stock_roots.append(bench.new_folder())
        return bench.whole(bench.program("stock_tfx", source, stock_roots[-1], bench.precision))

    first = {"ours": lambda: _ours(bench, source, bench.new_folder()), "stock": lambda: stock(fresh=True)}
    timings = alternate(first, bench.runs)
    yield Row(
        "MNIST, one epoch, whole process",
        timings["ours"],
        "Stock TFX",
        timings["stock"],
        target=2.5 if bench.precision == "float32" else 2,
        needs_equal_accuracy=True,
    )

    files = _class_folders(bench, 60_000)
    root = bench.new_folder()
    _ours(bench, files, root)
    again = {"ours": lambda: _ours(bench, files, root), "stock": lambda: stock(fresh=False)}
    timings = alternate(again, min(bench.turns, 3))
    cached = [{"seconds": run["seconds"]} for run in timings["stock"]]
    yield Row("Nothing changed, 60,000 files", timings["ours"], "Stock TFX, all cached", cached, target=20)


def size_rows(bench: Bench) -> Iterator[Row]:
    folders = {count: _class_folders(bench, count) for count in (6_000, 60_000)}

    def sized(count: int) -> Figures:
        figures = _ours(bench, folders[count], bench.new_folder(), weigh=True)
        return figures | {"ms": 1000 * figures["seconds"] / count}

    timings = alternate({"small": lambda: sized(6_000), "large": lambda: sized(60_000)}, bench.runs)
    for work, field, target in (("peak memory", "megabytes", 1 / 1.3), ("time", "ms", 1)):
        yield Row(
            f"60,000 files: {work}", timings["large"], "Everlens on 6,000", timings["small"], field, target
        )
