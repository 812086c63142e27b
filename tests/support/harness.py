"""Executes a compiled spec task by task, with the habits of open-source KFP or of Vertex AI.

It is for tests only. kfp.local runs containers only with Docker, and has none of those habits.
"""

import graphlib
import itertools
import pathlib
import re
import subprocess
import sys
import tempfile
import uuid

import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2 as pb

from tests.support import spec_rules
from tests.support.vertex_server import expand_variables

_CONDITION = re.compile(r"inputs\.parameter_values\['([^']+)'\] == '([^']*)'")


class TaskFailed(Exception):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


def read_spec(text):
    pipeline, *platform = yaml.safe_load_all(text)
    return pipeline, platform[0] if platform else {}


class Harness:
    def __init__(self, engine, folder, variables=None, secrets=None):
        self.engine = engine
        self.folder = folder
        self._variables = variables
        self._secrets = {} if secrets is None else secrets
        self._ids = itertools.count(1)
        # Where Vertex AI puts this job's artifacts.
        self.job_folder = folder
        # Each task that ran, with its artifacts by key.
        self.outputs = {}

    def launch(self, name, command, variables):
        """One try of a task, as a process of its own in an empty folder. Raises TaskFailed."""
        assert command[0] == "python"
        log = self.folder / f"{name}.log"
        pod = tempfile.mkdtemp(dir=self.folder)
        variables = self._variables | variables | {"HOME": pod}
        if status := self.run_process(name, command, variables, pod, log):
            raise TaskFailed(f"{name} ended with status {status}:\n{log.read_text()[-4000:]}", status)

    def run_process(self, name, command, variables, pod, log):
        """Returns the task's exit status."""
        with (
            open(log, "ab") as file,
            subprocess.Popen(
                [sys.executable, *command[1:]], env=variables, cwd=pod, stdout=file, stderr=file
            ) as process,
        ):
            self.watch(name, process)
        return process.returncode

    def watch(self, name, process):
        """Called while a task runs."""

    def run(self, pipeline, platform, parameters):
        self._spec = spec_rules.accept(pipeline, platform, parameters, self.engine)
        self._executors = spec_rules.executors_of(self._spec)
        self._platform = platform
        if self.engine == "vertex" and parameters.get("root", "").startswith("/"):
            self.job_folder = pathlib.Path(
                parameters["root"], "tfx/vertex/123456789", f"job-{uuid.uuid4().hex}"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        given = pb.ExecutorInput.Inputs()
        for name, declared in self._spec.root.input_definitions.parameters.items():
            given.parameter_values[name].CopyFrom(declared.default_value)
            if name in parameters:
                json_format.ParseDict(parameters[name], given.parameter_values[name])
        self._run_dag(self._spec.root.dag, given)
        return self

    def verdict(self, task):
        [artifact] = self.outputs[task]["verdict"].artifacts
        return json_format.MessageToDict(artifact.metadata)

    def _run_dag(self, dag, given):
        finished = {}
        order = graphlib.TopologicalSorter(
            {name: task.dependent_tasks for name, task in sorted(dag.tasks.items())}
        )
        for name in order.static_order():
            task = dag.tasks[name]
            component = self._spec.components[task.component_ref.name]
            # Before the condition, as in KFP's driver.
            inputs = self._resolve(name, task, given, finished)
            if task.trigger_policy.condition:
                parameter, value = _CONDITION.fullmatch(task.trigger_policy.condition).groups()
                assert parameter in inputs.parameter_values
                if inputs.parameter_values[parameter].string_value != value:
                    continue
            if component.HasField("dag"):
                self._run_dag(component.dag, inputs)
            else:
                finished[name] = self._run_container(name, task, component, inputs)

    def _resolve(self, name, task, given, finished):
        def produced_by(source):
            if source.producer_task not in finished:
                raise TaskFailed(f"{name} takes an input from {source.producer_task}, which was skipped")
            return finished[source.producer_task]

        inputs = pb.ExecutorInput.Inputs()
        for key, wire in task.inputs.artifacts.items():
            source = wire.task_output_artifact
            inputs.artifacts[key].CopyFrom(
                given.artifacts[wire.component_input_artifact]
                if wire.component_input_artifact
                else produced_by(source).artifacts[source.output_artifact_key]
            )
        for key, wire in task.inputs.parameters.items():
            source = wire.task_output_parameter
            if wire.HasField("runtime_value"):
                value = wire.runtime_value.constant
            elif wire.component_input_parameter:
                value = given.parameter_values[wire.component_input_parameter]
            else:
                value = produced_by(source).parameter_values[source.output_parameter_key]
            inputs.parameter_values[key].CopyFrom(value)
        return inputs

    def _assign_outputs(self, name, component, outputs):
        place = self.job_folder / f"{name}_{uuid.uuid4().int >> 65}"
        store = f"minio://mlpipeline/v2/artifacts/{name}/{place.name}" if self.engine == "kubeflow" else place
        outputs.output_file = str(place / "executor_output.json")
        for key, declared in component.output_definitions.artifacts.items():
            artifact = outputs.artifacts[key].artifacts.add(type=declared.artifact_type, uri=f"{store}/{key}")
            if self.engine == "vertex":
                artifact.name = (
                    f"projects/1/locations/here/metadataStores/default/artifacts/{next(self._ids)}"
                )
        for key in component.output_definitions.parameters:
            outputs.parameters[key].output_file = str(place / key)
        if self.engine == "kubeflow":
            logs = outputs.artifacts["executor-logs"].artifacts.add(uri=f"{store}/executor-logs")
            logs.type.schema_title = "system.Artifact"

    def _command(self, container, given):
        text = json_format.MessageToJson(given, indent=None)
        words = [*container.command, *container.args]
        if self.engine == "vertex":
            words = [expand_variables(word.replace("{{$}}", text)) for word in words]
        else:
            words = [expand_variables(word).replace("{{$}}", text) for word in words]
        # The launcher goes on to replace its other placeholders, also inside the text that it just put in.
        return [re.sub(r"\{\{\$[^{}]*\}\}", "EXPANDED", word) for word in words]

    def _secret_variables(self, label):
        pods = (
            self._platform.get("platforms", {})
            .get("kubernetes", {})
            .get("deploymentSpec", {})
            .get("executors", {})
        )
        return {
            entry["envVar"]: self._secrets[secret["secretName"]][entry["secretKey"]]
            for secret in pods.get(label, {}).get("secretAsEnv", [])
            for entry in secret["keyToEnv"]
            if entry["secretKey"] in self._secrets.get(secret["secretName"], {}) or not secret.get("optional")
        }

    def _run_container(self, name, task, component, inputs):
        container = self._executors[component.executor_label].container
        assert not container.HasField("lifecycle"), "KFP never runs a hook, and this harness runs none either"
        assert not task.caching_options.enable_cache, "a cached task would never see new data"
        given = pb.ExecutorInput(inputs=inputs)
        self._assign_outputs(name, component, given.outputs)
        for tries_left in reversed(range(1 + task.retry_policy.max_retry_count)):
            try:
                self.launch(
                    name, self._command(container, given), self._secret_variables(component.executor_label)
                )
                break
            except TaskFailed as failure:
                # KFP 2.17's default policy.
                if not tries_left or (self.engine == "kubeflow" and failure.status == 1):
                    raise
        with open(given.outputs.output_file) as file:
            answer = json_format.Parse(file.read(), pb.ExecutorOutput())
        assert set(answer.parameter_values) == set(given.outputs.parameters)
        assert set(answer.artifacts) <= set(given.outputs.artifacts)
        recorded = pb.ExecutorOutput(
            parameter_values=answer.parameter_values, artifacts=given.outputs.artifacts
        )
        for key, listed in recorded.artifacts.items():
            for written in answer.artifacts[key].artifacts:
                self._merge(written, listed.artifacts[0], key)
        self.outputs[name] = dict(recorded.artifacts)
        return recorded

    def _merge(self, written, artifact, key):
        assert written.uri == artifact.uri, "the launcher would take this address, and upload nothing"
        metadata = json_format.MessageToDict(written.metadata)
        if self.engine == "kubeflow":
            assert None not in metadata.values(), "KFP cannot store a null"
            wrappers = {
                bool: float,
                list: lambda value: {"list": value},
                dict: lambda value: {"struct": value},
            }
            metadata = {
                name: wrappers.get(type(value), lambda same: same)(value) for name, value in metadata.items()
            }
            metadata |= {"display_name": key, "store_session_info": '{"Provider":"minio"}'}
            artifact.name = str(next(self._ids))
            artifact.type.instance_schema = ""
        artifact.metadata.update(metadata)
