import json
import re
import typing

import pytest
from click.testing import CliRunner
from google.protobuf import json_format

from components.config import cloud
from components.errors import InvalidError
from components.settings import Settings
from pipeline.engines.cluster import compiler, preflight
from pipeline.engines.cluster.interface import spec_text
from scripts import example_specs
from tests.support import REPOSITORY, everlens, spec_rules
from tests.support.cloud import ROOT, project, settings_of
from tests.support.harness import read_spec
from tests.support.loopback import Refusal

pytestmark = pytest.mark.usefixtures("gcs")

ENGINES = ["kubeflow", "vertex"]
TASKS = set(typing.get_args(cloud.NodeName))
VOLUME = {"volume": "shared"}


def compiled(engine, **sections):
    pipeline, platform = read_spec(spec_text(compiler.compile_spec(settings_of(**sections), engine)))
    return spec_rules.accept(pipeline, platform, {}, engine), platform


def containers(spec):
    executors = spec_rules.executors_of(spec)
    return {name: executors[spec.components[name].executor_label].container for name in TASKS}


@pytest.mark.parametrize("engine", ENGINES)
def test_every_task_has_retries_and_resources_and_no_cache(engine):
    spec, _ = compiled(engine, cloud={"retries": 3, "cpus": "{Trainer: 7.5}", "memory_gb": "{Plan: 9}"})
    tasks = {
        name: task for name, task in spec_rules.all_tasks(spec).items() if not name.startswith("condition-")
    }
    assert set(tasks) == TASKS
    for task in tasks.values():
        assert task.retry_policy.max_retry_count == 3
        hours = task.retry_policy.backoff_max_duration.seconds / 3600
        assert hours <= 1 if engine == "vertex" else hours >= 24 * 8
        assert task.HasField("caching_options") and not task.caching_options.enable_cache
    resources = {name: container.resources for name, container in containers(spec).items()}
    assert all(one.memory_limit and (one.cpu_limit or one.cpu_request) for one in resources.values())
    trainer = resources["Trainer"]
    assert (trainer.resource_cpu_limit if engine == "vertex" else trainer.resource_cpu_request) == "7.5"
    assert resources["Plan"].resource_memory_limit == "9G"


@pytest.mark.parametrize("engine", ENGINES)
def test_run_parameters_have_defaults(engine):
    spec, _ = compiled(engine, train={"epochs": 4})
    parameters = spec.root.input_definitions.parameters
    defaults = {
        name: getattr(p.default_value, p.default_value.WhichOneof("kind")) for name, p in parameters.items()
    }
    assert defaults == {
        "source": project()["data.source"],
        "root": ROOT,
        "epochs": "4",
        "force": 0,
        "run_id": "",
    }


def test_each_cond_is_a_sub_dag_that_alone_carries_its_condition():
    spec, _ = compiled("kubeflow")
    assert set(spec.root.dag.tasks) == {"Plan", "condition-1"}
    assert set(spec.components["comp-condition-2"].dag.tasks) == {
        "Transform",
        "Trainer",
        "Evaluator",
        "Pusher",
    }
    conditions = {name: task.trigger_policy.condition for name, task in spec_rules.all_tasks(spec).items()}
    assert {name: condition for name, condition in conditions.items() if condition} == {
        "condition-1": "inputs.parameter_values['pipelinechannel--Plan-plan-decision'] == 'run'",
        "condition-2": (
            "inputs.parameter_values['pipelinechannel--DataCheck-anomalies-verdict'] == 'accepted'"
        ),
    }


def test_kubeflow_refuses_what_tfx_alone_compiles():
    stock = json_format.MessageToDict(compiler._compile_with_tfx(settings_of()))
    with pytest.raises(Refusal, match="is not optional"):
        spec_rules.accept(stock, {}, {}, "kubeflow")


def test_the_keys_of_s3_reach_every_pod_by_name_and_never_by_value(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    spec, platform = compiled("kubeflow", root="s3://bucket/root", cloud={"s3_secret": "store"})
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    assert len(pods) == len(TASKS) and "hunter2" not in f"{spec}{platform}"
    for pod in pods.values():
        [needed] = (it for it in pod["secretAsEnv"] if not it.get("optional"))
        assert needed["secretName"] == "store"
        assert [it["envVar"] for it in needed["keyToEnv"]] == ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]


