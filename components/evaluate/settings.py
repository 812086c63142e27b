"""The `gate` section of the configuration."""

from typing import Annotated

import pydantic

from components.section import Auto, Location, Section


class GateSettings(Section):
    min_accuracy: Annotated[float, pydantic.Field(ge=0, le=1)] | Auto = "auto"
    margin: float = pydantic.Field(0.02, gt=0, lt=1)
    must_pass: Location | None = None
