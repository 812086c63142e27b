"""Times Everlens beside its peers, and prints a table. `make bench` sets up the peers and runs this."""

import argparse
import os
import pathlib
import re
import shutil
import tempfile

from benchmarks.speed import table
from benchmarks.speed.rows import (
    anomalies,
    dask,
    digits,
    embeddings,
    flowers,
    ingest,
    inputs,
    serving,
    steps,
    tags,
)
from benchmarks.speed.timing import Bench
from components.train.environment import cpu_precision

GROUPS = {
    "digits": digits.rows,
    "sizes": digits.size_rows,
    "input": inputs.rows,
    "step": steps.rows,
    "embedding": embeddings.rows,
    "flowers": flowers.rows,
    "tags": tags.rows,
    "anomalies": anomalies.rows,
    "ingest": ingest.rows,
    "dask": dask.rows,
    "serve": serving.rows,
    "service": inputs.service_rows,
}


def _hardware() -> str:
    name = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {name[1] if name else 'an unknown processor'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--data", type=pathlib.Path, default=os.environ.get("EVERLENS_TEST_DATA"))
    parser.add_argument(
        "--peers", type=pathlib.Path, default=".venv-peers", help="the environment with the peers"
    )
    parser.add_argument("--turns", type=int, default=5, help="repeats of what takes seconds")
    parser.add_argument("--runs", type=int, default=3, help="repeats of whole runs")
    parser.add_argument("--slow-runs", type=int, default=3, help="of the two peers that take longest")
    parser.add_argument("--no-bfloat16", action="store_true", help="as on a processor without it")
    options = parser.parse_args()
    if options.data is None:
        parser.error("set EVERLENS_TEST_DATA to the folder of real data that CONTRIBUTING.md describes")
    bench = Bench(
        data=options.data.resolve(),
        scratch=pathlib.Path(tempfile.mkdtemp(prefix="everlens-bench-")),
        peers_python=options.peers.resolve() / "bin/python",
        precision="float32" if options.no_bfloat16 else cpu_precision(),
        turns=options.turns,
        runs=options.runs,
        slow_runs=options.slow_runs,
    )
    print(f"{_hardware()}, {bench.precision}. Medians, with the range in brackets.\n\n{table.HEADER}")
    for name in options.only:
        for row in GROUPS[name](bench):
            print(row, flush=True)
    # After a failure it stays, with the log.
    shutil.rmtree(bench.scratch)


if __name__ == "__main__":
    main()
