"""The Trainer component."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.train.executor import Executor


class TrainerSpec(types.ComponentSpec):
    PARAMETERS: dict[str, ExecutionParameter] = {}
    INPUTS = {
        "plan": ChannelParameter(type=standard_artifacts.HyperParameters),
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "transform_graph": ChannelParameter(type=standard_artifacts.TransformGraph),
    }
    OUTPUTS = {
        "model": ChannelParameter(type=standard_artifacts.Model),
        "model_run": ChannelParameter(type=standard_artifacts.ModelRun),
    }


class Trainer(base_component.BaseComponent):
    """Trains in its own process, or on Vertex AI, and exports a SavedModel with its preprocessing."""

    SPEC_CLASS = TrainerSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self, *, plan: types.BaseChannel, examples: types.BaseChannel, transform_graph: types.BaseChannel
    ) -> None:
        super().__init__(
            TrainerSpec(
                plan=plan,
                examples=examples,
                transform_graph=transform_graph,
                model=types.Channel(type=standard_artifacts.Model),
                model_run=types.Channel(type=standard_artifacts.ModelRun),
            )
        )
