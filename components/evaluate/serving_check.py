"""Tries the export in a new process, on original files, before anything is published."""

import base64
import contextlib
import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from components import storage
from components.errors import EverlensError
from components.evaluate.per_image import PerImage
from components.evaluate.verdict import Finding, counted, listed
from components.section import absolute

SAMPLE_SIZE = 32
# An image is a near-tie if its second class has at least this share of its first one's probability.
NEAR_TIE = 0.5
# Records are shrunk and encoded again, so an original may now and then get another label.
TOLERATED_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class SampleImage:
    id: int
    name: str
    # None where the source is not made of image files.
    path: str | None
    stored: bytes


@dataclasses.dataclass(frozen=True)
class Answers:
    """Labels from `serving_default`. None is an image that it gave no proper answer for."""

    # It may stop short of the sample's end.
    sample: list[str | None]
    must_pass: dict[str, str | None]
    unreadable: dict[str, str]


class _Probe:
    def __init__(self) -> None:
        self.output = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`.
        self.process = subprocess.Popen(
            [sys.executable, "-m", "components.evaluate.serving_probe"],
            # Not the user's folder, which may hold another `components`.
            cwd=pathlib.Path(__file__).parents[2],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=subprocess.STDOUT,
        )

    def send(self, request_file: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.write(json.dumps(request_file).encode() + b"\n")

    def wait(self) -> None:
        if status := self.process.wait():
            self.output.seek(0)
            output = self.output.read().decode(errors="replace").strip()
            print(output, file=sys.stderr)
            cause = f"it was killed by signal {-status}" if status < 0 else output.rpartition("\n")[2]
            raise EverlensError(f"The export did not run the way a model server would run it: {cause}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.output.close()


_waiting: list[_Probe] = []


def warm_up() -> None:
    """Starts the process early, so that its imports overlap other work. Unused, it ends with this one."""
    if not _waiting or _waiting[0].process.poll() is not None:
        _waiting[:] = [_Probe()]


@contextlib.contextmanager
def started(
    model_dir: str, sample: Sequence[SampleImage], must_pass: Sequence[str]
) -> Iterator[Callable[[], Answers]]:
    """Runs the check in the background, and gives a function that waits for its answers."""
    warm_up()
    probe = _waiting.pop()
    with tempfile.TemporaryDirectory(prefix="everlens-") as folder, contextlib.closing(probe):
        request_file, reply_file = os.path.join(folder, "request.json"), os.path.join(folder, "reply.json")
        request = {
            "model_dir": absolute(model_dir),
            "sample": [
                {"path": item.path, "stored": base64.b64encode(item.stored).decode()} for item in sample
            ],
            "must_pass": list(must_pass),
            "reply": reply_file,
        }
        storage.write_bytes(request_file, json.dumps(request).encode())
        probe.send(request_file)

        def answers() -> Answers:
            probe.wait()
            return Answers(**json.loads(storage.read_bytes(reply_file)))

        yield answers


def agreement(results: PerImage, sample: Sequence[SampleImage], labels: Sequence[str | None]) -> Finding:
    unanswered, differing = [], []
    for image, label in zip(sample, labels, strict=False):
        row = int(np.argmax(results.ids == image.id))
        near_tie = results.runner_up[row] >= NEAR_TIE * results.confidence[row]
        if label is None:
            unanswered.append(image.name)
        elif label != results.classes[results.predicted[row]] and not near_tie:
            differing.append(image.name)
    start, tried = "Loaded as a model server loads it, the export", counted(len(labels), "original image")
    if unanswered:
        text = f"{start} gave no answer for {len(unanswered)} of {tried}: {listed(unanswered, 3)}."
        return Finding(rule="serving", status="harm", text=text)
    text = f"{start} contradicts the evaluation on {len(differing) or 'none'} of {tried}"
    if len(differing) > max(1, TOLERATED_SHARE * len(labels)):
        return Finding(rule="serving", status="harm", text=f"{text}: {listed(differing, 3)}.")
    return Finding(rule="serving", status="passed", text=f"{text}.")
