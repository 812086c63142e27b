"""The entrypoint in this process, with the real Plan and a stand-in for the work of the next task."""

import datetime
import json
import os
import traceback
import types
from unittest import mock

import pytest

from components.artifacts.result import RESULT_FILE, RunResult
from components.errors import EverlensError, InvalidError
from components.io import storage
from components.io.root import Root
from components.runs import outcomes, presence
from components.runs.clean import clean
from components.train import heartbeat
from pipeline.engines import entrypoint
from pipeline.engines.cluster.compiler import compile_spec
from tests.support import write_class_folders
from tests.support.cloud import ROOT, settings_of
from tests.support.gcs import BUCKET
from tests.support.harness import Harness, TaskFailed
from tests.support.leaks import files_holding
from tests.support.loopback import Webhook

pytestmark = pytest.mark.usefixtures("gcs")

RUN = "run-1"


class Enough(BaseException):
    """Ends the harness's run before StatisticsGen."""


class InProcess(Harness):
    def launch(self, name, command, variables):
        if name == "StatisticsGen":
            raise Enough
        try:
            with mock.patch.dict(os.environ, variables):
                self.enter(command[3:])
        except (Exception, KeyboardInterrupt) as error:
            raise TaskFailed(name, 1 if isinstance(error, Exception) else 130) from error

    def enter(self, arguments):
        entrypoint.main(arguments)


class Cluster:
    def __init__(self, engine, folder, vertex, hook, monkeypatch):
        self.root = Root(str(folder / "root"))
        self.hook = hook
        self.engine = engine
        self.source = write_class_folders(folder / "photos {{$}} $(HOME) $$", per_class=4)
        self.vertex = vertex
        self.ingests = []
        self.cloud = {"webhook_secret": "hook"}
        vertex.secrets["projects/my-project/secrets/hook/versions/latest"] = f"{hook.url}/hook"
        self.secrets = {"hook": {"url": f"{hook.url}/hook"}}
        self.harness = InProcess(engine, folder / "pods", secrets=self.secrets)
        monkeypatch.setattr(
            "components.ingest.executor.Executor.Do", lambda _, *given: self.ingests.pop(0)(*given)
        )
        monkeypatch.setattr("pipeline.engines.cluster.task.BACKOFF_SECONDS", 0)
        # The source stays in the configuration, which is where a user's text has to survive.
        monkeypatch.setattr("pipeline.engines.cluster.preflight.check", lambda *_: None)

    def run(self, *ingests, expect=TaskFailed, operations=None, **parameters):
        self.ingests += ingests
        sections = {"data": {"source": self.source}, "cloud": self.cloud}
        settings = settings_of(self.vertex, **sections, operations=operations or {})
        spec = compile_spec(settings, self.engine)
        with pytest.raises(expect) as caught:
            self.harness.run(
                spec.pipeline, spec.platform, {"root": self.root.location, "run_id": RUN} | parameters
            )
        return caught.value

    def result(self):
        location = self.root.runs(RUN, RESULT_FILE)
        return RunResult.load(location) if storage.exists(location) else None

    def history(self):
        return [entry.outcome for entry in outcomes.run_history(self.root).newest_first()]


@pytest.fixture(params=["kubeflow", "vertex"])
def cluster(request, tmp_path, vertex, monkeypatch):
    with Webhook().running() as hook:
        yield Cluster(request.param, tmp_path, vertex, hook, monkeypatch)


def raising(error):
    def ingest(inputs, outputs, properties):
        storage.write_bytes(f"{outputs['examples'][0].uri}/half", b"")
        raise error

    return ingest


def test_a_task_gets_typed_inputs_and_outputs_that_it_can_open(cluster):
    def ingest(inputs, outputs, properties):
        [plan] = inputs["plan"]
        [examples] = outputs["examples"]
        assert (plan.type_name, plan.get_string_custom_property("decision")) == ("HyperParameters", "run")
        assert os.listdir(plan.uri) == ["plan.json"] and os.listdir(examples.uri) == []
        assert examples.uri.startswith(cluster.root.tfx(RUN)) == (cluster.engine == "kubeflow")
        examples.set_json_value_custom_property("nothing", None)

    cluster.run(ingest, expect=Enough, epochs="7")
    plan = json.loads(storage.read_bytes(cluster.root.runs(RUN, "plan.json")))
    assert (plan["settings"]["data"]["source"], plan["settings"]["train"]["epochs"]) == (
        str(cluster.source),
        7,
    )
    assert cluster.harness.verdict("Plan").items() >= {"run": RUN, "outcome": "the run goes on"}.items()


def test_only_kubeflows_tasks_give_a_heartbeat(cluster, tmp_path):
    cluster.run(lambda *_: heartbeat.beat(str(tmp_path / "job.json")), expect=Enough)
    assert (tmp_path / heartbeat.HEARTBEAT_FILE).exists() == (cluster.engine == "kubeflow")


