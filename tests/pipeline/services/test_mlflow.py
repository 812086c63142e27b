"""Runs, versions and the alias on a real MLflow server."""

import contextlib
import pathlib
import urllib.request
import uuid

import psutil
import pytest

import everlens
from benchmarks import servers
from components.errors import EverlensError
from components.io.root import Root
from components.registry import publishing
from components.runs import tracking
from pipeline.engines.cluster.task import ClusterTask, try_task
from tests import support
from tests.support.leaks import files_holding
from tests.support.made_up import LOSING, Deployment

pytestmark = pytest.mark.exhaustive
PROGRAM = support.REPOSITORY / ".venv-mlflow/bin/mlflow"
PASSWORD = uuid.uuid4().hex


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address and its folder."""
    if not PROGRAM.exists():
        pytest.skip("`make test-services` installs MLflow")
    folder = tmp_path_factory.mktemp("mlflow")
    port = servers.free_port()
    address = f"http://127.0.0.1:{port}"
    stores = ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", folder / "artifacts"]
    with servers.started(
        [PROGRAM, "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *stores],
        folder / "server.log",
        lambda: urllib.request.urlopen(f"{address}/health").read(),
        seconds=600,
        PYTHONPATH="",
        MLFLOW_MODEL_CATALOG_URI="",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ) as process:
        yield address, folder
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    assert files_holding(folder, PASSWORD) == []


@pytest.fixture
def client(server, monkeypatch):
    from mlflow import MlflowClient

    address, _ = server
    monkeypatch.setenv(tracking.URI_VARIABLE, address.replace("//", f"//me:{PASSWORD}@"))
    # So that a busy machine leaves nothing to the background.
    monkeypatch.setitem(tracking.update.__kwdefaults__, "answer_seconds", 60)
    return MlflowClient(address)


def runs_of(client, name):
    found = client.search_runs([client.get_experiment_by_name(name).experiment_id], order_by=["start_time"])
    return {run.info.run_name: run for run in found}


def versions_of(client, name):
    """Returns the root's numbers of the registered versions, and of the one that has the alias."""
    versions = sorted(client.search_model_versions(f"name = '{name}'"), key=lambda it: int(it.version))
    champion = client.get_model_version_by_alias(name, "champion")
    return [int(version.tags["everlens.version"]) for version in versions], int(
        champion.tags["everlens.version"]
    )


def update(root, name=""):
    warnings = []
    tracking.update(root, name, warn=warnings.append)
    return warnings


def test_real_runs_are_logged_and_the_champion_answers(client, bands, two_versions, tmp_path):
    import mlflow.tensorflow
    import tensorflow as tf

    _, first, second = two_versions
    project = everlens.Project(tmp_path / "everlens.yaml", data={"source": tmp_path / "gone"})
    with pytest.raises(everlens.RunError) as failure:
        project.run()
    assert failure.value.result.warnings == []
    runs = runs_of(client, "bands")
    assert list(runs) == [first.run, second.run, failure.value.result.run]
    assert [run.info.status for run in runs.values()] == ["FINISHED", "FINISHED", "FAILED"]
    logged = runs[first.run].data
    assert (logged.params["train.epochs"], logged.tags["everlens.outcome"]) == ("4", "promoted")
    assert (logged.metrics["accuracy"], logged.metrics["test_images"]) == (first.accuracy, first.test_images)
    assert logged.metrics["seconds/Trainer"] == first.stages["Trainer"]
    report = client.download_artifacts(runs[first.run].info.run_id, "report.html", str(tmp_path))
    assert pathlib.Path(report).read_bytes() == pathlib.Path(first.report).read_bytes()

    assert versions_of(client, "bands") == ([1, 2], 2)
    classify = mlflow.tensorflow.load_model("models:/bands@champion")
    images = [(tmp_path / f"new/{name}/9-0000.png").read_bytes() for name in support.CLASSES]
    assert classify(tf.constant(images))["labels"].numpy().astype(str).tolist() == list(support.CLASSES)


