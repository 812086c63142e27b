"""The stages' artifacts as TFX sees them. It is the only module here that imports TFX."""

from typing import Any

from tfx import types
from tfx.types.component_spec import ChannelParameter

from components.artifacts.evaluation import Verdict
from components.artifacts.model_card import SERVING_FOLDER
from components.io import storage

# An executor's inputs or outputs, by channel.
Artifacts = dict[str, list[types.Artifact]]


class Spec(types.ComponentSpec, validate=False):  # type: ignore[call-arg]
    """A component's spec that makes its own output channels."""

    PARAMETERS: dict[str, Any] = {}

    def __init__(self, **given: Any) -> None:
        outputs = {name: types.Channel(type=output.type) for name, output in self.OUTPUTS.items()}
        super().__init__(**given, **outputs)


def channels(**artifact_types: type[types.Artifact]) -> dict[str, ChannelParameter]:
    return {name: ChannelParameter(type=artifact_type) for name, artifact_type in artifact_types.items()}


def export_dir(model: types.Artifact) -> str:
    return storage.join(model.uri, SERVING_FOLDER)


def show_metrics(artifact: types.Artifact, verdict: Verdict) -> None:
    """Custom properties are what the pages of Kubeflow and Vertex AI display."""
    for name, value in verdict.metrics().items():
        artifact.set_float_custom_property(name, float(value))
