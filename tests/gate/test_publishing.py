import concurrent.futures
import contextlib
import errno
import itertools
import os
import pathlib
import shutil
from unittest import mock

import pytest

from components import result, storage
from components.errors import EverlensError
from components.push import ending, publishing
from components.push.serving import served_model, stored_versions
from components.push.version_record import VersionRecord, damage
from components.root import Root
from pipeline.engines.broken_runs import close_dead_run
from pipeline.engines.task import Task
from pipeline.engines.task_try import TaskTry
from tests.gate.made_up import LOSING, Project, results


def test_a_blessed_model_becomes_the_next_version_and_says_where_it_came_from(project):
    assert served_model(project.root) is None
    project.run()
    done = project.run()
    assert (done.outcome, done.version, done.accuracy, done.test_images) == ("promoted", 2, 0.89, 1000)
    assert os.listdir(project.root.serving()) in (["1", "2"], ["2", "1"])
    record = VersionRecord.of(done.model_dir)
    assert (record.run, record.labels, record.data_fingerprint) == (done.run, ["cat", "dog"], "fingerprint")
    assert (record.code_version, record.metrics["accuracy"]) == ("1.0+abc", 0.89)
    assert record.configuration["gate"]["margin"] == 0.02


def test_a_refused_model_is_not_published(project):
    first, second = project.run(), project.run(LOSING)
    assert (second.outcome, second.version, project.served_weights()) == ("rejected", 1, first.run)


def test_the_anchor_stays_with_the_better_version(project):
    project.run()
    project.run(results({"cat": (480, 7, 5, 8), "dog": (480, 5, 5, 10)}))
    assert (served_model(project.root).version, served_model(project.root).anchor) == (2, 1)
    project.run()
    assert served_model(project.root).anchor == 3


def test_a_retried_pusher_recognises_its_own_entry_even_after_a_rollback(project):
    project.run()
    plan = project.begin()
    project.end(plan)
    publishing.rollback(project.root, None, "bad")
    assert project.end(plan).version == 2
    assert stored_versions(project.root) == [1, 2, 3]
    assert len(result.attempts(project.root).numbers()) == 2


@pytest.mark.parametrize("change", ["run", "rollback"])
def test_a_run_does_not_publish_on_an_outdated_comparison(project, change):
    project.run(), project.run()
    slow = project.begin()
    project.run() if change == "run" else publishing.rollback(project.root, None, "bad")
    with pytest.raises(publishing.OutdatedError, match="from version 2 to version 3"):
        project.end(slow)
    assert storage.list_names(project.root.serving()) == ["1", "2", "3"]


def test_of_pushers_that_race_exactly_one_publishes(project):
    project.run()
    plans = [project.begin() for _ in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        tries = [pool.submit(project.end, plan) for plan in plans]
    [winner] = [each.result() for each in tries if not isinstance(each.exception(), publishing.OutdatedError)]
    assert project.served_weights() == winner.run
    assert storage.list_names(project.root.serving()) == ["1", "2"]


@pytest.mark.parametrize(
    "lost", ["", "saved_model.pb", "variables/variables.data", "assets.extra/model.json"]
)
def test_a_missing_served_model_is_an_error_that_a_rollback_mends(project, lost):
    first, second = project.run(), project.run()
    storage.remove(storage.join(second.model_dir, lost))
    with pytest.raises(EverlensError, match="cannot be read"):
        served_model(project.root)
    assert publishing.rollback(project.root, None, "lost").version == 3
    assert project.served_weights() == first.run


def test_a_rollback_never_publishes_a_damaged_version(project):
    first, second = project.run(), project.run()
    pathlib.Path(first.model_dir, "saved_model.pb").write_text("grapH")
    with pytest.raises(EverlensError, match=r"saved_model\.pb has changed"):
        publishing.rollback(project.root, 1, "bad")
    assert (project.served_weights(), storage.list_names(project.root.serving())) == (second.run, ["1", "2"])


def test_without_its_history_the_highest_version_is_served_and_no_number_is_reused(project):
    project.run(), project.run()
    shutil.rmtree(project.root.state("serving"))
    assert served_model(project.root).version == 2
    assert project.run().version == 3


class Killed(BaseException):
    pass


def break_at(patch, step, fault):
    """From that change to the disk on, every change fails. A full disk still allows removals."""
    steps = itertools.count()
    changes = ["rename", "replace", "link", "mkdir", "fsync"] + ["unlink", "rmdir"] * (fault is Killed)
    for name in changes:

        def change(*arguments, real=getattr(os, name), **options):  # noqa: B008
            if next(steps) >= step:
                raise Killed if fault is Killed else OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **options)

        patch.setattr(os, name, change)
    return steps


@pytest.mark.parametrize("fault", [Killed, OSError])
@pytest.mark.parametrize("action", ["push", "rollback", "promote"])
def test_a_fault_at_any_write_leaves_a_whole_model_and_a_second_try_finishes(
    tmp_path, action, fault, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr("components.evaluate.report.render", lambda *arguments: "")
    for step in itertools.count():
        project = Project(Root(str(tmp_path / str(step))), tmp_path / "exports")
        root = project.root
        _, second, _, refused = project.run(), project.run(), project.run(), project.run(LOSING)
        plan = project.begin()
        export, found = project.export(plan), ending.Evaluation.load(root.runs(second.run, "evaluation.json"))
        act, expected = {
            "push": (lambda: ending.end_run(plan, found, export), plan.run),  # noqa: B023
            "rollback": (lambda: publishing.rollback(root, None, "bad"), second.run),  # noqa: B023
            "promote": (lambda: ending.promote(root, refused.run, "fine"), refused.run),  # noqa: B023
        }[action]
        with monkeypatch.context() as patch, contextlib.suppress(fault):
            steps = break_at(patch, step, fault)
            act()
        for version in stored_versions(root):
            assert damage(root.serving(version), read_content=True) is None
        if action == "push" or stored_versions(root)[-1] == 3:
            act()
        assert (served_model(root).version, project.served_weights()) == (4, expected)
        assert storage.list_names(root.serving()) == ["1", "2", "3", "4"]
        if next(steps) <= step:
            break
    assert step > 15


def test_the_next_run_completes_a_publication_that_was_killed(project, monkeypatch):
    project.run()
    plan = project.begin()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "rename", mock.Mock(side_effect=Killed))
        project.end(plan)
    assert stored_versions(project.root) == [1]
    assert project.served_weights() == plan.run
    assert project.run().version == 3


def test_a_run_that_was_killed_just_after_publishing_is_recorded_as_promoted(project, monkeypatch):
    project.run()
    published, unpublished = project.begin(), project.begin()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("components.push.ending._finish", mock.Mock(side_effect=KeyboardInterrupt))
        project.end(published)
    for plan, outcome in ((published, "promoted"), (unpublished, "failed")):
        close_dead_run(project.root, plan.run)
        _, recorded = result.attempts(project.root).head()
        assert (recorded.run, recorded.outcome, recorded.version) == (plan.run, outcome, 2)


def test_a_cluster_task_that_is_stopped_just_after_publishing_records_a_promotion(project, monkeypatch):
    plan = project.begin()
    monkeypatch.setattr("components.push.ending._finish", mock.Mock(side_effect=KeyboardInterrupt))
    task = Task(engine="vertex", node="Pusher", tries=3)
    with pytest.raises(KeyboardInterrupt), TaskTry(task, project.root, plan.run):
        project.end(plan)
    assert [(run.outcome, run.version) for run in result.attempts(project.root).newest_first()] == [
        ("promoted", 1)
    ]