def test_the_volume_the_secret_and_the_gpus_reach_the_pods(monkeypatch):
    monkeypatch.setenv("EVERLENS_WEBHOOK_URL", "http://hook.invalid/sesame")
    cloud = VOLUME | {"mount_path": "/shared", "webhook_secret": "hook", "gpus": 2}
    spec, platform = compiled("kubeflow", root="/shared/root", cloud=cloud)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    assert set(pods) == set(spec_rules.executors_of(spec))
    for pod in pods.values():
        [mount] = pod["pvcMount"]
        [secret] = pod["secretAsEnv"]
        assert (mount["mountPath"], mount["pvcNameParameter"]["runtimeValue"]["constant"]) == (
            "/shared",
            "shared",
        )
        assert secret["keyToEnv"] == [{"secretKey": "url", "envVar": "EVERLENS_WEBHOOK_URL"}]
    gpus = {name: container.resources.accelerator for name, container in containers(spec).items()}
    assert {name: (one.resource_type, one.count) for name, one in gpus.items() if one.count} == {
        "Trainer": ("nvidia.com/gpu", 2)
    }
    assert "sesame" not in f"{spec}{platform}"
    assert [name for name, it in containers(spec).items() if "needs_gpu" in it.args[-1]] == ["Trainer"]


def test_a_task_gets_its_own_nodes():
    placing = {
        "node_selector": "{Trainer: {cloud.google.com/gke-accelerator: nvidia-l4}}",
        "tolerations": "{Trainer: [{key: nvidia.com/gpu}], "
        "Plan: [{key: spot, value: 'true', effect: NoSchedule}]}",
    }
    _, platform = compiled("kubeflow", cloud=placing)
    assert platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"] == {
        "Plan_executor": {
            "tolerations": [{"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"}]
        },
        "Trainer_executor": {
            "nodeSelector": {"labels": {"cloud.google.com/gke-accelerator": "nvidia-l4"}},
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        },
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_users_text_holds_nothing_that_a_cluster_expands(engine):
    text = "{{{$.pipeline_job_name}}} $(HOME) $$ \\$ 划痕"
    sections = {
        "name": text,
        "data": {"source": f"{ROOT}/{text}"},
        "beam_args": json.dumps([f"--labels={text}"]),
    }
    spec, _ = compiled(engine, **sections)
    assert not re.search(r"\{\{|\$", str(spec).replace('"{{$}}"', ""))
    constant = spec.root.dag.tasks["Plan"].inputs.parameters["settings"].runtime_value.constant.string_value
    assert Settings.model_validate_json(constant) == settings_of(**sections)
    for name in ("ExampleGen", "Evaluator"):
        assert json.loads(containers(spec)[name].args[-1])["beam_args"][-1] == f"--labels={text}"


@pytest.mark.parametrize(
    ("engine", "sections", "expected"),
    [
        ("kubeflow", {"cloud": {"image": None}}, "cloud.image: not set"),
        ("kubeflow", {"root": "/data/root"}, "root: the cluster cannot reach /data/root.*cloud.volume"),
        ("kubeflow", {"root": "/database/root", "cloud": VOLUME}, "root: the cluster cannot reach"),
        (
            "kubeflow",
            {"data": {"source": "/data/../etc"}, "cloud": VOLUME},
            "data.source: the cluster cannot",
        ),
        ("vertex", {"data": {"source": "s3://bucket/photos"}}, "data.source: Vertex AI cannot reach"),
        ("vertex", {"cloud": {"s3_secret": "store"}}, "is for Kubeflow"),
        (
            "kubeflow",
            {"root": "s3://bucket", "train": {"tf_data_service": "grpc://a:1"}},
            "cannot read an s3://",
        ),
        (
            "kubeflow",
            {"root": "s3://bucket", "cloud": {"training.machine_type": "n1-standard-8"}},
            "reach S3",
        ),
        ("kubeflow", {"gate": {"must_pass": "/home/me/images"}}, "gate.must_pass"),
        ("kubeflow", {"model": {"weights": "/home/me/weights.safetensors"}}, "model.weights"),
        (
            "kubeflow",
            {"root": "/data", "cloud": VOLUME | {"training.machine_type": "n1-standard-8"}},
            "training job",
        ),
        (
            "kubeflow",
            {"root": "/data", "cloud": VOLUME, "beam_args": "[--runner=DataflowRunner]"},
            "Dataflow",
        ),
        ("kubeflow", {"train": {"tf_data_service": "grpc://localhost:5050"}}, "the task's own machine"),
        ("kubeflow", {"root": f"{ROOT}/$(HOME)"}, "pattern or a placeholder"),
        ("kubeflow", {"cloud": {"image": "{{workflow.name}}"}}, "cloud.image"),
        ("kubeflow", {"cloud": {"cpus": "{Tranier: 2}"}}, "cloud.cpus.*Trainer"),
        ("kubeflow", {"cloud": {"webhook_secret": "https://hook.invalid/x"}}, "cloud.webhook_secret"),
        ("vertex", {"root": "/data/root", "cloud": VOLUME}, "root: Vertex AI cannot reach"),
        ("vertex", {"root": "gs://My Bucket/root"}, "names no valid bucket"),
        ("vertex", {"data": {"source": "tfds://mnist"}}, "Prepare"),
        ("vertex", {"cloud": {"gpus": 1}}, "cloud.training"),
        ("vertex", {"cloud": {"training.machine_type": "g2-standard-8"}}, "cloud.training.image: not set"),
        ("vertex", {"cloud": {"tolerations": "{Plan: [{key: spot}]}"}}, "are for Kubeflow"),
        ("kubeflow", {"cloud": {"node_selector": "{Plan: {pool: '{{a}}'}}"}}, "cloud.node_selector"),
        ("vertex", {"cloud": {"network": "default"}}, "PROJECT_NUMBER"),
    ],
)
def test_what_a_cluster_could_not_run_is_refused(engine, sections, expected):
    with pytest.raises(InvalidError, match=expected):
        preflight.check(settings_of(**sections), engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_command_writes_a_spec_without_touching_anything_else(cli, gcs, tmp_path, monkeypatch, engine):
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("credentials were looked up"))
    answer = cli("compile", "--engine", engine, "-o", "out/spec.yaml", settings=project())
    assert (answer.status, answer["file"], gcs.requests) == (0, "out/spec.yaml", [])
    assert spec_rules.accept(*read_spec((tmp_path / "out/spec.yaml").read_text()), {}, engine)


