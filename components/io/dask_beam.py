"""Beam's runner for Dask, with a client that is closed. Beam imports it by name."""

from typing import Any

from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.runner import PipelineResult


class _FinishedResult(PipelineResult):
    def wait_until_finish(self, duration: int | None = None) -> str:
        return self.state


class ClosingDaskRunner(DaskRunner):
    """Beam closes none of its clients, and one that outlives its scheduler prints a traceback at exit."""

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        running = super().run_pipeline(pipeline, options)
        with running.client:
            return _FinishedResult(running.wait_until_finish())
