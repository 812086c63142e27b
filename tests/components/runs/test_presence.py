"""Runs that share a root and no lock. `test_entrypoint.py` has the same through a cluster's tasks."""

import datetime
import types

import pytest

from components.artifacts.result import RESULT_FILE, RunResult
from components.io import storage
from components.io.documents import now
from components.io.root import Root
from components.runs import outcomes, presence
from components.settings import Settings
from pipeline.engines.local import run as local
from tests.support import write_class_folders
from tests.support.processes import wait_for


class Waited(Exception):
    pass


@pytest.fixture
def root(tmp_path, monkeypatch):
    def sleep(seconds):
        raise Waited

    monkeypatch.setattr(presence, "time", types.SimpleNamespace(sleep=sleep))
    return Root(str(tmp_path / "root"))


def leave_sign(root, run, stage, *, minutes_ago=0, **fields):
    then = now() - datetime.timedelta(minutes=minutes_ago)
    fields = {"is_on_cluster": True, "joined": then, **fields}
    presence.SignOfLife(stage=stage, time=then, **fields).save(presence.location(root, run))


def has_to_wait(root, run):
    try:
        presence.wait_for_turn(root, run)
    except Waited:
        return True
    return False


@pytest.mark.parametrize(
    ("stage", "is_working", "minutes_ago", "is_awaited"),
    [
        ("Plan", True, 0, True),
        ("ExampleGen", True, 1, True),
        ("ExampleGen", True, 3, False),
        ("ExampleGen", False, 9, True),
        ("ExampleGen", False, 11, False),
        ("DataCheck", True, 0, True),
        ("DataCheck", False, 0, False),
        ("Trainer", True, 0, False),
    ],
)
def test_only_a_live_run_whose_data_is_unchecked_is_awaited(root, stage, is_working, minutes_ago, is_awaited):
    leave_sign(root, "first", stage, is_working=is_working, minutes_ago=minutes_ago)
    assert has_to_wait(root, "second") == is_awaited


def test_of_runs_that_join_at_the_same_moment_exactly_one_goes_ahead(root):
    moment = now()
    for run in "bac":
        leave_sign(root, run, "ExampleGen", joined=moment)
    assert [has_to_wait(root, run) for run in "abc"] == [False, True, True]
    outcomes.finish(root, RunResult(outcome="failed", reason="", run="a"))
    assert [has_to_wait(root, run) for run in "bc"] == [False, True]


def test_a_sign_is_renewed_keeps_its_place_from_task_to_task_and_goes_with_the_result(root, monkeypatch):
    def sign():
        return presence.SignOfLife.load(presence.location(root, "run"))

    monkeypatch.setattr(presence, "RENEWAL_SECONDS", 0.01)
    with presence.announced(root, "run", lambda: "Plan", on_cluster=True):
        first = sign()
        wait_for(lambda: sign().time > first.time)
    assert not sign().is_working
    with presence.announced(root, "run", lambda: "ExampleGen", on_cluster=True):
        assert (sign().joined, sign().is_working) == (first.joined, True)
        outcomes.finish(root, RunResult(outcome="invalid", reason="", run="run"))
    assert storage.list_names(root.work()) == []


def test_a_run_that_is_cancelled_in_a_task_is_recorded_after_half_an_hour(root, monkeypatch):
    with (
        pytest.raises(KeyboardInterrupt),
        presence.announced(root, "run", lambda: "Trainer", on_cluster=True),
    ):
        raise KeyboardInterrupt
    monkeypatch.setattr(presence, "now", lambda: now() + datetime.timedelta(minutes=31))
    presence.close_stopped_runs(root)
    assert outcomes.has_ended(root, "run")


def test_only_a_clusters_run_that_is_long_silent_is_recorded_as_stopped(root):
    leave_sign(root, "killed", "Trainer", minutes_ago=31)
    leave_sign(root, "slow", "Trainer", minutes_ago=29)
    leave_sign(root, "waits-for-a-gpu", "Transform", minutes_ago=7 * 24 * 60, is_working=False)
    leave_sign(root, "cancelled-between-tasks", "Transform", minutes_ago=9 * 24 * 60, is_working=False)
    leave_sign(root, "laptop-asleep", "Trainer", minutes_ago=600, is_on_cluster=False)
    leave_sign(root, "refused", "Pusher", minutes_ago=31)
    RunResult(outcome="rejected", reason="", run="refused").save(root.runs("refused", RESULT_FILE))
    storage.write_bytes(presence.location(root, "mine"), b"{}")
    for _ in range(2):
        presence.close_stopped_runs(root)
    recorded = [(result.run, result.outcome) for result in outcomes.run_history(root).newest_first()]
    assert recorded == [("killed", "failed"), ("cancelled-between-tasks", "failed")]
    assert storage.list_names(root.work("presence")) == ["mine.json", "slow.json", "waits-for-a-gpu.json"]


def test_a_local_run_on_a_bucket_shows_itself_and_waits_its_turn(gcs, tmp_path, monkeypatch):
    root = Root(f"{gcs.url}/root")
    seen = []

    def sleep(seconds):
        seen.extend(storage.list_names(root.work("presence")))
        raise KeyboardInterrupt

    monkeypatch.setattr(presence, "time", types.SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(local, "supervised", None)
    leave_sign(root, "other", "ExampleGen")
    source = write_class_folders(tmp_path / "photos", per_class=4)
    result = local.run(Settings(root=root.location, data={"source": str(source)}))
    assert (result.reason, seen) == (local.INTERRUPTED, [f"{result.run}.json", "other.json"])
    assert storage.list_names(root.work("presence")) == ["other.json"]
