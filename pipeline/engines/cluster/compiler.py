"""Compiles the one DAG with TFX's own compiler, then mends what a cluster would refuse or misread."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2 as pb
from tfx.orchestration.data_types import RuntimeParameter
from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner

from components.config.cloud import CloudSettings, Toleration
from components.gcp import clients
from components.io.root import Root
from components.runs import tracking, vertex_artifacts, webhook
from components.settings import Settings
from pipeline import dag
from pipeline.engines.cluster import preflight
from pipeline.engines.cluster.conditions import nest_conditions
from pipeline.engines.cluster.interface import ClusterEngine, Spec, cluster_name
from pipeline.engines.cluster.task import (
    BACKOFF_SECONDS,
    LONGEST_PAUSE_SECONDS,
    PLANNER,
    VERDICT_OUTPUT,
    ClusterTask,
    inert_json,
)

_ENTRYPOINT = ["python", "-m", "pipeline.engines.entrypoint"]
_MAY_END_A_RUN = (PLANNER, "DataCheck", "Evaluator", "Pusher")
# CPUs, and memory in GB.
_SMALL = (1.0, 4.0)
_LARGER = {"ExampleGen": (4.0, 8.0), "Trainer": (4.0, 16.0), "Evaluator": (4.0, 8.0), "Pusher": (2.0, 8.0)}
_TRAINER_THAT_WAITS = (2.0, 8.0)
_GPU_RESOURCE = "nvidia.com/gpu"
_S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_S3_OPTIONS = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "AWS_SESSION_TOKEN")


def _run_parameters(settings: Settings) -> dict[str, tuple[str | int, str]]:
    """Returns each one's default and description. Empty text leaves the configuration's value in force."""
    source = settings.data.source
    return {
        # A default cannot be escaped, so one that a cluster would expand stays in the configuration.
        "source": (source if inert_json(source) == source else "", "The labelled images."),
        "root": (settings.root, "Where all is written. Served models are in its serving folder."),
        "epochs": (str(settings.train.epochs), "A number, or auto."),
        "force": (0, "1 trains even if nothing changed."),
        "run_id": ("", "Names the run's folder under runs. Leave it empty to have one made."),
    }


def _compile_with_tfx(settings: Settings) -> Any:
    parameters = {
        name: RuntimeParameter(name, ptype=type(default))
        for name, (default, _) in _run_parameters(settings).items()
    }
    pipeline = dag.build_pipeline(
        settings, name=cluster_name(settings.name), pipeline_root=settings.root, parameters=parameters
    )
    config = kubeflow_v2_dag_runner.KubeflowV2DagRunnerConfig(
        default_image=settings.cloud.image, default_commands=_ENTRYPOINT, use_pipeline_spec_2_1=True
    )
    job = kubeflow_v2_dag_runner.KubeflowV2DagRunner(config).run(pipeline, write_out=False)
    return json_format.ParseDict(job["pipelineSpec"], pb.PipelineSpec())


def _shorten_schemas(component: Any) -> None:
    """Drops the comments from the artifacts' schemas. TFX embeds each type's whole YAML file."""
    for artifact in [
        *component.input_definitions.artifacts.values(),
        *component.output_definitions.artifacts.values(),
    ]:
        schema = yaml.safe_load(artifact.artifact_type.instance_schema)
        artifact.artifact_type.instance_schema = yaml.safe_dump(schema, sort_keys=False)


def _set_policies(task: Any, retries: int, engine: ClusterEngine) -> None:
    task.caching_options.SetInParent()
    task.caching_options.enable_cache = False
    if retries:
        policy = task.retry_policy
        policy.max_retry_count = retries
        policy.backoff_factor = 2
        policy.backoff_duration.seconds = BACKOFF_SECONDS
        # Vertex AI caps each delay with this. Argo takes it as a deadline for all tries, from the first.
        policy.backoff_max_duration.seconds = LONGEST_PAUSE_SECONDS if engine == "vertex" else 30 * 24 * 3600


def _set_resources(resources: Any, node: Any, cloud: CloudSettings, engine: ClusterEngine) -> None:
    """Sets each value under its old name and its new one, as kfp does, since backends read either."""
    cpus, memory = _LARGER.get(node, _SMALL)
    if node == "Trainer" and cloud.training:
        cpus, memory = _TRAINER_THAT_WAITS
    cpus = cloud.cpus.get(node, cpus)
    memory = cloud.memory_gb.get(node, memory)
    resources.memory_limit = memory
    resources.resource_memory_limit = f"{memory:g}G"
    if engine == "vertex":
        # Vertex AI picks a machine by the limits.
        resources.cpu_limit = cpus
        resources.resource_cpu_limit = f"{cpus:g}"
        return
    # A limit would only throttle the task while its node has cores to spare.
    resources.cpu_request = cpus
    resources.resource_cpu_request = f"{cpus:g}"
    resources.memory_request = memory
    resources.resource_memory_request = f"{memory:g}G"
    if node == "Trainer" and cloud.gpus:
        gpus = resources.accelerator
        gpus.type = _GPU_RESOURCE
        gpus.resource_type = _GPU_RESOURCE
        gpus.count = cloud.gpus
        gpus.resource_count = str(cloud.gpus)


def _secret_name(secret: str | None, cloud: CloudSettings, engine: ClusterEngine) -> str | None:
    if secret and engine == "vertex":
        return f"projects/{cloud.project}/secrets/{secret}/versions/latest"
    return secret


def _arguments(
    tfx_arguments: list[str], node: str, component: Any, settings: Settings, engine: ClusterEngine
) -> list[str]:
    cloud = settings.cloud
    # TFX gives three flags with their values, then Beam's flags.
    flags = dict(zip(tfx_arguments[:6:2], tfx_arguments[1:6:2], strict=True))
    beam_args = tfx_arguments[6:]
    task = ClusterTask(node=node, engine=engine, tries=1 + cloud.retries, beam_args=beam_args)
    task.needs_gpu = node == "Trainer" and cloud.gpus > 0
    task.webhook_secret = _secret_name(cloud.webhook_secret, cloud, engine)
    task.mlflow_secret = _secret_name(cloud.mlflow_secret, cloud, engine)
    task.project = settings.name if cloud.mlflow_secret else ""
    if engine == "vertex" and (cloud.webhook_secret or cloud.mlflow_secret):
        task.secrets_endpoint = cloud.endpoint if clients.is_stand_in(cloud.endpoint) else None
    inputs = json_format.MessageToDict(component.input_definitions)
    flags["--json_serialized_inputs_spec_args"] = json.dumps(inputs, sort_keys=True)
    flags["--task"] = inert_json(json.dumps(task.model_dump(exclude_defaults=True)))
    return list(itertools.chain.from_iterable(flags.items()))


def _secret_as_variables(name: str, variables: dict[str, str], *, optional: bool) -> dict[str, Any]:
    return {
        "secretName": name,
        "secretNameParameter": {"runtimeValue": {"constant": name}},
        "keyToEnv": [{"secretKey": key, "envVar": variable} for key, variable in variables.items()],
        "optional": optional,
    }


def _secrets(cloud: CloudSettings) -> Iterator[dict[str, Any]]:
    if cloud.webhook_secret:
        # A webhook never fails a run.
        yield _secret_as_variables(cloud.webhook_secret, {"url": webhook.URL_VARIABLE}, optional=True)
    if cloud.mlflow_secret:
        yield _secret_as_variables(
            cloud.mlflow_secret, {name: name for name in tracking.VARIABLES}, optional=True
        )
    if cloud.s3_secret:
        yield _secret_as_variables(cloud.s3_secret, {name: name for name in _S3_KEYS}, optional=False)
        yield _secret_as_variables(cloud.s3_secret, {name: name for name in _S3_OPTIONS}, optional=True)


def _toleration(toleration: Toleration) -> dict[str, Any]:
    operator = "Exists" if toleration.value is None else "Equal"
    return {**toleration.model_dump(exclude_none=True), "operator": operator}


def _pod(cloud: CloudSettings, node: Any) -> dict[str, Any]:
    """Returns a pod's settings. Names go under their old key and their new one, as in kfp-kubernetes."""
    pod: dict[str, Any] = {}
    if cloud.volume:
        claim = {"constant": cloud.volume, "pvcNameParameter": {"runtimeValue": {"constant": cloud.volume}}}
        pod["pvcMount"] = [{**claim, "mountPath": cloud.mount_path}]
    if secrets := list(_secrets(cloud)):
        pod["secretAsEnv"] = secrets
    if labels := cloud.node_selector.get(node):
        pod["nodeSelector"] = {"labels": labels}
    if tolerations := cloud.tolerations.get(node):
        pod["tolerations"] = list(map(_toleration, tolerations))
    return pod


