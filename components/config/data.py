"""The `data` section of the configuration."""

import codecs
import os
import re
from typing import Annotated, Any, Literal

import pydantic

from components.config.section import Auto, Location, Section, absolute, reachable
from components.io import storage
from components.io.text import class_name

# YAML reads the class `7` as a number.
ClassName = Annotated[
    str, pydantic.Field(min_length=1, coerce_numbers_to_str=True), pydantic.AfterValidator(class_name)
]
Share = Annotated[float, pydantic.Field(gt=0, le=0.5)]
ColumnName = Annotated[str, pydantic.Field(min_length=1, coerce_numbers_to_str=True)]
# They decide which images and labels there are, and the data's fingerprint covers those.
READING_KEYS = {"source", "labels", "images", "columns", "label_pattern", "exclude", "find_masks"}


class DataSettings(Section):
    source: Annotated[str, pydantic.BeforeValidator(absolute)]
    # Files, or folders of them, with more labels and with corrections.
    labels: list[Location] = []
    # Where a manifest's images lie, if not beside it.
    images: Location | None = None
    # A column of None is not looked for.
    columns: dict[Literal["path", "label", "split", "group"], ColumnName | None] = {}
    label_pattern: str | None = None
    exclude: list[Annotated[str, pydantic.Field(min_length=1)]] = []
    # Off, a file that looks like another image's mask is an image like any other.
    find_masks: bool = True
    bits: Annotated[int, pydantic.Field(ge=8, le=16)] | Auto = "auto"
    # The values that are black and white in a float or 32-bit file.
    value_range: list[float] | Auto = "auto"
    encoding: str | None = None
    stored_size: pydantic.PositiveInt | Auto = "auto"
    test_share: Share | Auto = "auto"
    validation_share: Share | Auto = "auto"
    group_pattern: str | None = None
    group_related: bool = True
    rename: dict[ClassName, ClassName] = {}
    retire: list[ClassName] = []

    @pydantic.field_validator("source")
    @classmethod
    def _in_reach(cls, source: str) -> str:
        return source if source.startswith("tfds://") else reachable(source)

    @pydantic.field_validator("labels", "exclude", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | os.PathLike) else given or []

    @pydantic.field_validator("value_range")
    @classmethod
    def _rises(cls, value_range: Any) -> Any:
        if value_range != "auto" and (len(value_range) != 2 or value_range[0] >= value_range[1]):
            raise ValueError("should be the lowest value and then a higher one, such as [0, 100]")
        return value_range

    @pydantic.field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("should name a text encoding, such as utf-8, cp1250 or shift_jis") from None
        return encoding and codecs.lookup(encoding).name

    @pydantic.field_validator("group_pattern", "label_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}") from None
        return pattern

    def for_source(self, source: str) -> "DataSettings":
        """Another source has its own images, and its names give no labels if it is a manifest."""
        if source == self.source:
            return self
        pattern = (
            self.label_pattern if not source.startswith("tfds://") and storage.is_folder(source) else None
        )
        return self.model_copy(update={"source": source, "images": None, "label_pattern": pattern})