def test_a_retry_that_succeeds_leaves_no_trace_of_the_failure(cluster):
    def ingest(inputs, outputs, properties):
        assert cluster.result() is None and os.listdir(outputs["examples"][0].uri) == []

    cluster.run(raising(OSError("flaky")), raising(ValueError()), ingest, expect=Enough)
    assert (cluster.result(), cluster.history(), cluster.hook.outcomes) == (None, [], [])


def test_a_stopped_pod_is_reported_at_once_where_it_may_never_be_replaced(cluster):
    cluster.run(raising(KeyboardInterrupt()), lambda *_: None, expect=Enough)
    reported = ["failed"] if cluster.engine == "kubeflow" else []
    assert (cluster.result(), cluster.history(), cluster.hook.outcomes) == (None, reported, reported)


@pytest.mark.parametrize("cluster", ["kubeflow"], indirect=True)
def test_a_failure_after_a_reported_stop_is_reported_too(cluster):
    cluster.run(raising(KeyboardInterrupt()), raising(OSError()), raising(EverlensError("The true cause.")))
    assert [request.body["reason"][:15] for request in cluster.hook.requests] == [
        "ExampleGen was ",
        "The true cause.",
    ]


@pytest.mark.parametrize("cluster", ["kubeflow"], indirect=True)
def test_an_outage_of_the_root_is_waited_out_and_the_last_try_still_reports(cluster, monkeypatch):
    outage = mock.patch.object(storage, "backend_for", side_effect=EverlensError("Down."))
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        (outage.start if len(pauses) == 1 else outage.stop)()

    monkeypatch.setattr("pipeline.engines.cluster.task.BACKOFF_SECONDS", 30)
    monkeypatch.setattr("pipeline.engines.cluster.task.time", mock.Mock(sleep=pause))
    try:
        cluster.run(raising(OSError()), raising(EverlensError("For good.")))
    finally:
        outage.stop()
    assert (pauses, cluster.result().reason, cluster.hook.outcomes) == ([30, 60], "For good.", ["failed"])


def test_the_last_failure_is_recorded_and_reaches_the_webhook_once(cluster):
    cluster.run(raising(OSError("one")), raising(EverlensError("Two.")), raising(ValueError("three")))
    assert cluster.result().reason == "ExampleGen failed: ValueError: three"
    assert cluster.history() == cluster.hook.outcomes == ["failed"]


@pytest.mark.parametrize("cluster", ["kubeflow"], indirect=True)
def test_a_pod_that_the_cluster_starts_after_the_last_try_does_no_work(cluster):
    def enter_twice_if_it_fails(arguments):
        try:
            entrypoint.main(arguments)
        except OSError:
            entrypoint.main(arguments)

    cluster.harness.enter = enter_twice_if_it_fails
    failure = cluster.run(*[raising(OSError("flaky"))] * 3, lambda *_: None)
    assert "ExampleGen has no try left" in str(failure.__cause__)
    assert len(cluster.ingests) == 1
    assert cluster.result().reason == "ExampleGen failed: OSError: flaky"
    assert cluster.history() == cluster.hook.outcomes == ["failed"]


@pytest.mark.parametrize("cluster", ["kubeflow"], indirect=True)
@pytest.mark.parametrize("name", ["source", "root"])
def test_a_secret_in_a_run_parameter_reaches_no_file_log_or_webhook(cluster, capsys, name):
    failure = cluster.run(**{name: "s3://bucket/photos?X-Amz-Signature=hunter2"})
    assert "signed query" in str(failure.__cause__)
    said = [*traceback.format_exception(failure), *capsys.readouterr(), cluster.hook.requests]
    assert "hunter2" not in str(said)
    assert files_holding(cluster.root.location, "hunter2") == []
    assert cluster.history() == (["invalid"] if name == "source" else [])


def test_the_last_failure_cleans_up_after_earlier_ones(cluster):
    outcomes.finish(cluster.root, RunResult(outcome="failed", reason="", run="earlier"))
    cluster.run(*[raising(OSError())] * 3, operations={"clean_after_run": True, "keep": 1})
    assert (storage.list_names(cluster.root.runs()), cluster.history()) == ([RUN], ["failed"] * 2)


def test_what_is_invalid_stays_so(cluster):
    cluster.run(*[raising(InvalidError("Mend it."))] * 3)
    assert (cluster.result().reason, cluster.history(), cluster.hook.outcomes) == (
        "Mend it.",
        ["invalid"],
        ["invalid"],
    )


def test_a_failure_after_the_verdict_does_not_undo_it(cluster):
    def ingest(*_):
        outcomes.finish(cluster.root, RunResult(outcome="bad-data", reason="", run=RUN))
        raise OSError

    cluster.run(ingest, ingest, ingest)
    assert (cluster.result().outcome, cluster.history()) == ("bad-data", ["bad-data"])


