"""Ingest's tasks on a real Dask cluster, with the photos and the root on MinIO."""

import concurrent.futures

import pytest

from components import tasks
from components.errors import EverlensError, InvalidError
from components.ingest import ingestion
from components.io import storage
from components.plan.planning import make_plan
from components.settings import Settings
from tests.support.processes import wait_for
from tests.support.project import encoded, photo, run_here


def records_of(settings, runner):
    dataset = ingestion.write_records(ingestion.ingest(make_plan(settings, "run"), runner), runner)
    return {
        name: [storage.read_bytes(shard.location) for shard in split.shards]
        for name, split in dataset.splits.items()
    }


@pytest.mark.slow
def test_workers_write_the_same_records_though_one_is_killed(s3, dask_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("components.ingest.store.packs._PACK_IMAGES", 16)
    for seed in range(480):
        storage.write_bytes(f"{s3}/photos/{seed % 3}/{seed}.png", encoded(photo(seed)))
    data = {"source": f"{s3}/photos"}
    settings = Settings(data=data, root=f"{s3}/root", beam_args=dask_cluster.beam_args)
    dask_cluster.add_worker()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        on_dask = pool.submit(records_of, settings, tasks.runner_for(tasks.beam_arguments(settings)))
        wait_for(lambda: on_dask.done() or storage.list_names(f"{s3}/root/store/packs"))
        dask_cluster.workers[0].kill()
        assert 0 < len(storage.list_names(f"{s3}/root/store/packs")) < 30
        dask_cluster.add_worker()
    assert on_dask.result() == records_of(Settings(data=data, root=str(tmp_path)), run_here)
    assert storage.list_names(f"{s3}/root/store/tasks") == []


def test_a_cluster_without_workers_is_an_error_and_no_endless_wait(dask_cluster, monkeypatch):
    monkeypatch.setattr(tasks, "WORKER_WAIT_SECONDS", 2)
    with pytest.raises(EverlensError, match=f"No Dask worker at {dask_cluster.address}"):
        tasks.require_workers(Settings(data={"source": "photos"}, beam_args=dask_cluster.beam_args))


def test_dask_without_a_scheduler_is_invalid():
    with pytest.raises(InvalidError, match="--dask_client_address"):
        tasks.require_workers(Settings(data={"source": "photos"}, beam_args=["--runner=DaskRunner"]))
