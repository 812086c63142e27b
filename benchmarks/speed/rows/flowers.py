"""Whole runs on the flower photos: against a timm fine-tune, and a retrain against a run from nothing."""

import csv
import pathlib
import shutil
from collections.abc import Iterator

from benchmarks.command import everlens
from benchmarks.speed.table import Row
from benchmarks.speed.timing import Bench, Figures, alternate
from components.train.starting_point import download_imagenet_weights


def _manifests(bench: Bench) -> tuple[pathlib.Path, pathlib.Path]:
    """Everlens's own split of all the photos, and of ten in every eleven."""
    folder = bench.new_folder()
    everlens(folder, "check", "--list", "files.csv", settings={"data.source": bench.data / "flowers"})
    with open(folder / "files.csv", newline="", encoding="utf-8-sig") as file:
        used = [
            [it["path"], it["label"], it["split"]] for it in csv.DictReader(file) if it["status"] == "used"
        ]
    for name, chosen in (("all", used), ("most", [row for number, row in enumerate(used) if number % 11])):
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([["path", "label", "split"], *chosen])
    return folder / "all.csv", folder / "most.csv"


def rows(bench: Bench) -> Iterator[Row]:
    download_imagenet_weights("resnet18")
    everything, most = _manifests(bench)
    earlier = bench.new_folder()
    bench.whole(bench.everlens(most, earlier))

    def retrain() -> Figures:
        return bench.whole(bench.everlens(everything, shutil.copytree(earlier, bench.new_folder())))

    contenders = {
        "ours": lambda: bench.whole(bench.everlens(everything, bench.new_folder())),
        "retrain": retrain,
        "timm": lambda: bench.whole(bench.program("torch_fine_tune", everything, bench.precision)),
    }
    found = alternate(contenders, bench.runs)
    goal = {"target": 2, "needs_equal_accuracy": True}
    yield Row("Flowers, whole process", found["ours"], "A timm fine-tune, 3 epochs", found["timm"], **goal)
    yield Row("Retrain after 10% more", found["retrain"], "Everlens from nothing", found["ours"], **goal)
