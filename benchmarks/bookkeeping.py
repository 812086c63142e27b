"""Ingest's bookkeeping at scale: a first run, and one after 1% more files.

    python -m benchmarks.bookkeeping [--entries 3000000] [--classes 2000]

The entries are made up, so no file is listed, decoded or written to a shard. All that follows is the real
code: accounting, the search for copies, the splits, the catalog, the data check and the ledger's file.
"""

import argparse
import resource
import tempfile
import time

import numpy as np
import pyarrow as pa

from components.artifacts import ledger
from components.artifacts.plan import RunPlan
from components.config.data import DataSettings
from components.images.appearance import SKETCH_SIZE
from components.ingest import accounting
from components.ingest.store.index import FACTS
from components.io import tables
from components.io.root import Root
from components.settings import Settings
from components.sources import listing
from components.sources.entry import WHOLE_FILE
from components.validate import verdict

DATA = DataSettings(source="/photos")
_COPY_EVERY = 1000
_CHUNK = 100_000


def _sketches(count: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth pictures whose detail fades with its frequency, as a photo's does. Some are near-copies."""
    waves = np.cos(np.pi * np.arange(5)[:, None] * (np.arange(SKETCH_SIZE) + 0.5) / SKETCH_SIZE)
    strengths = 35 / (1 + np.add.outer(np.arange(5), np.arange(5)))
    patterns = np.einsum("uv,ux,vy->uvxy", strengths, waves, waves).reshape(25, -1).astype(np.float32)
    sketches = np.empty((count, SKETCH_SIZE**2), np.uint8)
    for start in range(0, count, _CHUNK):
        part = sketches[start : start + _CHUNK]
        part[:] = np.clip(120 + rng.standard_normal((len(part), 25), np.float32) @ patterns, 0, 254)
    copies = sketches[1::_COPY_EVERY]
    copies[:] = sketches[::_COPY_EVERY][: len(copies)] + (rng.random(copies.shape) < 0.2)
    return sketches


def _bytes_column(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(values[0].nbytes), len(values), [None, pa.py_buffer(values)])


def made_up(count: int, classes: int) -> tuple[pa.Table, pa.Table]:
    """A listing, and what decoding would have found."""
    rng = np.random.default_rng(0)
    digests, blank = rng.integers(1, 2**63, count), pa.repeat("", count)
    names = pa.array([f"class {number}" for number in range(classes)]).take(rng.integers(0, classes, count))
    zeros = np.zeros(count, np.int64)
    paths = pa.array([b"%d.jpg" % number for number in range(count)])
    columns = [paths, zeros + WHOLE_FILE, zeros, zeros, digests, digests, names, blank, blank, blank, blank]
    files = listing.labelled(pa.table(columns, schema=listing.SCHEMA), DATA)
    sketches = _sketches(count, rng)
    means = np.repeat(sketches.mean(axis=1, dtype=np.float32)[:, None], 3, axis=1)
    length = np.full(count, 500, np.int32)
    looks = [_bytes_column(np.hstack([means, means**2 + 2500])), _bytes_column(sketches)]
    facts = pa.table([digests, digests, length, length, np.arange(count) % 7, *looks, blank], schema=FACTS)
    return files.drop_columns("group").append_column("group", pa.array(zeros)), facts


def keep_books(root: Root, files: pa.Table, facts: pa.Table) -> str:
    began = time.perf_counter()
    accepted = ledger.load(root)
    account = accounting.account(files, facts, accepted, DATA)
    plan = RunPlan.model_construct(settings=Settings(data=DATA), served_version=None)
    catalog = accounting.build_catalog(account, DATA.source)
    findings = verdict.judge(plan, accepted, account.proposed, catalog, lambda ids: ())
    assert not verdict.reason_to_stop(findings), findings
    ledger.commit(root, account.proposed)
    seconds = time.perf_counter() - began

    pictures = account.proposed.pictures
    if accepted:
        assert pictures["split"][: len(accepted.pictures)].equals(accepted.pictures["split"])
    linked = len(pictures) - len(np.unique(tables.column(pictures, "family")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"{len(files):,} entries in {len(account.proposed.entry.class_ids):,} classes: {seconds:.0f} s, "
        f"{linked:,} copies found of {len(files) // _COPY_EVERY:,} planted, peak memory so far {peak:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--entries", type=int, default=3_000_000)
    parser.add_argument("--classes", type=int, default=2000)
    options = parser.parse_args()
    files, facts = made_up(options.entries + options.entries // 100, options.classes)
    with tempfile.TemporaryDirectory(prefix="everlens-bench-") as folder:
        print(keep_books(Root(folder), files[: options.entries], facts[: options.entries]), flush=True)
        print(keep_books(Root(folder), files, facts))


if __name__ == "__main__":
    main()