def test_the_alias_follows_rollbacks_and_promotions_also_after_an_outage(
    client, deployment, operate, monkeypatch, tmp_path
):
    def champions_weights():
        from mlflow.artifacts import download_artifacts

        folder = download_artifacts("models:/pets@champion", dst_path=str(tmp_path / uuid.uuid4().hex))
        return pathlib.Path(folder, "saved_model/variables/variables.data").read_text()

    first, second = (deployment.run(name="pets") for _ in range(2))
    refused = deployment.run(LOSING, name="pets")
    # The command is told the root alone, and not the project's name.
    operate("rollback", "--reason", "bad at night")
    assert (versions_of(client, "pets"), champions_weights()) == (([1, 2, 3], 3), first.run)
    assert runs_of(client, "pets")[refused.run].data.tags["everlens.outcome"] == "rejected"

    with monkeypatch.context() as outage:
        outage.setenv(tracking.URI_VARIABLE, f"http://127.0.0.1:{servers.free_port()}")
        operate("rollback", "--to", "2", "--reason", "not so bad")
    assert versions_of(client, "pets") == ([1, 2, 3], 3)
    operate("promote", refused.run, "--reason", "it is faster")
    assert (versions_of(client, "pets"), champions_weights()) == (([1, 2, 3, 4, 5], 5), refused.run)
    outcomes = {name: run.data.tags["everlens.outcome"] for name, run in runs_of(client, "pets").items()}
    assert outcomes == dict.fromkeys([first.run, second.run, refused.run], "promoted")

    publishing.withdraw(deployment.root, "No whole version is left.")
    assert update(deployment.root) == []
    assert client.get_registered_model("pets").aliases == {}
    assert len(client.search_model_versions("name = 'pets'")) == 5


def test_a_rollback_to_a_run_that_was_deleted_there_leaves_none_running(client, deployment, operate):
    first, _ = (deployment.run(name="tidied") for _ in range(2))
    assert update(deployment.root) == []
    client.delete_run(runs_of(client, "tidied")[first.run].info.run_id)
    operate("rollback", "--reason", "bad at night")
    assert versions_of(client, "tidied") == ([1, 2, 3], 3)
    assert runs_of(client, "tidied")[first.run].info.status == "FINISHED"


def test_a_second_root_of_one_name_cannot_take_the_alias_until_it_is_handed_over(
    client, deployment, tmp_path
):
    trial = Deployment(Root(str(tmp_path / "trial")), tmp_path / "trial-exports")
    trial.count = 10
    deployment.run()
    assert update(deployment.root, "shared") == []
    tried = trial.run()
    [warning] = update(trial.root, "shared")
    assert "is not this root's" in warning and tried.run in runs_of(client, "shared")
    assert versions_of(client, "shared") == ([1], 1)
    client.set_registered_model_tag("shared", "everlens.root", trial.root.location)
    assert update(trial.root, "shared") == []
    assert client.get_model_version_by_alias("shared", "champion").tags["everlens.run"] == tried.run


def test_a_task_on_vertex_finds_the_tracker_in_its_secret(client, server, deployment, vertex, monkeypatch):
    def fail(attempt):
        raise EverlensError("The disk is full.")

    secret = "projects/my-project/secrets/mlflow/versions/latest"
    vertex.secrets[secret] = f"{tracking.URI_VARIABLE}={server[0]}\nMLFLOW_EXPERIMENT_NAME=the team's\n"
    for name in (tracking.URI_VARIABLE, "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.setenv(name, "")
    monkeypatch.setattr("pipeline.engines.cluster.task._TRACKER_SECONDS", 60)
    fields = {"engine": "vertex", "project": "cloud", "mlflow_secret": secret, "secrets_endpoint": vertex.url}
    plan = deployment.begin()
    try_task(ClusterTask(node="Pusher", **fields), deployment.root, plan.run, lambda _: deployment.end(plan))
    assert versions_of(client, "cloud") == ([1], 1)
    with pytest.raises(EverlensError):
        try_task(ClusterTask(node="Trainer", **fields), deployment.root, deployment.begin().run, fail)
    assert [run.info.status for run in runs_of(client, "the team's").values()] == ["FINISHED", "FAILED"]
