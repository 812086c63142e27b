import datetime
import os
import pathlib
import shutil

import pytest

from components import result, storage
from components.plan.planning import new_run_id, record_plan
from components.push.clean import clean
from components.push.serving import stored_versions
from pipeline.engines.local_lock import run_lock
from tests.gate.made_up import LOSING, results


def put(location):
    storage.write_bytes(storage.join(location, "file"), b"12345")
    return location


def test_it_keeps_the_newest_runs_and_their_artifacts_and_all_of_state(project, cli):
    root = project.root
    runs = [project.run().run for _ in range(4)]
    for run in runs:
        put(root.tfx(run))
    storage.write_bytes(root.tfx("metadata.sqlite"), b"")
    state, everything = storage.list_files(root.state()), storage.list_files(root.location)

    _, planned = cli("clean", "--keep", "2", "--dry-run")
    assert storage.list_files(root.location) == everything
    _, done = cli("clean", "--keep", "2")
    assert (done["removed"], done["freed_bytes"] > 0) == (planned["removed"], True)
    assert storage.list_names(root.runs()) == runs[2:]
    assert storage.list_names(root.tfx()) == [*runs[2:], "metadata.sqlite"]
    assert (stored_versions(root), storage.list_files(root.state())) == ([3, 4], state)
    assert project.run().version == 5


def test_it_spares_the_served_model_the_anchor_and_the_rollback_target(project, cli):
    for scored in [results({"cat": (480, 7, 5, 8), "dog": (480, 5, 5, 10)})] * 5:
        project.run(scored)
    cli("clean", "--keep", "1")
    assert stored_versions(project.root) == [1, 4, 5]
    assert cli("rollback", "--reason", "bad")[1]["restored"] == 4


def test_idle_runs_do_not_push_out_the_refused_candidate(project, cli):
    project.run()
    refused = project.run(LOSING)
    for _ in range(3):
        result.finish(project.root, project.begin().result("unchanged", "same"))
    cli("clean", "--keep", "1")
    assert cli("promote", refused.run, "--reason", "fine")[0] == 0


def test_only_checkpoints_that_can_be_resumed_stay(project):
    root = project.root
    result.finish(root, project.begin(key="overtaken").result("failed", "killed"))
    project.end(project.begin(key="finished"))
    result.finish(root, project.begin(key="broken").result("failed", "killed"))
    for key in ("overtaken", "finished", "broken"):
        put(root.work(f"{key}-1"))
    clean(root, 5, dry_run=False)
    assert storage.list_names(root.work()) == ["broken-1"]


def test_runs_that_never_trained_do_not_push_out_a_checkpoint(project):
    root = project.root
    result.finish(root, project.begin(key="broken").result("failed", "killed"))
    checkpoint = put(root.work("broken-0"))
    for number in range(3):
        result.finish(root, result.RunResult(outcome="invalid", reason="no source", run=f"lost-{number}"))
        clean(root, 1, dry_run=False)
    assert os.path.exists(checkpoint) and len(storage.list_names(root.runs())) == 2


def test_a_cluster_run_between_two_tries_or_still_in_plan_is_not_harmed(project):
    root = project.root
    retrying = project.begin()
    retrying.result("failed", "pre-empted").save(root.runs(retrying.run, result.FILE_NAME))
    project.run(), project.run()
    planning, orphan = put(root.tfx(new_run_id())), put(root.tfx("20200101-000000-abcdef"))
    assert clean(root, 1, dry_run=False).runs_in_progress == [retrying.run]
    assert (os.path.exists(planning), os.path.exists(orphan)) == (True, False)


def test_a_cluster_run_in_progress_is_not_harmed_and_a_long_dead_one_does_not_block(project, monkeypatch):
    root = project.root
    running = project.begin()
    project.run(), project.run()
    its_own = [put(root.tfx(running.run)), put(root.work(f"{running.key}-0")), root.runs(running.run)]
    assert clean(root, 1, dry_run=False).runs_in_progress == [running.run]
    assert all(map(os.path.exists, its_own))

    later = result.now() + datetime.timedelta(days=9)
    monkeypatch.setattr(result, "now", lambda: later)
    clean(root, 1, dry_run=False)
    assert not any(map(os.path.exists, its_own))


def test_it_leaves_a_root_alone_while_a_local_run_holds_the_lock(project, cli):
    project.run(), project.run()
    with run_lock(project.root, "busy"):
        status, answer = cli("clean", "--keep", "1")
    assert (status, "Run busy" in answer["reason"]) == (1, True)
    assert len(storage.list_names(project.root.runs())) == 2


def test_a_killed_local_run_is_closed_and_keeps_its_checkpoint(project, cli):
    project.run()
    killed = project.begin()
    checkpoint = put(project.root.work(f"{killed.key}-1"))
    pathlib.Path(project.root.location, "run.lock").write_text(f'{{"run": "{killed.run}"}}')
    assert cli("clean")[1]["runs_in_progress"] == []
    assert (os.path.exists(checkpoint), cli("status")[1]["last_run"]["outcome"]) == (True, "failed")


def test_it_touches_nothing_outside_the_root(project, tmp_path):
    root = project.root
    old = project.run()
    project.run(), project.run()
    outside = tmp_path / "outside"
    put(str(outside / "photos"))
    os.symlink(outside, root.work())
    os.symlink(outside, root.runs(old.run, "link"))
    shutil.move(root.serving(1), outside / "model")
    os.symlink(outside / "model", root.serving(1))
    before = storage.list_files(str(outside))
    assert root.runs(old.run) in clean(root, 1, dry_run=False).removed
    assert storage.list_files(str(outside)) == before


def test_a_folder_that_is_no_root_is_left_alone(project, cli):
    mine = put(project.root.work("thesis"))
    put(project.root.state("of the art"))
    assert (cli("clean")[1]["removed"], os.path.exists(mine)) == ([], True)


def test_it_can_follow_each_run(project):
    runs = [project.run(operations={"clean_after_run": True, "keep": 2}).run for _ in range(4)]
    assert (storage.list_names(project.root.runs()), stored_versions(project.root)) == (runs[2:], [3, 4])


def test_idle_runs_clean_too_but_leave_records_that_the_next_may_want(project):
    operations = {"clean_after_run": True, "keep": 2}
    verdict = project.run(operations=operations)
    half_ingested, stale = put(project.root.store("packs")), put(project.root.store("tasks"))
    plans = []
    for _ in range(4):
        plans.append(project.begin(operations=operations).model_copy(update={"decision": "unchanged"}))
        record_plan(plans[-1])
    assert storage.list_names(project.root.runs()) == [verdict.run, plans[2].run, plans[3].run]
    assert (storage.list_names(half_ingested), storage.list_names(stale)) == (["file"], [])


@pytest.mark.parametrize("folder", ["work/photos", "store", "runs/2024", "serving/1"])
@pytest.mark.parametrize("key", ["data.source", "gate.must_pass"])
def test_images_may_not_lie_where_it_cleans(project, cli, key, folder):
    project.run()
    photos = put(storage.join(project.root.location, folder))
    status, answer = cli("clean", "--set", f"{key}={photos}")
    assert status == 2 and key in answer["reason"] and storage.exists(f"{photos}/file")
