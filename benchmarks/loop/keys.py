"""How soon the page shows a key's effect, with the longest list and many classes."""

import pathlib
import random
import shutil
import statistics
import subprocess
import sys

from playwright.sync_api import Page, sync_playwright

from benchmarks.loop.processes import listening
from components.artifacts.task import SINGLE
from components.sources import page_labels
from pipeline.labelling.page.sitting import ListedImage, PageRequest, Sitting
from pipeline.labelling.picking import MOST_PICKS
from pipeline.labelling.results import PAGE_PICKS, RANDOM_SHARE

_CLASSES = 300
_ROUNDS = 40
_LIMIT_MILLISECONDS = 100
# From the key's own time stamp, which includes any wait, until the frame after it has been drawn.
_STOPWATCH = """
window.times = [];
addEventListener("keydown", event => requestAnimationFrame(() => setTimeout(() => {
  times.push(performance.now() - event.timeStamp);
})), true);
"""


def leave_killed_sitting(root: pathlib.Path, pool: pathlib.Path, **fields: object) -> Sitting:
    """Stores a list that `everlens label POOL` goes on with, as it does after a kill."""
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    request = PageRequest(pool=str(pool), review=False, count=PAGE_PICKS, random_share=RANDOM_SHARE)
    sitting = Sitting(**{"request": request, "task": SINGLE, "process": ended.pid, **fields})
    sitting.save(sitting.location(page_labels.folder_in(str(root))))
    return sitting


def _timed(page: Page, key: str) -> float:
    page.evaluate("times.length = 0")
    page.keyboard.press(key)
    page.wait_for_function("() => times.length")
    return float(page.evaluate("times[0]"))


def _play(page: Page) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {}

    def press(name: str, *keys: str) -> None:
        times.setdefault(name, []).extend(_timed(page, key) for key in keys)

    for _ in range(_ROUNDS):
        page.wait_for_selector("#confirm:enabled")
        press("An arrow", "ArrowRight", "ArrowLeft")
        press("A class's key", "1", "2")
        press("Undo", "u")
        press("A letter in the search", "/", "1", "7")
        press("A class from the search", "Enter")
        press("To one image and back", " ", " ")
        page.wait_for_selector("#confirm:enabled")
        press("Confirming a screen", "Enter")
    return times


def measure(photos: list[pathlib.Path], folder: pathlib.Path) -> bool:
    """Prints the times, and returns whether 95% of each key's are within the limit."""
    classes = [f"class {number}" for number in range(_CLASSES)]
    guesses = sorted(random.Random(0).choices(classes, k=MOST_PICKS))
    (folder / "pool").mkdir()
    images = []
    for number, guess in enumerate(guesses):
        link = folder / "pool" / f"{number}.jpg"
        link.symlink_to(photos[number % len(photos)])
        images.append(ListedImage(path=str(link), kind="pick", guess=guess))
    leave_killed_sitting(folder / "everlens-out", folder / "pool", classes=classes, images=images)
    with listening(folder, "label", "pool", "--port", 0) as command, sync_playwright() as playwright:
        # The table is nearly full, which is when saving takes longest.
        done = [{"image": image.key, "label": image.guess, "was": None} for image in images[1200:]]
        command.client.post("answers", json={"changes": done}).raise_for_status()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(_STOPWATCH)
        page.goto(command.address)
        times = _play(page)
        page.wait_for_selector("#saved.good")
        print(f"{command.end()['labelled'] - len(done):,} answers were saved meanwhile.")
    print("| Key | Presses | Median | 95th percentile | Slowest |\n|---|---|---|---|---|")
    tails = {name: statistics.quantiles(values, n=20)[-1] for name, values in times.items()}
    for name, values in times.items():
        figures = (statistics.median(values), tails[name], max(values))
        print(f"| {name} | {len(values)} | {' | '.join(f'{figure:.0f} ms' for figure in figures)} |")
    return max(tails.values()) <= _LIMIT_MILLISECONDS
