"""Whole runs on the flower photos: against two recipes in timm, and a retrain against a run from nothing."""

import shutil
from collections.abc import Iterator

from benchmarks.speed.rows import splits
from benchmarks.speed.table import Row
from benchmarks.speed.timing import Bench, Figures, alternate
from components.artifacts.model_card import ModelCard
from components.config.backbones import BACKBONES
from components.train.models.pretrained import download_weights

_MOST_MEGABYTES = 3000


def rows(bench: Bench) -> Iterator[Row]:
    for name, backbone in BACKBONES.items():
        if backbone.in_auto_search == "always" or name == "resnet18":
            download_weights(name)
    files = splits.used_files(bench, bench.data / "flowers")
    everything = splits.manifest(bench, files)
    most = splits.manifest(bench, [file for number, file in enumerate(files) if number % 11])
    earlier = bench.new_folder()
    bench.whole(bench.everlens(most, earlier))

    architecture = ModelCard.of(str(earlier / "serving/1")).architecture
    probe = bench.program(
        "torch_probe", everything, architecture.name, architecture.image_size, bench.precision
    )

    def retrain() -> Figures:
        return bench.whole(bench.everlens(everything, shutil.copytree(earlier, bench.new_folder())))

    contenders = {
        "ours": lambda: bench.whole(bench.everlens(everything, bench.new_folder()), weigh=True),
        "retrain": retrain,
        "fast": lambda: bench.whole(bench.everlens(everything, bench.new_folder(), "train.effort=fast")),
        "probe": lambda: bench.whole(probe),
        "timm": lambda: bench.whole(bench.program("torch_fine_tune", everything, bench.precision)),
    }
    timings = alternate(contenders, bench.runs, {"timm": bench.slow_runs})
    ours = timings["ours"]
    tuned = ("A timm ResNet-18, 3 epochs", timings["timm"])
    goal = {"needs_equal_accuracy": True}
    yield Row("Flowers, `train.effort: fast`", timings["fast"], *tuned, target=5, **goal)
    yield Row("Flowers, default settings", ours, *tuned, target=1, **goal)
    yield Row(
        "The same",
        ours,
        f"A head on timm's {architecture.name} at {architecture.image_size} px, compiled",
        timings["probe"],
        target=1,
    )
    limit = [{"megabytes": _MOST_MEGABYTES}]
    yield Row("The same: peak memory", ours, "The limit", limit, "megabytes", target=1)
    yield Row("Retrain after 10% more", timings["retrain"], "Everlens from nothing", ours, target=6, **goal)
