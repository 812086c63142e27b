"""Hands each task its share of a table through storage, so that no pipeline's graph grows with the data."""

import dataclasses
from collections.abc import Callable

import pyarrow as pa

from components import storage
from components.ingest import store
from components.ingest.tasks import Runner
from components.root import Root


@dataclasses.dataclass(frozen=True)
class _Task:
    location: str
    work: Callable[[pa.Table], None]

    def __call__(self, number: int) -> None:
        with storage.open_binary(self.location) as file:
            batch = pa.ipc.open_file(file).get_batch(number)
        self.work(pa.Table.from_batches([batch]))


def run_batches(
    root: Root, runner: Runner, work: Callable[[pa.Table], None], batches: list[pa.Table]
) -> None:
    """Calls `work` on each batch. It must be picklable, and safe to repeat."""
    if not batches:
        return
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_table(batch.combine_chunks())
    location = root.store("tasks", f"{store.new_name()}.arrow")
    storage.write_bytes(location, sink.getvalue().to_pybytes())
    try:
        runner(_Task(location, work), len(batches))
    finally:
        storage.remove(location)
