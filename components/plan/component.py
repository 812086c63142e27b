"""The Plan component."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.data_types import RuntimeParameter
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from components.plan.executor import Executor
from components.settings import Settings


class PlanSpec(types.ComponentSpec):
    PARAMETERS = {
        "settings": ExecutionParameter(type=str),
        "source": ExecutionParameter(type=str, optional=True),
        "root": ExecutionParameter(type=str, optional=True),
        "epochs": ExecutionParameter(type=str, optional=True),
        "force": ExecutionParameter(type=int, optional=True),
        "run_id": ExecutionParameter(type=str, optional=True),
    }
    INPUTS: dict[str, ChannelParameter] = {}
    OUTPUTS = {"plan": ChannelParameter(type=standard_artifacts.HyperParameters)}


class Plan(base_component.BaseComponent):
    """Lists the source, pins the served model and decides whether anything changed.

    The keyword arguments are run parameters. Each overrides `settings` unless it is empty.
    """

    SPEC_CLASS = PlanSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        settings: Settings,
        *,
        source: str | RuntimeParameter | None = None,
        root: str | RuntimeParameter | None = None,
        epochs: str | RuntimeParameter | None = None,
        force: int | RuntimeParameter | None = None,
        run_id: str | RuntimeParameter | None = None,
    ) -> None:
        super().__init__(
            PlanSpec(
                settings=settings.model_dump_json(),
                source=source,
                root=root,
                epochs=epochs,
                force=force,
                run_id=run_id,
                plan=types.Channel(type=standard_artifacts.HyperParameters),
            )
        )
