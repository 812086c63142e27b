"""Twelve weeks of digits from a camera that slowly tilts. Each week 100 captured images get their labels."""

import csv
import dataclasses
import io
import itertools
import pathlib
import random
import time
from collections.abc import Iterator
from typing import Any

import httpx
from more_itertools import chunked
from PIL import Image

from benchmarks.command import everlens
from benchmarks.drill.pools import Photo
from benchmarks.loop.processes import label_all, listening
from components.images.decoding import encode
from components.sources import idx
from pipeline.inference.capture.folder import digest_of

WEEKS = 12
_FIRST_IMAGES = 2000
_IMAGES_A_WEEK = 1500
_DEGREES_A_WEEK = 10
_LAST_DEGREES = 40
# Accuracy has recovered if the last two weeks are this near to the week before the tilt.
_NEAR = 0.05


@dataclasses.dataclass
class Week:
    number: int
    photos: list[Photo]
    version: int
    accuracy: float
    has_risen: bool = False
    # What `status` said once the week's images had labels, and the true accuracy of what that is about.
    stated: dict[str, Any] | None = None
    true: float = 0.0
    outcome: str = ""
    test_images: int | None = None

    @property
    def is_covered(self) -> bool:
        return (
            self.stated is not None and self.stated["interval"][0] <= self.true <= self.stated["interval"][1]
        )


def _digits(folder: pathlib.Path, seed: int) -> Iterator[tuple[str, Image.Image]]:
    labels = idx.read_labels(str(folder / "train-labels-idx1-ubyte.gz"))
    images = list(zip(labels, idx.read_images(str(folder / "train-images-idx3-ubyte.gz")), strict=True))
    random.Random(seed).shuffle(images)
    return ((str(label), Image.frombytes("L", size, pixels)) for label, (size, pixels) in images)


def _photos(digits: Iterator[tuple[str, Image.Image]], count: int, degrees: float) -> list[Photo]:
    photos = []
    for label, image in itertools.islice(digits, count):
        content = encode(image.rotate(degrees, Image.Resampling.BILINEAR), "PNG")
        photos.append(Photo(label, f"{digest_of(content)}.png", content))
    return photos


def _degrees(week: int) -> int:
    return min(week * _DEGREES_A_WEEK, _LAST_DEGREES)


def _served_week(server: httpx.Client, number: int, photos: list[Photo]) -> Week:
    right = 0
    for batch in chunked(photos, 25):
        reply = server.post("predict", files=[("image", (it.name, io.BytesIO(it.content))) for it in batch])
        answers = reply.raise_for_status().json()
        right += sum(answer["label"] == photo.label for answer, photo in zip(answers, batch, strict=True))
        # A week is not over in two seconds, and a server under full load captures less.
        time.sleep(0.1)
    return Week(number, photos, int(reply.headers["Everlens-Version"]), right / len(photos))


def _wait_for(server: httpx.Client, version: int) -> None:
    while server.get("healthz").json()["version"] != version:
        time.sleep(0.2)


def _splits(folder: pathlib.Path) -> dict[str, str]:
    everlens(folder, "check", "--list", "files.csv")
    with open(folder / "files.csv", newline="") as file:
        return {row["path"]: row["split"] for row in csv.DictReader(file)}


def _first_model_accuracy(folder: pathlib.Path, weeks: list[Week]) -> list[float]:
    """Returns for each week how the first model would have done."""
    import everlens as api

    model = api.load(folder / "everlens-out/serving/1")
    accuracies = []
    for week in weeks:
        answers = model.predict([photo.content for photo in week.photos])
        right = sum(answer.label == photo.label for answer, photo in zip(answers, week.photos, strict=True))
        accuracies.append(right / len(week.photos))
    return accuracies


def _line(week: Week, never_retrained: float) -> str:
    stated = ""
    if week.stated:
        lower, upper = week.stated["interval"]
        stated = f"{week.stated['accuracy']:.0%} ({lower:.0%} to {upper:.0%}) on {week.stated['images']}"
        stated += f", truly {week.true:.1%}" + ("" if week.is_covered else ", **missed**")
    cells = [
        week.number,
        _degrees(week.number),
        week.version,
        f"{week.accuracy:.1%}",
        f"{never_retrained:.1%}",
    ]
    cells += ["yes" if week.has_risen else "", stated, week.outcome, week.test_images or ""]
    return f"| {' | '.join(map(str, cells))} |"


def _report(folder: pathlib.Path, weeks: list[Week], listed: list[dict[str, Any]]) -> bool:
    print("| Week | Tilt | Version | Accuracy | Version 1 | Drift | `status` | Run | Test images |")
    print("|---" * 9 + "|")
    print(*map(_line, weeks, _first_model_accuracy(folder, weeks)), sep="\n")
    splits = _splits(folder)
    for kind in ("pick", "random"):
        found = [splits.get(image["path"]) for image in listed if image["kind"] == kind]
        print(
            f"{kind}: {len(found)} labelled, {found.count('test')} in the test set, {found.count(None)} lost"
        )
    has_leaked = any(splits.get(image["path"]) == "test" for image in listed if image["kind"] == "pick")
    has_lost = any(image["path"] not in splits for image in listed)
    has_recovered = min(week.accuracy for week in weeks[-2:]) >= weeks[0].accuracy - _NEAR
    covered = sum(week.is_covered for week in weeks[1:])
    print(f"Recovered: {has_recovered}. `status` covered the truth in {covered} of {len(weeks) - 1} weeks.")
    # Intervals of 95% miss three times in twelve once in fifty drills.
    return has_recovered and covered >= len(weeks) - 3 and not (has_leaked or has_lost)


def play(mnist: pathlib.Path, folder: pathlib.Path, seed: int, week_count: int) -> bool:
    """Prints the weeks, and returns whether all went as it should."""
    digits = _digits(mnist, seed)
    for photo in _photos(digits, _FIRST_IMAGES, 0):
        (folder / "digits" / photo.label).mkdir(parents=True, exist_ok=True)
        (folder / "digits" / photo.label / photo.name).write_bytes(photo.content)
    (folder / "everlens.yaml").write_text("data: {source: digits}\n")
    first = everlens(folder, "run")
    truth: dict[str, str] = {}
    listed = []
    with listening(
        folder, "serve", "--port", 0, "--capture", "captured", "--capture-max-files", 2000
    ) as server:
        weeks = [_served_week(server.client, 0, _photos(digits, _IMAGES_A_WEEK, 0))]
        weeks[0].test_images = first["test_images"]
        for number in range(1, week_count + 1):
            week = _served_week(server.client, number, _photos(digits, _IMAGES_A_WEEK, _degrees(number)))
            weeks.append(week)
            truth.update((photo.name, photo.label) for past in weeks[-2:] for photo in past.photos)
            with listening(folder, "label", "captured", "--count", 100, "--port", 0) as page:
                listed += label_all(page.client, lambda image: truth[image["path"].rpartition("/")[2]])
                page.answer()
            status = everlens(folder, "status")
            week.has_risen = any(
                status["traffic"][flag]["has_risen"] for flag in ("needs_review", "unfamiliar")
            )
            week.stated = status["production"]
            of_version = [past.accuracy for past in weeks if past.version == week.stated["version"]]
            week.true = sum(of_version) / len(of_version)
            result = everlens(folder, "run")
            week.outcome = result["outcome"]
            week.test_images = result["test_images"]
            print(f"Week {number}: {week.accuracy:.1%}, {result['outcome']}. {result['reason']}", flush=True)
            _wait_for(server.client, result["version"])
        server.end()
    return _report(folder, weeks, listed)
