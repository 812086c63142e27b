"""Everlens's own split of a source, so that a peer learns and is tested on the same images."""

import csv
import pathlib

from benchmarks.command import everlens
from benchmarks.speed.timing import Bench


def used_files(bench: Bench, source: pathlib.Path) -> list[list[str]]:
    """Returns the path, label and split of each file that a run would use."""
    folder = bench.new_folder()
    everlens(folder, "check", "--list", "files.csv", settings={"data.source": source})
    with open(folder / "files.csv", newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        return [[row["path"], row["label"], row["split"]] for row in rows if row["status"] == "used"]


def manifest(bench: Bench, files: list[list[str]]) -> pathlib.Path:
    location = bench.new_folder().with_name("manifest.csv")
    with open(location, "w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "split"], *files])
    return location
