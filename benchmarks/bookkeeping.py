"""Ingest's bookkeeping at scale: a first run, and one after 1% more files.

    python -m benchmarks.bookkeeping [--entries 1000000] [--classes 2000]

The entries are made up, so no file is listed, decoded or written to a shard. All that follows is the real
code: accounting, both searches, the splits, the catalog, the data check and the ledger's files.
"""

import argparse
import contextlib
import functools
import resource
import tempfile
import threading
import time
from collections.abc import Iterator

import numpy as np
import psutil
import pyarrow as pa

from components.artifacts import ledger, miniatures, store
from components.artifacts.plan import RunPlan
from components.artifacts.task import SINGLE
from components.config.data import DataSettings
from components.images import thumbnails
from components.images.appearance import SKETCH_SIZE
from components.images.spectrum import SPECTRUM_BYTES
from components.images.thumbnails import THUMBNAIL_SIZE
from components.ingest import accounting
from components.ingest.catalog_table import build_catalog
from components.ingest.splits import grouping
from components.ingest.store.grouping_cache import neighbour_cache
from components.ingest.store.index import FACTS, Index
from components.io import storage, tables
from components.io.root import Root
from components.settings import Settings
from components.sources import labels, listing
from components.sources.entry import WHOLE_FILE
from components.validate import verdict

DATA = DataSettings(source="/photos")
_COPY_EVERY = 1000
_CHUNK = 10_000
_POLL_SECONDS = 0.02


def _thumbnails(count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns pictures whose detail fades with its frequency, as a photo's does.

    In each thousand, the second is a near-duplicate of the first, and the fourth a relative of the third.
    """
    frequencies = np.arange(THUMBNAIL_SIZE // 2)
    waves = np.cos(np.pi * frequencies * (thumbnails.centres(THUMBNAIL_SIZE)[:, None] + 1) / 2)
    strengths = 35 / (1 + np.add.outer(frequencies, frequencies)) ** 1.25
    waves = waves.astype(np.float32)
    strengths = strengths.astype(np.float32)
    amounts = rng.standard_normal((count, *strengths.shape), np.float32) * strengths
    images = np.clip(120 + thumbnails.filtered(amounts, waves), 0, 254).astype(np.uint8)
    copies = images[1::_COPY_EVERY]
    relatives = images[3::_COPY_EVERY]
    copies[:] = images[::_COPY_EVERY][: len(copies)] + (rng.random(copies.shape) < 0.2)
    darker = images[2::_COPY_EVERY][: len(relatives)] * 0.7
    relatives[:] = np.rot90(np.pad(darker, ((0, 0), (1, 0), (0, 0)), "edge")[:, :-1], axes=(1, 2))
    return images


def _sketches(images: np.ndarray) -> np.ndarray:
    halve = thumbnails.blur(THUMBNAIL_SIZE, SKETCH_SIZE, 0.8)
    return thumbnails.filtered(images, halve).astype(np.uint8)


def _decoded(root: Root, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
    """Stores the miniatures as a decoding task does, and returns its facts."""
    count = len(ids)
    images = _thumbnails(count, rng)
    sketches = _sketches(images).reshape(count, -1)
    columns = [sketches, images.reshape(count, -1), np.zeros((count, SPECTRUM_BYTES), np.uint8)]
    file = f"{store.MINIATURES}/{store.new_name()}.parquet"
    size = tables.write(
        pa.table([ids, *map(tables.from_matrix, columns)], schema=miniatures.SCHEMA), root.store(file)
    )
    means = np.repeat(sketches.mean(axis=1, dtype=np.float32)[:, None], 3, axis=1)
    facts = {
        "digest": ids,
        "id": ids,
        **dict.fromkeys(("width", "height"), np.full(count, 500, np.int32)),
        "origin": np.arange(count) % 7,
        "moments": tables.from_matrix(np.hstack([means, means**2 + 2500])),
        **dict.fromkeys(("kind", "low", "high", "scales"), np.zeros(count, np.int64)),
        "former_ids": pa.repeat(b"", count),
        "error": pa.repeat("", count),
        "miniature_file": pa.repeat(file, count),
        "miniature_bytes": np.full(count, size),
    }
    return pa.table(facts, schema=FACTS)


def made_up(root: Root, count: int, classes: int) -> tuple[pa.Table, pa.Table]:
    """Returns a listing, and what decoding would have found."""
    rng = np.random.default_rng(0)
    digests = rng.integers(1, 2**63, count)
    blank = pa.repeat("", count)
    names = pa.array([f"class {number}" for number in range(classes)]).take(rng.integers(0, classes, count))
    zeros = np.zeros(count, np.int64)
    paths = pa.array([b"%d.jpg" % number for number in range(count)])
    columns = [paths, zeros + WHOLE_FILE, zeros, zeros, digests, digests, names]
    columns += [blank] * (len(listing.SCHEMA) - len(columns))
    files = labels.labelled(pa.table(columns, schema=listing.SCHEMA), DATA)
    tasks = [_decoded(root, digests[start : start + _CHUNK], rng) for start in range(0, count, _CHUNK)]
    return files.drop_columns("group").append_column("group", pa.array(zeros)), pa.concat_tables(tasks)


@contextlib.contextmanager
def _own_memory() -> Iterator[list[int]]:
    """Yields samples of the process's bytes, less the pages of files, which the system can take back."""
    samples: list[int] = []
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            memory = psutil.Process().memory_info()
            samples.append(memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    yield samples
    has_ended.set()


def _state_files(root: Root) -> set[str]:
    return {root.state(name) for name in storage.list_files(root.state())}


def keep_books(root: Root, files: pa.Table, facts: pa.Table) -> str:
    before = _state_files(root)
    began = time.process_time()
    accepted = ledger.load(root)
    find_groups = functools.partial(grouping.find_groups, cache=neighbour_cache(root))
    account = accounting.account(
        files, facts, Index(root, facts, facts).miniatures, accepted, DATA, find_groups, task=SINGLE
    )
    plan = RunPlan.model_construct(settings=Settings(data=DATA), served_version=None)
    catalog = build_catalog(account, DATA.source)
    findings = verdict.judge(plan, accepted, account.proposed, catalog, lambda ids: ())
    assert not verdict.reason_to_stop(findings), findings
    ledger.commit(root, account.proposed)
    seconds = time.process_time() - began

    pictures = account.proposed.pictures
    if accepted:
        assert pictures["split"][: len(accepted.pictures)].equals(accepted.pictures["split"])
    copies = len(pictures) - len(pictures["family"].unique())
    relatives = len(pictures) - len(pictures["related"].unique())
    written = sum(map(storage.total_size, _state_files(root) - before))
    return (
        f"{len(files):,} entries in {len(account.proposed.entry.class_ids):,} classes: {seconds:.0f} CPU s, "
        f"{copies:,} near-duplicates and {relatives:,} relatives of {len(files) // _COPY_EVERY:,} each, "
        f"{written / 1e6:,.0f} MB written to state/"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="everlens-bench-") as folder:
        root = Root(folder)
        files, facts = made_up(root, options.entries + options.entries // 100, options.classes)
        for count in (options.entries, len(files)):
            with _own_memory() as samples:
                figures = keep_books(root, files[:count], facts[:count])
            with_files = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{figures}, peak memory {max(samples) / 1e9:.1f} GB ({with_files:.1f} with mapped files)",
                flush=True,
            )
            # They lie in `state/` now, and ten million take 13 GB.
            for name in tables.counts(facts["miniature_file"][: count // _CHUNK * _CHUNK]):
                storage.remove(root.store(name))


if __name__ == "__main__":
    main()
