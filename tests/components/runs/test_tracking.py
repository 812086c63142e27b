"""A tracker that is missing, down or silent. `tests/pipeline/services/` has the tests on a real one."""

import socket

import psutil
import pytest

from benchmarks.servers import free_port
from components.artifacts.result import RunResult
from components.runs import tracking
from components.runs.tracking import fields
from components.settings import Settings
from tests.support.loopback import Server


def updaters():
    running = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in running if "components.runs.tracking.update" in child.cmdline()]


@pytest.fixture
def warnings_with(deployment, monkeypatch):
    deployment.run()

    def update(address, **options):
        monkeypatch.setenv(tracking.URI_VARIABLE, address.replace("//", "//me:hunter2@"))
        said = []
        tracking.update(deployment.root, warn=said.append, **options)
        assert "hunter2" not in str(said)
        return said

    yield update
    for process in updaters():
        process.kill()


class Refusing(Server):
    def routes(self):
        return []

    def error(self, status, message):
        return {"error_code": "PERMISSION_DENIED", "message": "hunter2 is the wrong password"}


def test_without_an_address_nothing_happens_and_without_the_extra_it_says_so(warnings_with, monkeypatch):
    assert warnings_with("") == []
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    [warning] = warnings_with("http://127.0.0.1:9")
    assert "`mlflow` extra" in warning


def test_a_tracker_that_is_down_costs_no_process(warnings_with, monkeypatch):
    monkeypatch.setattr(tracking.processes, "start_module", None)
    with Refusing().running() as proxy:
        proxy.fail("GET", "/health", 503)
        for address in (f"http://127.0.0.1:{free_port()}", proxy.url, "http://[no address"):
            [warning] = warnings_with(address, answer_seconds=60)
            assert "is down, or out of reach" in warning


def test_a_tracker_that_never_answers_is_left_to_the_background(warnings_with):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [warning] = warnings_with(f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "in the background" in warning and len(updaters()) == 1


def test_a_refusal_is_named_by_its_code_alone(warnings_with):
    with Refusing().running() as server:
        [warning] = warnings_with(server.url, answer_seconds=60)
    assert "PERMISSION_DENIED" in warning


def test_a_rollback_succeeds_while_the_tracker_is_down(deployment, operate, monkeypatch, caplog):
    for _ in range(2):
        deployment.run()
    monkeypatch.setenv(tracking.URI_VARIABLE, f"http://127.0.0.1:{free_port()}")
    status, answer = operate("rollback", "--reason", "bad")
    assert (status, answer["version"], "MLflow" in caplog.text) == (0, 3, True)


@pytest.mark.parametrize("secret", [None, "mlflow"])
def test_a_rollback_says_when_only_the_cluster_can_move_the_alias(
    deployment, operate, monkeypatch, caplog, secret
):
    monkeypatch.delenv(tracking.URI_VARIABLE, raising=False)
    for _ in range(2):
        deployment.run(cloud={"mlflow_secret": secret})
    status, _ = operate("rollback", "--reason", "bad")
    assert (status, "`champion` may still" in caplog.text) == (0, bool(secret))


def test_any_tag_gets_a_metric_of_its_own_that_mlflow_takes():
    from mlflow.utils.validation import _validate_metric_name

    tags = ["C++", "C##", "..", "a/b", "a//b", "划痕", "50%", "x" * 300]
    result = RunResult(outcome="promoted", reason="", version=3, f1=0.5, recall=dict.fromkeys(tags, 1.0))
    metrics = fields.metrics(result)
    assert (len(metrics), metrics["f1"], metrics["recall/划痕"]) == (1 + len(tags), 0.5, 1)
    for name in metrics:
        _validate_metric_name(name)


def test_the_parameters_are_the_configurations_keys_but_for_beams_flags():
    settings = Settings(data={"source": "/photos"}, train={"epochs": 3}, beam_args=["--runner=DaskRunner"])
    parameters = fields.parameters(settings)
    assert (parameters["data.source"], parameters["train.epochs"]) == ("/photos", "3")
    assert "DaskRunner" not in str(parameters)
