import datetime
import os
import pathlib

import pytest

from components import result
from components.push.serving import served_model
from tests.gate.made_up import LOSING


def test_status_of_an_empty_root(cli):
    status, answer = cli("status")
    assert (status, answer["version"], answer["classes"], answer["last_run"]) == (0, None, [], None)
    assert cli("status", "--max-age", "21d")[0] == 1
    assert cli("models") == (0, [])
    assert cli("rollback", "--reason", "bad")[0] == cli("report")[0] == 2


def test_status_counts_refusals_in_a_row_across_other_outcomes(project, cli):
    project.run(LOSING), project.run(), project.run(LOSING)
    result.finish(project.root, project.begin().result("unchanged", "same"))
    last = project.run(LOSING)
    _, answer = cli("status")
    assert (answer["version"], answer["classes"], answer["held"]) == (1, ["cat", "dog"], False)
    assert (answer["refused_in_a_row"], answer["last_run"]["run"]) == (2, last.run)
    assert "2 candidates in a row" in cli("status", as_json=False)[1]


def test_max_age_sets_the_exit_status(project, cli, monkeypatch):
    project.run()
    later = result.now() + datetime.timedelta(days=22)
    monkeypatch.setattr(result, "now", lambda: later)
    assert cli("status")[1]["age_days"] == pytest.approx(22, abs=0.1)
    assert [cli("status", "--max-age", age)[0] for age in ("21d", "4w", "12h", "soon")] == [1, 0, 1, 2]


def test_a_rollback_holds_until_release(project, cli):
    first, _ = project.run(), project.run()
    status, answer = cli("rollback", "--reason", "night shots fail")
    assert (status, answer["version"], answer["restored"]) == (0, 3, 1)
    assert (project.served_weights(), served_model(project.root).anchor) == (first.run, 3)
    held = project.run()
    assert (held.outcome, held.version, cli("status")[1]["held"]) == ("held", 3, True)
    assert "passed the gate" in held.reason
    assert "would have been rejected" in project.run(LOSING).reason

    cli("release", "--reason", "labels mended")
    assert cli("release", as_json=False) == (0, "Publishing was not held.\n")
    assert project.run().version == 4
    entries = [(entry["version"], entry["action"], entry["reason"]) for entry in cli("models")[1]]
    assert entries[2:4] == [(3, "rollback", "night shots fail"), (3, "release", "labels mended")]
    assert "rollback to 1" in cli("models", as_json=False)[1]


def test_a_second_rollback_goes_further_back_and_never_to_the_bad_model(project, cli):
    runs = [project.run() for _ in range(3)]
    for earlier in (runs[1], runs[0]):
        cli("rollback", "--reason", "bad")
        assert project.served_weights() == earlier.run
    status, answer = cli("rollback", "--reason", "bad")
    assert (status, "Choose one of 1, 2, 3, 4" in answer["reason"]) == (2, True)
    assert cli("rollback", "--to", "3", "--reason", "it was fine")[1]["version"] == 6


@pytest.mark.parametrize("arguments", [["--to", "2"], ["--to", "9"], ["--to", "-1"], ["--reason", " "]])
def test_a_senseless_rollback_changes_nothing(project, cli, arguments):
    project.run(), project.run()
    assert cli("rollback", "--reason", "bad", *arguments)[0] == 2
    assert served_model(project.root).version == 2


def test_promote_overrides_a_refusal_and_lifts_the_hold(project, cli):
    project.run(), project.run()
    cli("rollback", "--reason", "bad")
    refused = project.run(LOSING)
    status, answer = cli("promote", refused.run, "--reason", "smaller and good enough")
    served = served_model(project.root)
    assert (status, answer["version"], served.held, served.anchor) == (0, 4, False, 4)
    assert project.served_weights() == refused.run
    assert cli("models")[1][-1]["reason"] == "smaller and good enough"
    assert cli("status")[1]["refused_in_a_row"] == 0
    assert "Promoted as version 4" in pathlib.Path(cli("report")[1]["report"]).read_text()
    assert "rollback --to 4" in cli("promote", refused.run, "--reason", "again")[1]["reason"]


def test_promote_explains_a_run_that_has_no_candidate(project, cli):
    failed, refused = project.begin(), project.run(LOSING)
    result.finish(project.root, failed.result("failed", "no disk"))
    os.remove(project.root.runs(refused.run, "candidate", "saved_model.pb"))
    for run, words in (("../x", "No run"), (failed.run, "ended as failed"), (refused.run, "is gone")):
        status, answer = cli("promote", run, "--reason", "why not")
        assert (status, words in answer["reason"]) == (2, True)


def test_report_finds_the_last_verdict_and_writes_a_lost_page_again(project, cli):
    first, second = project.run(), project.run(LOSING)
    unchanged = project.begin()
    result.finish(project.root, unchanged.result("unchanged", "same"))
    os.remove(second.report)
    assert cli("report", as_json=False) == (0, f"{second.report}\n")
    assert "Rejected" in pathlib.Path(second.report).read_text()
    assert cli("report", first.run)[1]["report"] == first.report
    assert cli("report", unchanged.run)[0] == 2
