"""Adapts training to TFX's artifacts."""

from typing import Any

from tfx.dsl.components.base import base_executor

from components.artifacts.channels import Artifacts, export_dir
from components.artifacts.dataset import Dataset
from components.artifacts.figures import read_figures
from components.artifacts.plan import RunPlan
from components.train.trainer import train_and_export


class Executor(base_executor.BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        train_and_export(
            RunPlan.from_artifact(input_dict["plan"][0].uri),
            Dataset.from_artifact(input_dict["examples"][0].uri),
            read_figures(input_dict["transform_graph"][0].uri),
            export_dir(output_dict["model"][0]),
            output_dict["model_run"][0].uri,
        )
