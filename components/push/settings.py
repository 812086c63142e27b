"""The `operations` section of the configuration. Nothing in it affects a run's result."""

import pydantic

from components.section import Section


class OperationsSettings(Section):
    clean_after_run: bool = False
    keep: pydantic.PositiveInt = 5
