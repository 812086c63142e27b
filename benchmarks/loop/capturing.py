"""The server's rate with and without capture, and its requests while the disk fills."""

import concurrent.futures
import contextlib
import http.client
import itertools
import os
import pathlib
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator

import psutil

from benchmarks.loop.processes import Listening, listening
from benchmarks.speed.timing import Figures, alternate
from components.io import storage

_CLIENTS = 8
_SECONDS = 1.5
_SECONDS_A_STATE = 8
_LULL_SECONDS = 4
_KEPT_RATE = 0.95
_FREE_BYTES = 64 << 20


def _distinct(photos: list[bytes]) -> Iterator[bytes]:
    """Yields no file twice, since capture skips repeats. A decoder passes over what follows a JPEG."""
    return (photo + os.urandom(8) for photo in itertools.cycle(photos))


def _statuses(server: Listening, photos: list[bytes], seconds: float) -> list[int]:
    deadline = time.monotonic() + seconds

    def ask(client: int) -> list[int]:
        statuses = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.client.base_url.port)) as link:
            for photo in _distinct(photos[client::_CLIENTS]):
                if time.monotonic() > deadline:
                    break
                link.request("POST", "/predict", photo)
                response = link.getresponse()
                response.read()
                statuses.append(response.status)
        return statuses

    with concurrent.futures.ThreadPoolExecutor(_CLIENTS) as pool:
        return list(itertools.chain(*pool.map(ask, range(_CLIENTS))))


def _turn(server: Listening, photos: list[bytes]) -> Figures:
    """Returns its rate. It is suspended between turns, so that it cannot write in the other's time."""
    process = psutil.Process(server.process.pid)
    process.resume()
    began = time.perf_counter()
    used = sum(process.cpu_times()[:2])
    statuses = _statuses(server, photos, _SECONDS)
    rate = len(statuses) / (time.perf_counter() - began)
    process.suspend()
    used = sum(process.cpu_times()[:2]) - used
    if set(statuses) != {200}:
        raise RuntimeError(f"Requests failed with {set(statuses)}.")
    return {"rate": rate, "requests": len(statuses), "processor_seconds": used}


def _processor_rate(turns: list[Figures]) -> float:
    return sum(turn["requests"] for turn in turns) / sum(turn["processor_seconds"] for turn in turns)


def _counts(server: Listening) -> str:
    return ", ".join(
        re.findall(r"^everlens_(capture\w+_total\S* \S+)", server.client.get("metrics").text, re.M)
    )


def rate(root: pathlib.Path, photos: list[bytes], folder: pathlib.Path, turns: int) -> bool:
    """Prints the ratio with every image wanted and the folder full, and returns whether it is high enough."""
    serve = ("serve", "--port", 0, "--set", f"root={root}")
    capture = ("--capture", folder / "captured", "--capture-share", 1, "--capture-max-files", 100)
    with listening(folder, *serve) as plain, listening(folder, *serve, *capture) as capturing:
        contenders = {"plain": lambda: _turn(plain, photos), "capture": lambda: _turn(capturing, photos)}
        alternate(contenders, 1)
        timings = alternate(contenders, turns)
        psutil.Process(capturing.process.pid).resume()
        print(_counts(capturing))
    rates = {name: [turn["rate"] for turn in figures] for name, figures in timings.items()}
    ratios = [with_it / without for with_it, without in zip(rates["capture"], rates["plain"], strict=True)]
    overall = sum(rates["capture"]) / sum(rates["plain"])
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    usual = statistics.mean(rates["plain"])
    print(f"With capture: {overall:.1%} ± {error:.1%} of {usual:.0f} requests a second.")
    # Other work on the machine sways this far less.
    by_processor = _processor_rate(timings["capture"]) / _processor_rate(timings["plain"])
    print(f"By the server's own processor time: {by_processor:.1%}.")
    return overall >= _KEPT_RATE


def full_disk(root: pathlib.Path, photos: list[bytes], folder: pathlib.Path) -> bool:
    """Fills and frees a small disk under a server, and returns whether every request was answered."""
    disk = folder / "disk"
    disk.mkdir()
    size = _FREE_BYTES + sum(storage.total_size(str(root / name)) for name in ("serving", "state"))
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], check=True)
    shutil.copytree(root, disk / "root", ignore=shutil.ignore_patterns("store", "tfx", "runs"))
    options = ("--set", f"root={disk / 'root'}", "--capture", disk / "captured", "--capture-share", 1)
    statuses = []
    try:
        with listening(folder, "serve", "--port", 0, *options, variables={"TMPDIR": str(disk)}) as server:
            for state in ("with room", "filling", "full", "freed"):
                with concurrent.futures.ThreadPoolExecutor(1) as pool:
                    asked = pool.submit(_statuses, server, photos, _SECONDS_A_STATE)
                    with open(disk / "filler", "ab", buffering=0) as filler, contextlib.suppress(OSError):
                        while state in ("filling", "full"):
                            filler.write(bytes(1 << 18))
                            time.sleep(0.02)
                    if state == "freed":
                        (disk / "filler").unlink()
                    large = server.client.post("predict", files={"image": photos[0] + bytes(2 << 20)})
                    statuses += [*asked.result(), large.status_code]
                # Under load, capture may rest through a whole state, and never meet the full disk.
                time.sleep(_LULL_SECONDS)
                print(f"{state}: {shutil.disk_usage(disk).free:,} bytes free, {_counts(server)}")
            print(server.said())
    finally:
        subprocess.run(["umount", disk], check=True)
    failed = sum(status != 200 for status in statuses)
    print(f"{failed} of {len(statuses):,} requests failed.")
    return not failed
