"""The whole configuration. Each section is defined beside the component that uses it."""

import re

import pydantic

from components.cloud_settings import CloudSettings
from components.evaluate.settings import GateSettings
from components.ingest.settings import DataSettings
from components.push.settings import OperationsSettings
from components.root import Root
from components.section import Location, Section
from components.train.settings import ModelSettings, TrainSettings

DEFAULT_ROOT = "./everlens-out"


class Settings(Section):
    name: str = pydantic.Field("everlens", min_length=1)
    root: Location = pydantic.Field(DEFAULT_ROOT, validate_default=True)
    data: DataSettings
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    gate: GateSettings = GateSettings()
    operations: OperationsSettings = OperationsSettings()
    cloud: CloudSettings = CloudSettings()
    # Flags for the Beam pipelines inside the components, such as --runner=DataflowRunner.
    beam_args: list[str] = []

    @property
    def beam_runner(self) -> str:
        """In lower case, as Beam takes any spelling. The last flag wins."""
        return ["", *re.findall(r"--runner[= ](\S+)", " ".join(self.beam_args))][-1].lower()

    @pydantic.model_validator(mode="after")
    def _service_in_reach(self) -> "Settings":
        self.cloud.check_data_service(self.train.tf_data_service)
        return self

    @pydantic.model_validator(mode="after")
    def _images_are_safe(self) -> "Settings":
        for key, location in (("data.source", self.data.source), ("gate.must_pass", self.gate.must_pass)):
            if location and Root(self.root).owns(location):
                raise ValueError(f"{key}: {location} lies where the root is cleaned. Choose another root")
        return self
