"""`everlens serve` and `everlens label` as processes, with a client for each."""

import contextlib
import json
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx

from benchmarks.command import ENVIRONMENT

_START_SECONDS = 600


class Listening:
    """A command that has printed its address."""

    def __init__(self, folder: pathlib.Path, *arguments: object, variables: Mapping[str, str] = {}) -> None:
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115 - `close` closes it
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pipeline", *map(str, arguments), "--json"],
            cwd=folder,
            env={**ENVIRONMENT, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        deadline = time.monotonic() + _START_SECONDS
        while not (found := re.search(r" at (http://127\.0\.0\.1:\S+/)\n", self.said())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"{arguments} did not start: {self.process.communicate()[0]}{self.said()}")
            time.sleep(0.05)
        self.address = found[1]
        self.client = httpx.Client(base_url=self.address, timeout=120, trust_env=False)

    def said(self) -> str:
        return pathlib.Path(self._log.name).read_text()

    def end(self) -> Any:
        """Stops it as Ctrl-C does, unless it has ended, and returns its JSON."""
        self.process.terminate()
        return self.answer()

    def answer(self) -> Any:
        return json.loads(self.process.communicate(timeout=60)[0])

    def close(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.communicate()
        self._log.close()


@contextlib.contextmanager
def listening(folder: pathlib.Path, *arguments: object, **options: Any) -> Iterator[Listening]:
    with contextlib.closing(Listening(folder, *arguments, **options)) as command:
        yield command


def label_all(page: httpx.Client, label_of: Callable[[dict[str, Any]], str]) -> list[dict[str, Any]]:
    """Answers for every image through the page's own routes, finishes, and returns the images."""
    images = page.get("list").raise_for_status().json()["images"]
    changes = [{"image": image["key"], "label": label_of(image), "was": None} for image in images]
    refused = page.post("answers", json={"changes": changes}).raise_for_status().json()["refused"]
    if refused:
        raise RuntimeError(f"The page refused answers: {refused}")
    page.post("finish").raise_for_status()
    return images
