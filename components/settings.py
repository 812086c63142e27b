"""The whole configuration. Its larger sections are in `components.config`."""

import re
from collections.abc import Mapping
from typing import Any

import pydantic

from components.config.cloud import CloudSettings
from components.config.data import DataSettings
from components.config.decide import DecideSettings
from components.config.gate import GateSettings
from components.config.no_secrets import refuse_secrets
from components.config.section import Location, Section
from components.config.train import MANAGED, ModelSettings, TrainSettings
from components.io import storage
from components.io.documents import STORED
from components.io.root import Root

DEFAULT_ROOT = "./everlens-out"


class OperationsSettings(Section):
    """Nothing in it affects a run's model, or the gate's verdict."""

    # A candidate that passes is held until `promote`.
    approve: bool = False
    clean_after_run: bool = False
    keep: pydantic.PositiveInt = 5


class Settings(Section):
    """All that `everlens.yaml` can say, checked and frozen. A bad value raises pydantic's ValidationError.

    A value that may hold a secret raises InvalidError, which does not repeat it.

    Args:
        name, root: The project's name, and the folder or bucket that holds all that it writes.
        data, model, train, decide, gate, operations, cloud: One mapping each: see
            docs/reference/configuration.md.
        beam_args: Flags for the Beam pipelines inside the components, such as --runner=DataflowRunner.
    Example:
        Settings(root="out", data={"source": "photos"}, train={"epochs": 3})
    """

    name: str = pydantic.Field("everlens", min_length=1)
    root: Location = pydantic.Field(DEFAULT_ROOT, validate_default=True)
    data: DataSettings
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    decide: DecideSettings = DecideSettings()
    gate: GateSettings = GateSettings()
    operations: OperationsSettings = OperationsSettings()
    cloud: CloudSettings = CloudSettings()
    beam_args: list[str] = []

    @property
    def beam_runner(self) -> str:
        """Returns the runner's name in lower case, as Beam takes any spelling. The last flag wins."""
        runners = re.findall(r"--runner[= ](\S+)", " ".join(self.beam_args))
        return runners[-1].lower() if runners else ""

    @property
    def uses_dask(self) -> bool:
        return "dask" in self.beam_runner

    @property
    def has_remote_workers(self) -> bool:
        """Returns whether Beam's workers may be on other machines."""
        return any(name in self.beam_runner for name in ("dask", "dataflow", "flink", "spark"))

    @pydantic.model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, fields: Any, info: pydantic.ValidationInfo) -> Any:
        if isinstance(fields, Mapping) and info.context != STORED:
            refuse_secrets(fields)
        return fields

    @pydantic.model_validator(mode="after")
    def _root_in_reach(self) -> "Settings":
        if storage.tensorflow_can_open(self.root):
            return self
        if self.train.tf_data_service not in (None, MANAGED):
            raise ValueError(
                "train.tf_data_service: the service's workers cannot read an s3:// root. "
                "Use `managed`, or a root on a shared volume"
            )
        if self.cloud.training:
            raise ValueError("root: the Vertex AI training job cannot reach S3. Use a gs:// address")
        return self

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
