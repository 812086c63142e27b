import ml_metadata
from ml_metadata.proto import metadata_store_pb2 as pb
from tfx.orchestration.metadata import sqlite_metadata_connection_config

from components.io import storage
from components.io.root import Root
from pipeline.engines.local.paths import workspace
from pipeline.engines.local.workspace import DATABASE_NAME, trim_workspace
from tests.support import own_files
from tests.support.made_up import LOSING, WINNING, Deployment


def record_run(store, name):
    execution = pb.Execution(type_id=store.put_execution_type(pb.ExecutionType(name="task")), name=name)
    artifact = pb.Artifact(type_id=store.put_artifact_type(pb.ArtifactType(name="model")), uri=name)
    artifact.custom_properties["run"].string_value = name
    event = pb.Event(type=pb.Event.OUTPUT, path={"steps": [{"key": "model"}]})
    contexts = [
        pb.Context(type_id=store.put_context_type(pb.ContextType(name=kind)), name=title)
        for kind, title in (("pipeline", "everlens"), ("pipeline_run", name))
    ]
    store.put_execution(execution, [(artifact, event)], contexts, reuse_context_if_already_exist=True)


def test_ml_metadata_forgets_old_runs_and_goes_on_working(tmp_path):
    root = Root(str(tmp_path))
    (tmp_path / "tfx").mkdir()
    store = ml_metadata.MetadataStore(sqlite_metadata_connection_config(root.tfx(DATABASE_NAME)))
    for name in "abcd":
        record_run(store, name)
    trim_workspace(root, keep=2)
    record_run(store, "e")
    assert [it.name for it in store.get_contexts()] == ["everlens", *"cde"]
    assert [it.name for it in store.get_executions()] == [it.uri for it in store.get_artifacts()] == [*"cde"]
    assert len(store.get_events_by_execution_ids(range(1, 6))) == 3


def test_a_bucket_roots_folder_on_this_machine_keeps_the_newest_runs_and_what_a_model_needs(
    tmp_path, monkeypatch, gcs
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    deployment = Deployment(Root(f"{gcs.url}/root"), tmp_path / "exports")
    local = workspace(deployment.root)
    runs = [deployment.run(scored).run for scored in (WINNING, WINNING, LOSING, LOSING, LOSING)]
    per_image = [own_files.per_image(local, run) for run in runs]
    artifacts = [own_files.artifact(local, run) for run in runs]
    for run in runs:
        storage.write_bytes(local.runs(run, "run.log"), b"lines")
    storage.write_bytes(local.runs(runs[2], "notes.txt"), b"The owner's.")
    trim_workspace(deployment.root, keep=2)
    assert list(map(storage.exists, per_image)) == [True, True, False, True, True]
    assert list(map(storage.exists, artifacts)) == [False, True, False, True, True]
    assert storage.list_names(local.runs()) == runs[1:]
    assert storage.list_names(local.runs(runs[2])) == ["notes.txt"]
