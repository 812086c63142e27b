"""The `data` section of the configuration."""

import pydantic

from components.section import Auto, Location, Section


class DataSettings(Section):
    source: Location
    stored_size: pydantic.PositiveInt | Auto = "auto"
