"""Numbered tasks, and the flags that say where they run.

The training job imports this module, and its image may have no Beam. What needs Beam is in `beam_tasks`.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from components.artifacts import store
from components.errors import EverlensError, InvalidError
from components.io import storage
from components.io.root import Root
from components.settings import Settings

# Beam's default runner would download a binary.
IN_PROCESS = "--runner=FnApiRunner"
# Beam knows these only by their whole names.
_ON_LOOPBACK = "--runner=components.io.local_beam.LoopbackRunner"
_DASK = "--runner=components.io.dask_beam.ClosingDaskRunner"
WORKER_WAIT_SECONDS = 120

NumberedTask = Callable[[int], None]
# Calls a task with each number below a count, in any order and in any process.
Runner = Callable[[NumberedTask, int], None]


def _names_an_image(settings: Settings) -> bool:
    return bool(settings.cloud.image) or any("_container_image" in flag for flag in settings.beam_args)


def _would_open_ports(settings: Settings) -> bool:
    """Returns whether Beam would work on this machine alone, through servers that others could reach."""
    runner = settings.beam_runner.rpartition(".")[2].removesuffix("runner")
    has_workers = any(re.search(r"\bmulti_(processing|threading)\b", flag) for flag in settings.beam_args)
    # DirectRunner stands for any local runner, and would download and start Prism.
    return runner in ("direct", "switchingdirect") or (runner in ("", "fnapi") and has_workers)


def beam_arguments(settings: Settings) -> list[str]:
    """Returns the flags for Beam's pipelines. The user's come after ours, so they win."""
    # Without an image name, each component builds a source distribution of TFX first.
    flags = [IN_PROCESS, f"--sdk_container_image={settings.cloud.image or 'unused'}", *settings.beam_args]
    if "dataflow" in settings.beam_runner and not _names_an_image(settings):
        raise InvalidError(
            "cloud.image: not set, and Dataflow's workers run it. Build the Dockerfile, push it, and name it."
        )
    if _would_open_ports(settings):
        return [*flags, _ON_LOOPBACK]
    if not settings.uses_dask:
        return flags
    if not any(flag.startswith(("--dask_partition_size", "--dask_npartitions")) for flag in flags):
        # Beam would give 128 tasks to one worker.
        flags.append("--dask_partition_size=1")
    return [*flags, _DASK]


@contextlib.contextmanager
def _dask_client(flags: list[str]) -> Iterator[Any]:
    """Yields a client of the scheduler that Beam's flags name, once it has a worker."""
    if importlib.util.find_spec("distributed") is None:
        raise InvalidError("beam_args: DaskRunner needs Everlens's `dask` extra. Install it.")
    import distributed

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--dask_client_address", dest="address")
    parser.add_argument("--dask_scheduler_file", dest="scheduler_file")
    options, _ = parser.parse_known_args(flags)
    scheduler = options.address or options.scheduler_file
    if not scheduler:
        raise InvalidError("beam_args: name the Dask scheduler, as in --dask_client_address=tcp://HOST:8786.")
    with contextlib.ExitStack() as stack:
        try:
            client = distributed.Client(
                options.address, timeout=WORKER_WAIT_SECONDS, scheduler_file=options.scheduler_file
            )
            stack.enter_context(client)
            client.wait_for_workers(1, WORKER_WAIT_SECONDS)
        except (OSError, distributed.TimeoutError) as error:
            raise EverlensError(
                f"No Dask worker at {scheduler} within {WORKER_WAIT_SECONDS} seconds ({error}). "
                "Start the scheduler and its workers, or correct --dask_client_address."
            ) from None
        yield client


def require_workers(settings: Settings) -> None:
    """Raises an error if Dask is to be used and has no worker. Beam would wait for one for ever."""
    if settings.uses_dask:
        with _dask_client(settings.beam_args):
            pass


def dask_runner(flags: list[str]) -> Runner:
    """Returns a runner that hands tasks straight to the Dask cluster that Beam's flags name."""

    def run(task: NumberedTask, count: int) -> None:
        with _dask_client(flags) as client:
            client.gather(client.map(task, range(count), pure=False))

    return run


@contextlib.contextmanager
def shared_folder(root: Root) -> Iterator[str]:
    """Yields a folder that workers on other machines can reach. If the run is killed, cleaning finds it."""
    folder = root.store(store.TASKS, store.new_name())
    try:
        yield folder
    finally:
        storage.remove(folder)


@dataclasses.dataclass(frozen=True)
class _BatchTask:
    location: str
    work: Callable[[pa.Table], None]

    def __call__(self, number: int) -> None:
        with storage.open_binary(self.location) as file:
            batch = pa.ipc.open_file(file).get_batch(number)
        self.work(pa.Table.from_batches([batch]))


def run_batches(
    root: Root, runner: Runner, work: Callable[[pa.Table], None], batches: list[pa.Table]
) -> None:
    """Calls `work`, which must be picklable and safe to repeat, on each batch.

    Batches go through storage, so that no pipeline's graph grows with the data.
    """
    if not batches:
        return
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_table(batch.combine_chunks())
    with shared_folder(root) as folder:
        location = storage.join(folder, "batches.arrow")
        storage.write_bytes(location, sink.getvalue().to_pybytes())
        runner(_BatchTask(location, work), len(batches))
