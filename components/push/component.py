"""The Pusher component."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.push.executor import Executor


class PusherSpec(types.ComponentSpec):
    PARAMETERS: dict[str, ExecutionParameter] = {}
    INPUTS = {
        "plan": ChannelParameter(type=standard_artifacts.HyperParameters),
        "model": ChannelParameter(type=standard_artifacts.Model),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }
    OUTPUTS = {"pushed_model": ChannelParameter(type=standard_artifacts.PushedModel)}


class Pusher(base_component.BaseComponent):
    """Publishes a blessed model as the next version, keeps a refused one for `promote`, and ends the run."""

    SPEC_CLASS = PusherSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self, *, plan: types.BaseChannel, model: types.BaseChannel, blessing: types.BaseChannel
    ) -> None:
        pushed_model = types.Channel(type=standard_artifacts.PushedModel)
        super().__init__(PusherSpec(plan=plan, model=model, blessing=blessing, pushed_model=pushed_model))
