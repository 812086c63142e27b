"""Times contenders in turns, each as a process that has the machine to itself."""

import contextlib
import dataclasses
import functools
import json
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import psutil

from benchmarks.command import ENVIRONMENT
from components.artifacts.result import EXIT_STATUS

Value = TypeVar("Value")
Figures = dict[str, Any]
Command = Sequence[object]
_MEMORY_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Bench:
    data: pathlib.Path
    scratch: pathlib.Path
    peers_python: pathlib.Path
    precision: str
    # Of measurements that take seconds, of whole runs, and of the peers that take over ten minutes.
    turns: int
    runs: int
    slow_runs: int

    def program(self, name: str, *arguments: object) -> Command:
        python = self.peers_python if name.startswith("torch_") else sys.executable
        return [python, "-m", f"benchmarks.speed.contenders.{name}", *arguments]

    def everlens(self, source: pathlib.Path, root: pathlib.Path, *settings: str) -> Command:
        settings += (f"data.source={source}", f"root={root}", f"train.precision={self.precision}")
        return [
            sys.executable,
            "-m",
            "pipeline",
            "run",
            "--json",
            *(f"--set={setting}" for setting in settings),
        ]

    def new_folder(self) -> pathlib.Path:
        """Returns a path that does not exist yet."""
        return pathlib.Path(tempfile.mkdtemp(dir=self.scratch)) / "new"

    @contextlib.contextmanager
    def _started(self, command: Command) -> Iterator[psutil.Popen]:
        pipe = subprocess.PIPE
        words = list(map(str, command))
        with (
            open(self.scratch / "contenders.log", "a") as log,
            psutil.Popen(
                words, cwd=self.scratch, env=ENVIRONMENT, stdin=pipe, stdout=pipe, stderr=log, text=True
            ) as process,
        ):
            try:
                yield process
            finally:
                _each_of_family(process, psutil.Process.kill)

    def whole(self, command: Command, *, weigh: bool = False) -> Figures:
        """Returns the command's wall time, and any JSON that it prints. `weigh` adds its peak memory."""
        began = time.perf_counter()
        peak = 0
        with self._started(command) as process:
            while True:
                try:
                    output, _ = process.communicate(timeout=_MEMORY_POLL_SECONDS if weigh else None)
                    break
                except subprocess.TimeoutExpired:
                    # Proportional sizes, so that pages which forks share count once.
                    peak = max(
                        peak, sum(_each_of_family(process, lambda member: member.memory_full_info().pss))
                    )
        seconds = time.perf_counter() - began
        # A refused candidate has been timed all the same, and its row shows its accuracy.
        if process.returncode not in (0, EXIT_STATUS["rejected"]):
            raise RuntimeError(f"{command} failed. See {self.scratch / 'contenders.log'}.\n{output}")
        printed = json.loads(output[output.index("{") :]) if "{" in output else {}
        return {"seconds": seconds, "megabytes": peak / 1e6, **printed}

    def rates(self, commands: Mapping[str, Command], seconds: float) -> dict[str, list[Figures]]:
        """Returns the rates of contenders that take turns. All but the one at work are suspended."""

        def turn(process: psutil.Popen) -> Figures:
            def rate(seconds: float) -> float:
                print(seconds, file=process.stdin, flush=True)
                line = process.stdout.readline()
                if not line:
                    sys.exit(f"See {self.scratch / 'contenders.log'}.")
                return float(line)

            def processor_seconds() -> float:
                return sum(_each_of_family(process, lambda member: sum(member.cpu_times()[:2])))

            _each_of_family(process, psutil.Process.resume)
            began = time.perf_counter()
            used = processor_seconds()
            figures = {"rate": rate(seconds)}
            cores = (processor_seconds() - used) / (time.perf_counter() - began)
            _each_of_family(process, psutil.Process.suspend)
            return figures | {"cpu_ms": 1000 * cores / figures["rate"]}

        with contextlib.ExitStack() as stack:
            processes = {
                name: stack.enter_context(self._started(command)) for name, command in commands.items()
            }
            # Tracing, caches and tf.data's tuning settle in two turns that do not count.
            for _ in range(2):
                for process in processes.values():
                    turn(process)
            turns = {name: functools.partial(turn, process) for name, process in processes.items()}
            return alternate(turns, self.turns)


def _each_of_family(process: psutil.Process, action: Callable[[psutil.Process], Value]) -> list[Value]:
    results = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                results.append(action(member))
    return results


def alternate(
    contenders: Mapping[str, Callable[[], Figures]], rounds: int, fewer_rounds: Mapping[str, int] = {}
) -> dict[str, list[Figures]]:
    """Returns each contender's figures. A round takes them in the opposite order to the one before."""
    timings: dict[str, list[Figures]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in reversed(timings) if number % 2 else timings:
            if number >= fewer_rounds.get(name, rounds):
                continue
            timings[name].append(contenders[name]())
            print(f"  {name}: {json.dumps(timings[name][-1])}", file=sys.stderr)
    return timings
