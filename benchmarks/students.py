"""Sets `export --small` beside its teacher and a timm fine-tune: `python -m benchmarks.students`."""

import argparse
import json
import pathlib
import random
import statistics
import sys
import tempfile

import numpy as np
import onnxruntime

from benchmarks.speed.rows import splits
from benchmarks.speed.timing import Bench, Figures
from components.config.backbones import BACKBONES, IMAGENET_DEVIATION, IMAGENET_MEAN
from pipeline.inference.edge import onnx_file
from pipeline.inference.edge.latency import latency_ms

_TURNS = 9


def _with_few_labels(
    bench: Bench, files: list[list[str]], count: int
) -> tuple[list[list[str]], pathlib.Path]:
    """Returns that many images to learn from with all the test images, and a folder of the others."""
    tests = [file for file in files if file[2] == "test"]
    others = [file for file in files if file[2] != "test"]
    random.Random(0).shuffle(others)
    pool = bench.new_folder()
    pool.mkdir()
    for number, (path, _, _) in enumerate(others[count:]):
        (pool / f"{number}{pathlib.Path(path).suffix}").write_bytes(pathlib.Path(path).read_bytes())
    return others[:count] + tests, pool


def _latencies(ours: pathlib.Path, theirs: pathlib.Path, size: int) -> Figures:
    """Returns each file's median over several turns, from the same bytes to its outputs."""
    session = onnxruntime.InferenceSession(theirs)
    mean = np.array(IMAGENET_MEAN, np.float32)[:, None, None]
    scale = 1 / np.array(IMAGENET_DEVIATION, np.float32)[:, None, None]

    def peer(pixels: np.ndarray) -> object:
        return session.run(
            None, {"image": (np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) - mean) * scale}
        )

    image = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    contenders = {"student_ms": onnx_file.runtime(str(ours)), "peer_ms": peer}
    turns = [{name: latency_ms(run, image) for name, run in contenders.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}


def _peer(bench: Bench, manifest: pathlib.Path, student: Figures, file: pathlib.Path, epochs: int) -> Figures:
    backbone = BACKBONES[student["network"]]
    network = backbone.repository.removeprefix("timm/")
    theirs = file.with_name("peer.onnx")
    arguments = (
        manifest,
        bench.precision,
        network,
        student["image_size"],
        epochs,
        theirs,
        backbone.fine_tuning_rate,
    )
    return bench.whole(bench.program("torch_fine_tune", *arguments)) | _latencies(
        file, theirs, student["image_size"]
    )


def _show(name: str, figures: Figures, *keys: str) -> None:
    print(name, json.dumps({key: figures[key] for key in keys or figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=pathlib.Path)
    parser.add_argument(
        "--root", type=pathlib.Path, help="Keep the teacher here, and reuse one that is there."
    )
    parser.add_argument(
        "--labels", type=int, help="Learn from this many labels, with the other images as the pool."
    )
    parser.add_argument(
        "--peer-epochs", type=int, help="Also fine-tune the same network in timm, for so long."
    )
    options = parser.parse_args()
    peers = pathlib.Path(".venv-peers/bin/python").absolute()
    with tempfile.TemporaryDirectory(prefix="everlens-") as scratch:
        source = options.source.absolute()
        bench = Bench(source.parent, pathlib.Path(scratch), peers, "float32", turns=1, runs=1, slow_runs=1)
        root = (options.root or bench.new_folder()).absolute()
        file = bench.scratch / "small.onnx"
        export = [
            sys.executable,
            "-m",
            "pipeline",
            "export",
            "--small",
            "--accept-loss",
            "--json",
            "-o",
            file,
        ]
        files = splits.used_files(bench, source) if options.labels or options.peer_epochs else []
        if options.labels:
            files, pool = _with_few_labels(bench, files, options.labels)
            source = splits.manifest(bench, files)
            export += ["--pool", pool]
        if not (root / "serving").exists():
            _show("run", bench.whole(bench.everlens(source, root)), "seconds", "accuracy")
        result = bench.whole([*export, f"--set=root={root}", "--set=train.precision=float32"], weigh=True)
        _show(
            "export",
            result,
            "seconds",
            "megabytes",
            "bytes",
            "latency_ms",
            "int8",
            "agreement",
            "warnings",
            "student",
        )
        if options.peer_epochs:
            _show(
                "peer",
                _peer(bench, splits.manifest(bench, files), result["student"], file, options.peer_epochs),
            )


if __name__ == "__main__":
    main()
