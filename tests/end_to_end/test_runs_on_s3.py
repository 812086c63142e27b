"""Whole runs with the photos and the root on a real MinIO or SeaweedFS."""

import concurrent.futures
import logging
import os
import sys
import threading

import distributed
import pytest

from components.artifacts import ledger_entry
from components.artifacts.result import RESULT_FILE, RunResult
from components.io import storage
from components.io.root import Root
from components.registry.serving import history, served_model, stored_versions
from components.registry.versions import damage
from pipeline.engines.cluster.compiler import compile_spec
from tests import support
from tests.support import forked
from tests.support.cloud import settings_of
from tests.support.harness import Harness, TaskFailed
from tests.support.leaks import files_holding
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(3600)


def upload_photos(folder, bucket, **options):
    storage.copy_folder(str(support.write_class_folders(folder, **options)), f"{bucket}/photos")


@pytest.mark.slow
def test_a_local_run_ingests_embeds_and_scores_on_dask(s3, dask_cluster, tmp_path):
    upload_photos(tmp_path / "photos", s3, per_class=40, size=48, colour=True)
    dask_cluster.add_worker()
    settings = {"root": f"{s3}/root", "data.source": f"{s3}/photos", "train.effort": "fast"}
    settings["beam_args"] = f"[{', '.join(map(repr, dask_cluster.beam_args))}]"
    # Pretrained weights stay where they are.
    weights = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": weights}

    def everlens(*arguments):
        return support.everlens(*arguments, cwd=tmp_path, settings=settings, variables=variables)

    first = everlens("run")
    assert (first["outcome"], first["accuracy"]) == ("promoted", 1), first.stdout
    with distributed.Client(dask_cluster.address) as client:
        [imported] = client.run(lambda: list(sys.modules)).values()
    stages = ("ingest.store.packs", "train.search.on_workers", "evaluate.scoring")
    assert {f"components.{name}" for name in stages} <= set(imported)
    assert storage.list_files(f"{s3}/root/store/embeddings")
    assert everlens("run")["outcome"] == "unchanged"
    answer = everlens("predict", f"{s3}/photos/top/0-0000.png")
    assert [row["label"] for row in answer.json] == ["top"], answer.stdout

    # The store's password came from the environment, and went nowhere else.
    password = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert password not in first.stdout + first.stderr
    assert files_holding(f"{s3}/root", password) == files_holding(tmp_path, password) == []
    assert files_holding(f"{s3}/root", dask_cluster.address)
    assert files_holding(f"{s3}/root/serving", dask_cluster.address) == []


class Cluster(Harness):
    """Only the secret leads the tasks to the store."""

    def __init__(self, folder, store):
        secret = {name: value for name, value in store.items() if "METADATA" not in name}
        variables = support.environment(AWS_ENDPOINT_URL="http://127.0.0.1:9")
        del variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
        super().__init__("kubeflow", folder, variables, {"store": secret})
        self.before_publishing = lambda: None
        self.kill_when = None

    def launch(self, name, command, variables):
        if name == "Pusher":
            self.before_publishing()
        super().launch(name, command, variables)

    def watch(self, name, process):
        if name == "Pusher" and self.kill_when:
            wait_for(lambda: process.poll() is not None or self.kill_when(), pause=0)
            process.kill()
            self.kill_when = None


