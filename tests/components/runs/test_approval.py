"""`operations.approve`, on a root whose runs start at the Pusher."""

import shlex

import pytest

from components.errors import InvalidError
from components.plan.planning import _unchanged_reason
from components.registry import serving
from components.runs import candidates, webhook
from components.runs.clean import clean
from tests.support.loopback import Webhook
from tests.support.made_up import LOSING, results

APPROVE = {"operations": {"approve": True}}
# A little worse than the served model, and within the margin.
TIED = results({"cat": (4000, 12, 10, 200), "dog": (4000, 12, 10, 200)})


def test_a_passing_candidate_is_held_until_the_command_that_status_and_the_webhook_give(
    deployment, operate, monkeypatch
):
    first = deployment.run()
    with Webhook().running() as hook:
        monkeypatch.setenv(webhook.URL_VARIABLE, f"{hook.url}/hook")
        held = deployment.run(**APPROVE)
        monkeypatch.delenv(webhook.URL_VARIABLE)
    assert (held.outcome, held.version, deployment.served_weights()) == ("held", 1, first.run)
    [posted] = (request.body for request in hook.requests)
    assert held.approval_command in posted["text"] and held.report in posted["text"]

    _, status = operate("status")
    assert (status["candidate"]["run"], status["refused_in_a_row"], status["held"]) == (held.run, 0, False)
    _, text = operate("status", as_json=False)
    assert held.report in text and text.count(held.approval_command) == 1

    _, promoted = operate(*shlex.split(held.approval_command)[1:])
    assert (promoted["version"], promoted["awaits_approval"]) == (2, False)
    assert deployment.served_weights() == held.run and operate("status")[1]["candidate"] is None


def test_a_first_model_waits_too_and_a_worse_one_is_refused_as_before(deployment, operate):
    held = deployment.run(**APPROVE)
    assert (held.outcome, held.version) == ("held", None)
    assert operate("status")[1]["candidate"]["run"] == held.run
    operate("promote", held.run, "--reason", "fine")
    refused = deployment.run(LOSING, **APPROVE)
    assert (refused.outcome, refused.awaits_approval) == ("rejected", False)


def test_a_newer_candidate_replaces_it_and_a_refused_one_does_not(deployment, operate):
    deployment.run()
    older = deployment.run(**APPROVE)
    newer = deployment.run(**APPROVE)
    for _ in range(3):
        deployment.run(LOSING, **APPROVE)
    status, answer = operate("promote", older.run, "--reason", "from an old message")
    assert status == 2 and newer.run in answer["reason"]
    clean(deployment.root, keep=1, dry_run=False)
    assert candidates.waiting(deployment.root).run == newer.run
    operate("promote", newer.run, "--reason", "fine")
    assert deployment.served_weights() == newer.run


def test_approval_keeps_the_anchor_that_the_gate_chose(deployment, operate):
    deployment.run()
    held = deployment.run(TIED, **APPROVE)
    assert held.awaits_approval
    operate("promote", held.run, "--reason", "fine")
    _, served = serving.current(deployment.root)
    assert (served.version, served.anchor) == (2, 1)


def test_after_a_rollback_it_no_longer_waits(deployment, operate):
    deployment.run()
    deployment.run()
    held = deployment.run(**APPROVE)
    operate("rollback", "--reason", "night shots")
    assert candidates.waiting(deployment.root) is None
    status, answer = operate(*shlex.split(held.approval_command)[1:])
    assert status == 2 and "everlens release" in answer["reason"]
    operate("release")
    assert operate(*shlex.split(held.approval_command)[1:])[1]["reason"].startswith("Promoted by hand")
    operate("rollback", "--reason", "night shots")
    assert not deployment.run(**APPROVE).awaits_approval


def test_the_same_data_trains_again_only_once_approval_is_off(deployment):
    deployment.run()
    plan = deployment.begin(**APPROVE)
    held = deployment.end(plan)
    _, served = serving.current(deployment.root)
    assert held.approval_command in _unchanged_reason(plan.settings, plan.key, "", served)
    assert _unchanged_reason(deployment.begin().settings, plan.key, "", served) is None


def test_a_run_names_its_candidate_or_the_version_that_it_became(deployment):
    root = deployment.root
    first = deployment.run()
    refused = deployment.run(LOSING)
    assert candidates.chosen_model(root, None, first.run) == (1, root.serving(1))
    assert candidates.chosen_model(root, None, refused.run) == (None, root.runs(refused.run, "candidate"))
    for version, run, problem in ((1, refused.run, "Give one"), (None, "../serving", "No run")):
        with pytest.raises(InvalidError, match=problem):
            candidates.chosen_model(root, version, run)