def _platform(cloud: CloudSettings, components: dict[str, Any]) -> dict[str, Any]:
    pods = {}
    for node, component in sorted(components.items()):
        if pod := _pod(cloud, node):
            pods[component.executor_label] = pod
    return {"platforms": {"kubernetes": {"deploymentSpec": {"executors": pods}}}} if pods else {}


def _with_training_endpoint(settings: Settings) -> Settings:
    """Sends the training job to `cloud.endpoint` too, which under the vertex engine is Vertex AI's."""
    cloud = settings.cloud
    if cloud.training is None or cloud.training.endpoint:
        return settings
    training = cloud.training.model_copy(update={"endpoint": cloud.endpoint})
    return settings.model_copy(update={"cloud": cloud.model_copy(update={"training": training})})


def _describe_parameters(spec: Any, settings: Settings) -> None:
    for name, (default, description) in _run_parameters(settings).items():
        parameter = spec.root.input_definitions.parameters[name]
        json_format.ParseDict(default, parameter.default_value)
        parameter.is_optional = True
        parameter.description = description


def _escape_configuration(spec: Any) -> None:
    configuration = spec.root.dag.tasks[PLANNER].inputs.parameters["settings"].runtime_value.constant
    indented = json.dumps(json.loads(configuration.string_value), indent=1)
    configuration.string_value = inert_json(indented)


