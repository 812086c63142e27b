"""What the clusters' APIs and compilers refuse in a spec."""

import json
import re

from google.protobuf import json_format
from kfp.kubernetes import kubernetes_executor_config_pb2
from kfp.pipeline_spec import pipeline_spec_pb2 as pb

from tests.support.loopback import require


def executors_of(spec):
    return json_format.ParseDict(
        json_format.MessageToDict(spec.deployment_spec), pb.PipelineDeploymentConfig()
    ).executors


def all_tasks(spec):
    dags = [spec.root.dag, *(component.dag for component in spec.components.values())]
    return {name: task for dag in dags for name, task in dag.tasks.items()}


def _check_wiring(spec, component):
    tasks = component.dag.tasks
    for name, task in tasks.items():
        require(task.component_ref.name in spec.components, f"{name} has no component")
        inner = spec.components[task.component_ref.name]
        require(set(task.dependent_tasks) <= set(tasks), f"{name} depends on a task outside its DAG")
        for kind, upstream, key_field, own in (
            ("artifacts", "task_output_artifact", "output_artifact_key", "component_input_artifact"),
            ("parameters", "task_output_parameter", "output_parameter_key", "component_input_parameter"),
        ):
            wires = getattr(task.inputs, kind)
            require(set(wires) == set(getattr(inner.input_definitions, kind)), f"{name}: {kind} differ")
            for wire in wires.values():
                if wire.HasField(own):
                    require(
                        getattr(wire, own) in getattr(component.input_definitions, kind), f"{name}: {wire}"
                    )
                elif wire.HasField(upstream):
                    source = getattr(wire, upstream)
                    require(
                        source.producer_task in task.dependent_tasks, f"{name} does not wait for {source}"
                    )
                    outputs = spec.components[
                        tasks[source.producer_task].component_ref.name
                    ].output_definitions
                    require(
                        getattr(source, key_field) in getattr(outputs, kind), f"{name}: no output {source}"
                    )
        if inner.HasField("dag"):
            _check_wiring(spec, inner)


def accept(pipeline, platform, parameters, engine):
    """Returns the parsed spec, or raises the service's refusal."""
    spec = json_format.ParseDict(pipeline, pb.PipelineSpec())
    require(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", spec.pipeline_info.name), "invalid pipeline name")
    require(spec.schema_version == "2.1.0", "schemaVersion must be 2.1.0")
    declared = spec.root.input_definitions.parameters
    require(set(parameters) <= set(declared), f"unknown parameters: {set(parameters) - set(declared)}")
    for name, parameter in declared.items():
        require(
            name in parameters or parameter.HasField("default_value"), f"parameter {name} is not optional"
        )
        if name in parameters:
            is_text = parameter.parameter_type == pb.ParameterType.STRING
            require(isinstance(parameters[name], str) == is_text, f"parameter {name} has the wrong type")
    _check_wiring(spec, spec.root)
    executors = executors_of(spec)
    if engine == "vertex":
        require(not platform, "Vertex AI takes no Kubernetes platform")
        return spec

    require(
        all(executor.HasField("container") for executor in executors.values()), "resolvers are not supported"
    )
    for name in [*all_tasks(spec), *spec.components]:
        require(re.fullmatch(r"[a-zA-Z0-9][-a-zA-Z0-9]*", name), f"{name} is not a valid Argo name")
    containers = [(c.image, *c.command, *c.args) for c in (e.container for e in executors.values())]
    require(len(set(containers)) == len(containers), "equal containers would share one component")
    require(not re.search(r"\{\{(?!\$\}\})", json.dumps(pipeline)), "Argo failed to resolve a {{...}}")
    for single in json_format.ParseDict(platform, pb.PlatformSpec()).platforms.values():
        for label, pod in single.deployment_spec.executors.items():
            require(label in executors, f"no executor {label}")
            config = kubernetes_executor_config_pb2.KubernetesExecutorConfig()
            json_format.ParseDict(json_format.MessageToDict(pod), config)
    return spec
