"""The `data` section of the configuration."""

import re
from typing import Annotated

import pydantic

from components.ingest.sources.entry import class_name
from components.section import Auto, Location, Section

# YAML reads the class `7` as a number.
ClassName = Annotated[
    str, pydantic.Field(min_length=1, coerce_numbers_to_str=True), pydantic.AfterValidator(class_name)
]
Share = Annotated[float, pydantic.Field(gt=0, le=0.5)]


class DataSettings(Section):
    source: Location
    stored_size: pydantic.PositiveInt | Auto = "auto"
    test_share: Share | Auto = "auto"
    validation_share: Share | Auto = "auto"
    group_pattern: str | None = None
    rename: dict[ClassName, ClassName] = {}
    retire: list[ClassName] = []

    @pydantic.field_validator("group_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}") from None
        return pattern
