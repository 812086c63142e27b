"""Adapts ingest to TFX's artifacts."""

from typing import Any

from tfx import types
from tfx.dsl.components.base import base_beam_executor
from tfx.types import artifact_utils

from components import progress, records
from components.ingest import artifacts, ingestion
from components.ingest.beam_tasks import beam_runner
from components.plan.run_plan import RunPlan


class Executor(base_beam_executor.BaseBeamExecutor):
    def Do(
        self,
        input_dict: dict[str, list[types.Artifact]],
        output_dict: dict[str, list[types.Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        [examples], [summaries] = output_dict["examples"], output_dict["summaries"]
        runner = beam_runner(self._make_beam_pipeline)
        ingested = ingestion.ingest(RunPlan.from_artifact(input_dict["plan"][0].uri), runner)
        for warning in ingested.warnings:
            progress.warn(warning)
        dataset = ingestion.write_records(ingested, runner)
        artifacts.write_examples(ingested, dataset, examples.uri)
        artifacts.write_summaries(ingested.account.proposed, summaries.uri)

        for artifact in (examples, summaries):
            artifact.split_names = artifact_utils.encode_split_names(list(records.SPLITS))
        examples.set_int_custom_property("decoded", ingested.decoded)
        sizes = ", ".join(f"{split.count:,} {name}" for name, split in dataset.splits.items())
        progress.note(f"{sizes}; {ingested.decoded:,} decoded")