@pytest.mark.slow
def test_compiling_keeps_tensorflows_start_up_off_the_terminal(tmp_path):
    answer = everlens("compile", "--engine", "vertex", cwd=tmp_path, settings=project())
    assert (answer.status, answer.stderr) == (0, "")


@pytest.mark.parametrize("output", ["spec.json", "everlens.yaml", "everlens.yaml/spec.yaml"])
def test_a_bad_output_file_is_refused_and_the_configuration_kept(cli, tmp_path, output):
    (tmp_path / "everlens.yaml").write_text("name: mine\n")
    answer = cli("compile", "--engine", "vertex", "-o", output, settings=project())
    assert answer.status == 2 and answer["reason"].startswith("-o: ")
    assert (tmp_path / "everlens.yaml").read_text() == "name: mine\n"


def test_the_example_specs_are_fresh():
    fresh = dict(example_specs.example_specs())
    assert set(fresh) == set(example_specs.SPECS.glob("*.yaml"))
    stale = [path.name for path, text in fresh.items() if path.read_text() != text]
    assert not stale, "Run `make specs`."
    assert not any(str(REPOSITORY) in text for text in fresh.values())


@pytest.mark.parametrize("path", sorted(example_specs.SPECS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_stock_kfp_command_submits_each_example(kubeflow, path):
    from kfp.cli import cli

    arguments = ["--endpoint", kubeflow.url, "run", "create", "-e", "examples", "-f", str(path), "force=1"]
    arguments.append('epochs="3"')
    done = CliRunner().invoke(cli.cli, arguments, obj={}, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert kubeflow.runs[0]["runtime_config"]["parameters"] == {"force": 1, "epochs": "3"}


def test_the_image_takes_beams_boot_program_from_the_locked_version():
    [version] = re.findall(
        r"^apache-beam==(\S+)", (REPOSITORY / "locks/python3.13.txt").read_text(), re.MULTILINE
    )
    assert f"beam_python3.13_sdk:{version}\n" in (REPOSITORY / "Dockerfile").read_text()


@pytest.mark.parametrize("engine", ["kubeflow", "vertex"])
def test_every_task_is_told_of_mlflows_secret_and_only_by_name(engine):
    spec = compiler.compile_spec(settings_of(cloud={"mlflow_secret": "tracker"}), engine)
    name = "tracker" if engine == "kubeflow" else "projects/my-project/secrets/tracker/versions/latest"
    for label, executor in spec.pipeline["deploymentSpec"]["executors"].items():
        task = json.loads(executor["container"]["args"][-1])
        assert (task["mlflow_secret"], task["project"]) == (name, "photos")
        if engine == "kubeflow":
            pods = spec.platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
            [secret] = pods[label]["secretAsEnv"]
            assert (secret["secretName"], secret["optional"]) == (name, True)
            assert {"secretKey": "MLFLOW_TRACKING_URI", "envVar": "MLFLOW_TRACKING_URI"} in secret["keyToEnv"]
