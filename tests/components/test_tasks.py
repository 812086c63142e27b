"""Ingest's tasks on a real Dask cluster, with the photos and the root on MinIO."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest

from components import beam_tasks, tasks
from components.errors import EverlensError, InvalidError
from components.images import alignment
from components.ingest import ingestion
from components.ingest.splits import on_workers
from components.ingest.store import packs
from components.io import storage
from components.io.root import Root
from components.plan.planning import make_plan
from components.settings import Settings
from tests.support import environment
from tests.support.processes import wait_for
from tests.support.project import encoded, photo, run_here
from tests.support.shots import add_shots


def records_of(settings, runner):
    dataset = ingestion.write_records(ingestion.ingest(make_plan(settings, "run"), runner), runner)
    return {
        name: [storage.read_bytes(shard.location) for shard in split.shards]
        for name, split in dataset.splits.items()
    }


@pytest.mark.slow
def test_workers_write_the_same_records_though_one_is_killed(s3, dask_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("components.ingest.store.packs._PACK_IMAGES", 8)
    for seed in range(240):
        storage.write_bytes(f"{s3}/photos/{seed % 3}/{seed}.png", encoded(photo(seed)))
    data = {"source": f"{s3}/photos"}
    settings = Settings(data=data, root=f"{s3}/root", beam_args=dask_cluster.beam_args)
    dask_cluster.add_worker()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        on_dask = pool.submit(records_of, settings, beam_tasks.runner_for(tasks.beam_arguments(settings)))
        wait_for(lambda: on_dask.done() or storage.list_names(f"{s3}/root/store/packs"))
        dask_cluster.workers[0].kill()
        assert 0 < len(storage.list_names(f"{s3}/root/store/packs")) < 30
        dask_cluster.add_worker()
    assert on_dask.result() == records_of(Settings(data=data, root=str(tmp_path)), run_here)
    assert storage.list_names(f"{s3}/root/store/tasks") == []


@pytest.mark.slow
def test_workers_find_the_same_related_images(s3, dask_cluster, project):
    add_shots(project, range(200), range(3))
    dask_cluster.add_worker()
    settings = Settings(data=project.data, root=f"{s3}/root", beam_args=dask_cluster.beam_args)
    on_dask = tasks.dask_runner(tasks.beam_arguments(settings))
    sent = []

    def runner(task, count):
        sent.append(count)
        on_dask(task, count)

    there = ingestion.ingest(make_plan(settings, "run"), runner).account
    here = project.run().ingested.account
    _, alignments = sent
    assert alignments > 1
    assert len(set(here.grouping.groups)) < 300
    assert there.grouping.groups.tolist() == here.grouping.groups.tolist()
    assert storage.list_names(f"{s3}/root/store/tasks") == []


@pytest.mark.parametrize(("pair_count", "task_counts"), [(0, []), (4095, []), (4096, [2]), (9000, [3])])
def test_alignments_come_back_in_order_though_tasks_run_twice_and_backwards(
    tmp_path, monkeypatch, pair_count, task_counts
):
    monkeypatch.setattr(on_workers, "_MOST_TASKS", 4)
    random = np.random.default_rng(0)
    sent = []
    images = random.integers(256, size=(500, 32, 32), dtype=np.uint8)
    pairs = random.integers(100, 400, (pair_count, 2)), random.integers(8, size=(pair_count, 2))

    def runner(task, count):
        sent.append(count)
        for number in [*reversed(range(count)), 0]:
            task(number)

    similarities = on_workers.similarities(Root(str(tmp_path)), runner, images, *pairs)
    np.testing.assert_array_equal(similarities, alignment.similarities(images, *pairs))
    assert sent == task_counts


@pytest.mark.parametrize(
    ("count", "file_bytes", "in_process", "on_cluster"),
    [
        (100, 4 << 20, 256, 16),
        (6400, 4 << 20, 256, 100),
        (100_000, 4 << 20, 256, 256),
        (5000, 500, 2048, 2048),
    ],
)
def test_a_cluster_gets_large_photos_in_short_tasks(count, file_bytes, in_process, on_cluster):
    lengths = [packs._task_length(np.full(count, file_bytes), 256, is_remote) for is_remote in (False, True)]
    assert lengths == [in_process, on_cluster]


def test_a_cluster_without_workers_is_an_error_and_no_endless_wait(dask_cluster, monkeypatch):
    monkeypatch.setattr(tasks, "WORKER_WAIT_SECONDS", 2)
    with pytest.raises(EverlensError, match=f"No Dask worker at {dask_cluster.address}"):
        tasks.require_workers(Settings(data={"source": "photos"}, beam_args=dask_cluster.beam_args))


def test_dask_without_a_scheduler_is_invalid():
    with pytest.raises(InvalidError, match="--dask_client_address"):
        tasks.require_workers(Settings(data={"source": "photos"}, beam_args=["--runner=DaskRunner"]))


OUTLIVES_ITS_SCHEDULER = """
import pathlib, sys
from benchmarks import servers
from components import beam_tasks, tasks
from components.settings import Settings
from distributed.client import _global_clients

with servers.DaskCluster(pathlib.Path(sys.argv[1]), {}) as cluster:
    cluster.add_worker()
    settings = Settings(data={"source": "photos"}, beam_args=cluster.beam_args)
    beam_tasks.runner_for(tasks.beam_arguments(settings))(abs, 1)
    print(len(_global_clients))
"""


@pytest.mark.slow
def test_beam_leaves_no_client_of_dask_open_to_print_a_traceback_at_exit(tmp_path):
    command = [sys.executable, "-c", OUTLIVES_ITS_SCHEDULER, tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, "0\n", False), done.stderr
