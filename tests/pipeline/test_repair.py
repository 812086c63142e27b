"""Every damaged root has a way out, and a repair deletes nothing."""

import pathlib
import shutil

import pytest

from components.artifacts import acceptance, ledger, suggested
from components.artifacts.store import new_name
from components.errors import EverlensError
from components.io import storage
from components.io.root import Root
from components.plan.planning import make_plan
from components.runs.caches import unused_in_store
from pipeline.cli import environment
from pipeline.repair import faults
from pipeline.status import status_of


@pytest.fixture(autouse=True)
def no_devices(monkeypatch):
    """Asking for them starts TensorFlow in another process, which has a test of its own."""
    monkeypatch.setattr(environment, "_devices", lambda: ([], None))


def contents(root):
    return {file.read_bytes() for file in pathlib.Path(root.location).rglob("*") if file.is_file()}


def repaired(root, operate):
    before = contents(root)
    status, answer = operate("doctor")
    assert status == 1 and "doctor --repair" in answer["problems"][0] and contents(root) == before
    status, answer = operate("doctor", "--repair")
    assert (status, answer["problems"]) == (0, []) and before <= contents(root)
    assert operate("doctor")[0] == operate("status")[0] == operate("models")[0] == 0
    return " ".join(answer["repaired"])


def test_a_whole_root_needs_nothing(deployment, operate):
    deployment.run()
    status, answer = operate("doctor", "--repair")
    assert (status, answer["root"], answer["repaired"]) == (0, deployment.root.location, [])


def test_with_the_only_version_gone_the_next_run_publishes_a_new_number(deployment, operate):
    deployment.run()
    shutil.rmtree(deployment.root.serving(1))
    for command in (["status"], ["rollback", "--reason", "gone"]):
        assert "doctor --repair" in operate(*command)[1]["reason"]
    assert "next run trains" in repaired(deployment.root, operate)
    assert (operate("status")[1]["version"], deployment.run().version) == (None, 2)


@pytest.mark.parametrize(
    "name", ["variables/variables.data", "assets.extra/version.json", "assets.extra/model.json"]
)
def test_a_damaged_version_gives_way_to_the_one_before(deployment, operate, name):
    first = deployment.run()
    _ = deployment.run()
    file = pathlib.Path(deployment.root.serving(2), name)
    file.write_bytes(bytes(len(file.read_bytes())))
    assert "Version 1 is served again" in repaired(deployment.root, operate)
    assert deployment.served_weights() == first.run and operate("status")[1]["held"]


def test_a_repair_never_serves_a_version_that_was_rolled_back_from(deployment, operate):
    deployment.run(), deployment.run()
    operate("rollback", "--reason", "bad")
    for version in (1, 3):
        shutil.rmtree(deployment.root.serving(version))
    assert "next run trains" in repaired(deployment.root, operate)


def test_a_torn_result_stops_nothing(deployment, operate):
    first = deployment.run()
    second = deployment.run()
    pathlib.Path(deployment.root.state("runs", "00000002.json")).write_bytes(b"")
    pathlib.Path(deployment.root.runs(second.run, "result.json")).write_bytes(b"{")
    assert operate("status")[1]["last_run"]["run"] == first.run
    assert deployment.run().outcome == "promoted" and operate("clean")[0] == 0
    assert "00000002.json" in repaired(deployment.root, operate)


def test_a_torn_history_keeps_the_model_and_a_possible_hold(deployment, operate):
    first = deployment.run()
    _ = deployment.run()
    operate("rollback", "--reason", "bad")
    for number in (1, 3):
        pathlib.Path(deployment.root.state("serving", f"{number:08d}.json")).write_bytes(b'{"form')
    assert "doctor --repair" in operate("status")[1]["reason"]
    repaired(deployment.root, operate)
    assert deployment.served_weights() == first.run and deployment.run().outcome == "held"
    operate("release")
    assert deployment.run().version == 4


def damage(root, pattern, how):
    file = max(pathlib.Path(root.state()).glob(pattern))
    if how == "gone":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:50])


@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        ("ledger/*ledger.parquet", "torn"),
        ("ledger/*ledger.parquet", "gone"),
        ("ledger/*miniatures.parquet", "torn"),
        ("ledger/*miniatures.parquet", "gone"),
        ("data/*", "torn"),
    ],
)
def test_a_torn_ledger_is_noticed_and_restored_exactly(project, operate, pattern, how):
    for _ in range(2):
        project.fill("cat", "dog")
        project.run()
    before = ledger.load(project.root)
    assert not any("ledger-copy" in location for location in unused_in_store(project.root))
    damage(project.root, pattern, how)
    for look in (
        lambda: status_of(project.root, None, project.settings.data),
        lambda: make_plan(project.settings, "run", read_only=True),
    ):
        with pytest.raises(EverlensError, match="doctor --repair"):
            look()
    repaired(project.root, operate)
    assert ledger.load(project.root) == before and not project.run().stops


def test_a_restored_ledger_keeps_its_task(project, operate):
    project.fill("cat", "dog")
    project.run()
    project.data["task"] = "multi"
    project.run()
    damage(project.root, "data/*", "torn")
    repaired(project.root, operate)
    del project.data["task"]
    assert ledger.load(project.root).entry.task.has_tags and project.run().dataset.task.has_tags


def test_an_older_copy_of_the_ledger_is_never_restored(project, tmp_path):
    project.fill("cat", "dog")
    project.run()
    shutil.copytree(project.root.store("ledger-copy"), tmp_path / "older")
    project.fill("cat", "dog")
    project.run()
    shutil.rmtree(project.root.store("ledger-copy"))
    shutil.move(tmp_path / "older", project.root.store("ledger-copy"))
    damage(project.root, "ledger/*ledger.parquet", "torn")
    [fault] = faults(project.root)
    assert fault.mend is None and "move both `state` and `serving`" in fault.text


def test_torn_notes_move_aside_in_a_bucket_too(gcs):
    root = Root(f"{gcs.url}/root")
    acceptance.record(root, 3), acceptance.record(root, 4), suggested.record(root, [1])
    torn = [root.state("acceptances", "00000002.json"), root.state("suggested", f"{new_name()}.json")]
    for location in torn:
        storage.write_bytes(location, b"torn")
    assert acceptance.latest(root).generation == 3
    for fault in faults(root):
        fault.mend()
    assert (
        suggested.picture_ids(root).tolist() == [1]
        and len(storage.list_files(f"{root.location}/damaged")) == 2
    )


def test_a_repair_moves_none_of_the_owners_files(deployment, operate):
    root = deployment.root
    deployment.run()
    pathlib.Path(root.serving(1), "saved_model.pb").write_text("torn")
    owners = [f"{root.serving(1)}/approval.txt", f"{root.serving(7)}/variables/variables.index"]
    owners += [root.state("suggested", "notes.json"), root.state("runs", "20240101.json")]
    for file in owners:
        storage.write_bytes(file, b"mine")
    assert "next run trains" in repaired(root, operate)
    owners.append(f"{root.serving(7)}/saved_model.pb")
    storage.write_bytes(owners[-1], b"mine")
    assert "did not publish" in operate("doctor", "--repair")[1]["problems"][0]
    assert all(map(storage.exists, owners))