def test_a_scheduled_run_whose_source_is_gone_is_heard_of(cluster, tmp_path):
    cluster.run(source=str(tmp_path / "gone"), run_id="")
    assert set(cluster.history()) == set(cluster.hook.outcomes) == {"invalid"}
    assert "gone" in cluster.hook.requests[0].body["reason"]


def test_a_bad_number_of_epochs_is_invalid_and_named(cluster):
    cluster.run(epochs="ten")
    assert cluster.result().outcome == "invalid" and "train.epochs to 'ten'" in cluster.result().reason


@pytest.mark.parametrize(("name", "value"), [("run_id", "../../escape"), ("root", f"{ROOT}/[a]")])
def test_a_bad_run_parameter_is_refused_before_anything_is_written(cluster, gcs, name, value):
    assert isinstance(cluster.run(**{name: value}).__cause__, InvalidError)
    assert not storage.exists(cluster.root.location) and not gcs.requests


def test_a_cloned_run_gets_an_id_of_its_own(cluster, monkeypatch):
    monkeypatch.setattr(presence, "WAIT_BETWEEN_TASKS", datetime.timedelta())
    for _ in range(2):
        cluster.run(lambda *_: None, expect=Enough)
    clone = cluster.harness.verdict("Plan")["run"]
    assert storage.list_names(cluster.root.runs()) == [clone, RUN]


def test_a_run_ingests_only_once_the_data_of_the_one_before_it_is_checked(cluster, monkeypatch):
    steps = []

    def check_the_first_runs_data(seconds):
        with presence.announced(cluster.root, RUN, lambda: "DataCheck", on_cluster=True):
            steps.append("the first run's data check")

    cluster.run(lambda *_: None, expect=Enough)
    monkeypatch.setattr(presence, "time", types.SimpleNamespace(sleep=check_the_first_runs_data))
    cluster.run(lambda *_: steps.append("the second run's ingest"), expect=Enough, run_id="run-2")
    assert steps == ["the first run's data check", "the second run's ingest"]


def test_the_next_run_reports_one_that_was_ended_without_notice(cluster, monkeypatch):
    left = {}

    def keep_the_sign(*_):
        left["sign"] = presence.SignOfLife.load(presence.location(cluster.root, RUN))

    cluster.run(keep_the_sign, expect=Enough)
    # A killed task leaves the sign as it was during its work.
    left["sign"].time -= datetime.timedelta(minutes=31)
    left["sign"].save(presence.location(cluster.root, RUN))
    cluster.run(lambda *_: None, expect=Enough, run_id="run-2")
    assert "last sign of life in ExampleGen" in cluster.result().reason
    assert cluster.history() == cluster.hook.outcomes == ["failed"]
    assert clean(cluster.root, 5, dry_run=True).runs_in_progress == ["run-2"]


@pytest.mark.parametrize("cluster", ["vertex"], indirect=True)
def test_an_output_file_on_vertexs_mount_is_written_to_the_bucket(cluster):
    def enter(arguments):
        given = json.loads(arguments[3])
        path = given["outputs"]["outputFile"]
        given["outputs"]["outputFile"] = f"/gcs/{BUCKET}/output.json"
        entrypoint.main([*arguments[:3], json.dumps(given), *arguments[4:]])
        storage.copy_file(f"gs://{BUCKET}/output.json", path)

    cluster.harness.enter = enter
    cluster.run(lambda *_: None, expect=Enough)
    assert list(cluster.harness.outputs) == ["Plan", "ExampleGen"]


def test_a_missing_secret_warns_and_fails_nothing(cluster, capsys):
    cluster.secrets.clear()
    cluster.vertex.secrets.clear()
    cluster.run(lambda *_: None, expect=Enough)
    assert "No webhook is called" in capsys.readouterr().err


def test_a_missing_secret_for_mlflow_warns_and_changes_no_outcome(cluster, capsys):
    cluster.cloud["mlflow_secret"] = "tracker"
    cluster.run(*[raising(InvalidError("Too few images."))] * 3)
    assert cluster.result().reason == "Too few images."
    assert "MLflow was not updated" in capsys.readouterr().err


@pytest.mark.parametrize("cluster", ["kubeflow"], indirect=True)
def test_tfxs_own_entrypoint_fails_on_kubeflow(cluster):
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor as stock

    def enter(arguments):
        flags, _ = stock._parse_flags(arguments[:-2])
        # Without our metrics output, which is not what TFX stumbles on.
        given = json.loads(flags.json_serialized_invocation_args)
        del given["outputs"]["artifacts"]["verdict"]
        flags.json_serialized_invocation_args = json.dumps(given)
        stock._run_executor(flags, [])

    cluster.harness.enter = enter
    assert "Could not import system.Artifact" in str(cluster.run().__cause__)
