"""Adapts the evaluation to TFX's artifacts."""

from typing import Any

from tfx import types
from tfx.components.evaluator import constants
from tfx.dsl.components.base import base_beam_executor
from tfx.utils import path_constants

from components import progress, storage
from components.dataset import Dataset
from components.evaluate import evaluation
from components.evaluate.evaluating import evaluate
from components.evaluate.verdict import Verdict
from components.plan.run_plan import RunPlan
from components.train import summary
from components.wording import counted, percent


def export_dir(model: types.Artifact) -> str:
    return storage.join(model.uri, path_constants.SERVING_MODEL_DIR)


def show_metrics(artifact: types.Artifact, verdict: Verdict) -> None:
    """Custom properties are what the pages of Kubeflow and Vertex AI display."""
    for name, value in verdict.metrics().items():
        artifact.set_float_custom_property(name, float(value))


class Executor(base_beam_executor.BaseBeamExecutor):
    def Do(
        self,
        input_dict: dict[str, list[types.Artifact]],
        output_dict: dict[str, list[types.Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        [model], [model_run] = input_dict["model"], input_dict["model_run"]
        [blessing], [tfma_evaluation] = output_dict["blessing"], output_dict["evaluation"]
        found = evaluate(
            self._make_beam_pipeline(),
            RunPlan.from_artifact(input_dict["plan"][0].uri),
            Dataset.from_artifact(input_dict["examples"][0].uri),
            export_dir(model),
            summary.TrainingSummary.load(storage.join(model_run.uri, summary.FILE_NAME)),
            tfma_evaluation.uri,
        )
        found.save(storage.join(blessing.uri, evaluation.FILE_NAME))

        verdict = found.verdict
        blessed = verdict.outcome == "promoted"
        marks = {True: constants.BLESSED_FILE_NAME, False: constants.NOT_BLESSED_FILE_NAME}
        storage.remove(storage.join(blessing.uri, marks[not blessed]))
        storage.write_bytes(storage.join(blessing.uri, marks[blessed]), b"")
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY, int(blessed))
        blessing.set_string_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, model.uri)
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY, model.id)
        blessing.set_string_custom_property("verdict", verdict.outcome)
        blessing.set_string_custom_property("reason", verdict.reason)
        show_metrics(blessing, verdict)
        progress.note(f"{percent(verdict.accuracy)} on {counted(verdict.test_images, 'test image')}")
