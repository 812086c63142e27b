"""How numbered tasks are run: by Beam in a pipeline, and in this process for `everlens check`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from components.artifacts import store
from components.io import progress, storage
from components.io.root import Root

Task = Callable[[int], None]
# Calls a task with each number below a count, in any order and in any process.
Runner = Callable[[Task, int], None]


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
    location = root.store("tasks", f"{store.new_name()}.arrow")
    storage.write_bytes(location, sink.getvalue().to_pybytes())
    try:
        runner(_BatchTask(location, work), len(batches))
    finally:
        storage.remove(location)


def _run_one(number: int, task: Task, count: int) -> None:
    task(number)
    if count > 1:
        progress.advance(number + 1, count)


def beam_runner(make_pipeline: Callable[[], Any]) -> Runner:
    import apache_beam as beam  # `everlens check` does without it.

    def run(task: Task, count: int) -> None:
        with make_pipeline() as pipeline:
            # Create reshuffles its elements, which spreads them over the workers.
            _ = pipeline | beam.Create(range(count)) | "RunTask" >> beam.Map(_run_one, task, count)

    return run