@pytest.mark.exhaustive
@pytest.mark.parametrize("s3_store", ["minio", "seaweedfs"], indirect=True)
def test_the_kubeflow_spec_retrains_races_rolls_back_and_survives_a_kill(s3, s3_store, gcs, call, tmp_path):
    root = Root(f"{s3}/root")
    settings = settings_of(
        root=root.location,
        data={"source": f"{s3}/photos"},
        model={"weights": "none"},
        train={"epochs": 6, "batch_size": 16, "patience": 0},
        gate={"margin": 0.3},
        cloud={"retries": 1, "s3_secret": "store"},
    )
    spec = compile_spec(settings, "kubeflow")

    def run(name, **habits):
        cluster = Cluster(tmp_path / "pods" / name, s3_store)
        vars(cluster).update(habits)
        try:
            cluster.run(spec.pipeline, spec.platform, {"run_id": name})
        except TaskFailed as failure:
            logging.getLogger(__name__).warning(failure)
        location = root.runs(name, RESULT_FILE)
        return RunResult.load(location) if storage.exists(location) else None

    def grow(seed, per_class=20):
        upload_photos(tmp_path / f"photos-{seed}", s3, per_class=per_class, seed=seed)

    def whole_model():
        served = served_model(root)
        assert not damage(served.model_dir, read_content=True)
        return served

    for version, per_class in ((1, 80), (2, 20)):
        grow(version, per_class)
        assert run(f"run-{version}").outcome == "promoted"
        assert whole_model().version == version

    grow(3)
    both_passed_the_gate = threading.Barrier(2, timeout=900)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = pool.submit(run, "one", before_publishing=both_passed_the_gate.wait)
        second = run("other", before_publishing=both_passed_the_gate.wait)
    loser, winner = sorted([first.result(), second], key=lambda it: it.outcome)
    assert (loser.outcome, winner.outcome) == ("failed", "promoted")
    assert "The served model changed meanwhile" in loser.reason
    assert whole_model().version == 3

    def operate(*words):
        return call(*words, "--reason", "a test", "--set", f"root={root.location}", "--json")

    assert operate("rollback")["restored"] == 2
    assert whole_model().version == 4
    assert operate("release").status == 0

    grow(4)
    entries, _ = history(root).head()
    served_at_each_try = []
    killed = run(
        "killed",
        kill_when=lambda: history(root).numbers()[-1] > entries,
        before_publishing=lambda: served_at_each_try.append(whole_model()),
    )
    # The kill came after the history named version 5, and before its files had reached their number.
    assert [(it.version, ".incoming" in it.model_dir) for it in served_at_each_try] == [(4, False), (5, True)]
    assert (killed.outcome, killed.version, run("next").outcome) == ("promoted", 5, "unchanged")
    assert whole_model().model_dir == root.serving(5) and stored_versions(root) == [1, 2, 3, 4, 5]

    logs = [file.read_text() for file in tmp_path.glob("pods/*/*.log")]
    assert len(logs) > 40 and s3_store["AWS_SECRET_ACCESS_KEY"] not in f"{logs}{spec}"


class Checked(Exception):
    """Ends a harness's run once its data is checked."""


class UpToTraining(Harness):
    def run_process(self, name, command, variables, pod, log):
        if name == "Transform":
            raise Checked
        # Neither ingests before both have planned, as when they start in the same second.
        if name == "ExampleGen":
            self.both_planned.wait()
        return forked.run(command, variables, pod, log)


@pytest.mark.slow
def test_runs_that_start_together_on_new_data_both_pass_the_data_check(s3, gcs, tmp_path):
    root = Root(f"{s3}/root")
    upload_photos(tmp_path / "photos", s3, per_class=12)
    sections = {"data": {"source": f"{s3}/photos"}, "model": {"weights": "none"}}
    settings = settings_of(root=root.location, cloud={"retries": 0, "s3_secret": "store"}, **sections)
    spec = compile_spec(settings, "kubeflow")
    both_planned = threading.Barrier(2, timeout=600)

    def run(name):
        cluster = UpToTraining(
            "kubeflow", tmp_path / name, support.environment(), {"store": dict(os.environ)}
        )
        cluster.both_planned = both_planned
        with pytest.raises(Checked):
            cluster.run(spec.pipeline, spec.platform, {"run_id": name})
        [examples] = cluster.outputs["ExampleGen"]["examples"].artifacts
        return examples.metadata["decoded"]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert sorted(pool.map(run, ["one", "other"])) == [0, 36]
    assert ledger_entry.journal(root).numbers() == [1, 2]
