"""A root's runs, as those of an MLflow experiment."""

import datetime
import itertools
import os
import tempfile

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from components.artifacts.result import RESULT_FILE, RunResult
from components.errors import EverlensError
from components.io import storage
from components.io.root import Root
from components.registry import serving
from components.registry.versions import VersionRecord
from components.runs import outcomes
from components.runs.report.page import REPORT_FILE
from components.runs.tracking import fields, plans
from components.settings import Settings

ROOT_TAG = "everlens.root"
RUN_TAG = "everlens.run"
# When the result was recorded. It is set last, so it shows that all of that result is logged.
_RESULT_TAG = "everlens.finished"
_DESCRIPTION_TAG = "mlflow.note.content"


def _milliseconds(time: datetime.datetime) -> int:
    return round(time.timestamp() * 1000)


def project_name(root: Root) -> str:
    """Returns the name that the newest run had."""
    if settings := plans.newest_settings(root):
        return settings.name
    default = Settings.model_fields["name"].default
    served = serving.served_model(root)
    return VersionRecord.of(served.model_dir).configuration.get("name", default) if served else default


class Experiment:
    def __init__(self, client: MlflowClient, root: Root, project: str) -> None:
        self._client = client
        self._root = root
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or project
        existing = client.get_experiment_by_name(name)
        if existing and existing.lifecycle_stage != "active":
            raise EverlensError(
                f"its experiment {name} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME."
            )
        self._id = existing.experiment_id if existing else client.create_experiment(name)

    def _logged(self, run: str, view: int) -> list[Run]:
        found = self._client.search_runs([self._id], f"tags.`{RUN_TAG}` = '{run}'", view)
        return [logged for logged in found if logged.data.tags.get(ROOT_TAG) == self._root.location]

    def _is_new(self, result: RunResult) -> bool:
        # What somebody has deleted there stays deleted.
        logged = self._logged(result.run or "", ViewType.ALL)
        return all(run.data.tags.get(_RESULT_TAG) != result.finished.isoformat() for run in logged)

    def run(self, run: str, started: datetime.datetime) -> Run:
        """Returns MLflow's run for one of the root's, and creates it if need be."""
        if logged := self._logged(run, ViewType.ACTIVE_ONLY):
            return logged[0]
        tags = {ROOT_TAG: self._root.location, RUN_TAG: run}
        return self._client.create_run(self._id, _milliseconds(started), tags, run_name=run)

    def _log_files(self, run_id: str, result: RunResult) -> None:
        report = self._root.runs(result.run or "", REPORT_FILE)
        with tempfile.TemporaryDirectory(prefix="everlens-") as folder:
            result.save(os.path.join(folder, RESULT_FILE))
            if storage.exists(report):
                storage.copy_file(report, os.path.join(folder, REPORT_FILE))
            self._client.log_artifacts(run_id, folder)

    def _in_full(self, result: RunResult) -> RunResult:
        """Returns the result with what a local run adds in its own folder, and without any login."""
        stored = outcomes.stored_result(self._root, result.run or "")
        if stored and stored.finished == result.finished:
            result = stored
        texts = {"reason": fields.text(result.reason), "warnings": list(map(fields.text, result.warnings))}
        return result.model_copy(update=texts)

    def _log(self, result: RunResult) -> None:
        assert result.run
        plan = plans.plan_of(self._root, result.run)
        run_id = self.run(result.run, plan.started if plan else result.finished).info.run_id
        finished = _milliseconds(result.finished)
        described = result.model_dump(include={"outcome", "version", "model", "task"}, exclude_none=True)
        tags = {f"everlens.{name}": fields.text(value) for name, value in described.items()}
        tags[_DESCRIPTION_TAG] = result.reason
        parameters = fields.parameters(plan.settings) if plan else {}
        self._client.log_batch(
            run_id,
            metrics=[Metric(name, value, finished, 0) for name, value in fields.metrics(result).items()],
            params=list(itertools.starmap(Param, parameters.items())),
            tags=list(itertools.starmap(RunTag, tags.items())),
            synchronous=True,
        )
        self._log_files(run_id, result)
        status = "FAILED" if result.outcome in ("failed", "invalid") else "FINISHED"
        self._client.set_terminated(run_id, status, finished)
        self._client.set_tag(run_id, _RESULT_TAG, result.finished.isoformat(), synchronous=True)

    def log_new_runs(self) -> None:
        """Logs the results since the last that is there, the oldest first. A promotion renews its run's."""
        history = outcomes.run_history(self._root).newest_first()
        new = list(itertools.takewhile(self._is_new, (result for result in history if result.run)))
        for result in reversed(new):
            self._log(self._in_full(result))
