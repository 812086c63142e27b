"""The ExampleGen component."""

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.ingest.executor import Executor


class ExampleGenSpec(types.ComponentSpec):
    PARAMETERS: dict[str, ExecutionParameter] = {}
    INPUTS = {"plan": ChannelParameter(type=standard_artifacts.HyperParameters)}
    OUTPUTS = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "summaries": ChannelParameter(type=standard_artifacts.Examples),
    }


class ExampleGen(base_beam_component.BaseBeamComponent):
    """Turns the files that Plan listed into sharded TFRecords in three splits, decoding only what changed.

    `examples` holds an index of shards in the root's store. `summaries` has one small tf.Example for each
    image, for StatisticsGen and Transform. The splits are remembered once DataCheck has accepted them.
    """

    SPEC_CLASS = ExampleGenSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, plan: types.BaseChannel) -> None:
        super().__init__(
            ExampleGenSpec(
                plan=plan,
                examples=types.Channel(type=standard_artifacts.Examples),
                summaries=types.Channel(type=standard_artifacts.Examples),
            )
        )
