"""The `gate` section of the configuration."""

from typing import Annotated

import pydantic

from components.config.data import ClassName
from components.config.section import Auto, Location, Section

Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Margin = Annotated[float, pydantic.Field(gt=0, lt=1)] | Auto


class GateSettings(Section):
    min_accuracy: Share | Auto = "auto"
    # One floor for every class, or one by class name.
    min_recall: Share | dict[ClassName, Share] | None = None
    # A number can only narrow the margin that `auto` gives.
    margin: Margin = "auto"
    max_recall_loss: Share = 0.1
    # By class name, for classes that need another limit than `max_recall_loss`.
    class_limits: dict[ClassName, Share] = {}
    min_new_class_recall: Share = 0.5
    must_pass: Location | None = None
