"""What the compiler tells the entrypoint about its task."""

import re

import pydantic

from pipeline.engines.cluster import ClusterEngine

PLANNER = "Plan"
# The output that the cluster's pages show as metrics.
VERDICT_OUTPUT = "verdict"


def inert_json(text: str) -> str:
    """The same JSON, holding nothing that KFP, Argo, Kubernetes or Vertex AI would expand."""
    # Neither `{{` nor `$` occurs outside a JSON string.
    return re.sub(r"\{(?=\{)|\$", lambda match: f"\\u{ord(match[0]):04x}", text)


def property_parameter(output: str, custom_property: str) -> str:
    """Names the output parameter that repeats an artifact's property, for a condition to read."""
    return f"{output}-{custom_property}"


class Task(pydantic.BaseModel):
    # Also keeps the tasks' arguments distinct: KFP takes two with equal arguments for one component.
    node: str
    engine: ClusterEngine
    tries: int = 1
    beam_args: list[str] = []
    webhook_secret: str | None = None
    secrets_endpoint: str | None = None
