"""The DataCheck component."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.validate.executor import ACCEPTED, VERDICT, Executor

__all__ = ["ACCEPTED", "VERDICT", "DataCheck"]


class DataCheckSpec(types.ComponentSpec):
    PARAMETERS: dict[str, ExecutionParameter] = {}
    INPUTS = {
        "plan": ChannelParameter(type=standard_artifacts.HyperParameters),
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "statistics": ChannelParameter(type=standard_artifacts.ExampleStatistics),
        "schema": ChannelParameter(type=standard_artifacts.Schema),
    }
    OUTPUTS = {"anomalies": ChannelParameter(type=standard_artifacts.ExampleAnomalies)}


class DataCheck(base_component.BaseComponent):
    """Compares the data with the last accepted data. It either accepts it or ends the run as `bad-data`.

    Put whatever trains under a `Cond` that the custom property VERDICT of `anomalies` equals ACCEPTED.
    """

    SPEC_CLASS = DataCheckSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        plan: types.BaseChannel,
        examples: types.BaseChannel,
        statistics: types.BaseChannel,
        schema: types.BaseChannel,
    ) -> None:
        super().__init__(
            DataCheckSpec(
                plan=plan,
                examples=examples,
                statistics=statistics,
                schema=schema,
                anomalies=types.Channel(type=standard_artifacts.ExampleAnomalies),
            )
        )
