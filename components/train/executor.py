"""Adapts training to TFX's artifacts."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import base_executor

from components import storage
from components.dataset import Dataset
from components.plan.run_plan import RunPlan
from components.train.export import SERVING_FOLDER
from components.train.trainer import train_and_export
from components.transform.figures import read_figures


class Executor(base_executor.BaseExecutor):
    def Do(
        self,
        input_dict: dict[str, list[types.Artifact]],
        output_dict: dict[str, list[types.Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        train_and_export(
            RunPlan.from_artifact(input_dict["plan"][0].uri),
            Dataset.from_artifact(input_dict["examples"][0].uri),
            read_figures(input_dict["transform_graph"][0].uri),
            storage.join(output_dict["model"][0].uri, SERVING_FOLDER),
            output_dict["model_run"][0].uri,
        )