def _add_verdict_output(component: Any) -> None:
    verdict = component.output_definitions.artifacts[VERDICT_OUTPUT].artifact_type
    verdict.schema_title = "system.Metrics"
    verdict.schema_version = "0.0.1"


def _set_containers(spec: Any, components: dict[str, Any], settings: Settings, engine: ClusterEngine) -> None:
    deployment = json_format.ParseDict(
        json_format.MessageToDict(spec.deployment_spec), pb.PipelineDeploymentConfig()
    )
    for node, component in components.items():
        container = deployment.executors[component.executor_label].container
        container.args[:] = _arguments(list(container.args), node, component, settings, engine)
        _set_resources(container.resources, node, settings.cloud, engine)
    spec.deployment_spec.Clear()
    spec.deployment_spec.update(json_format.MessageToDict(deployment))


def compile_spec(settings: Settings, engine: ClusterEngine) -> Spec:
    """Returns the spec for a cluster. It needs no credentials, and reads neither the source nor the root."""
    preflight.check(settings, engine)
    if engine == "vertex":
        settings = _with_training_endpoint(settings)
    cloud = settings.cloud
    spec = _compile_with_tfx(settings)
    _describe_parameters(spec, settings)
    _escape_configuration(spec)

    tasks = spec.root.dag.tasks
    components = {node: spec.components[task.component_ref.name] for node, task in tasks.items()}
    for node, component in components.items():
        _set_policies(tasks[node], cloud.retries, engine)
        _shorten_schemas(component)
        if node in _MAY_END_A_RUN:
            _add_verdict_output(component)
    nest_conditions(spec)
    _set_containers(spec, components, settings, engine)

    if engine == "vertex":
        spec.default_pipeline_root = Root(settings.root).tfx(vertex_artifacts.FOLDER)
    platform = _platform(cloud, components) if engine == "kubeflow" else {}
    return Spec(json_format.MessageToDict(spec), platform)
