"""A root's published versions, as those of a model in MLflow's registry."""

import os
import re
import tempfile

import yaml
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from components.errors import EverlensError
from components.io import storage
from components.io.root import Root
from components.registry import serving
from components.registry.serving import Event
from components.registry.versions import VersionRecord, copy_model, damage
from components.runs.tracking import fields
from components.runs.tracking.experiment import ROOT_TAG, RUN_TAG, Experiment

# MLflow's usual name for the version in production.
ALIAS = "champion"
VERSION_TAG = "everlens.version"
_ARTIFACT = "model"
_SAVED_MODEL = "saved_model"
# On a run, once its model's files are all there.
_UPLOADED_TAG = "everlens.model_uploaded"
# With this, `mlflow.tensorflow.load_model` gives the signature that takes image files.
_DESCRIPTION = {
    "flavors": {
        "tensorflow": {
            "saved_model_dir": _SAVED_MODEL,
            "meta_graph_tags": ["serve"],
            "signature_def_key": "serving_default",
        }
    }
}
# A version's number in the root, and its run. A root that was started afresh gives out its numbers again.
_Key = tuple[str, str]


def _key(event: Event) -> _Key:
    return str(event.version), event.run or ""


class RegisteredModel:
    def __init__(self, client: MlflowClient, root: Root, project: str, experiment: Experiment) -> None:
        self._client = client
        self._root = root
        self._name = re.sub("[/:]", "-", project)
        self._experiment = experiment

    def _require_own(self) -> None:
        """Raises EverlensError unless the model is this root's, since its alias may be in production."""
        try:
            model = self._client.get_registered_model(self._name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            model = self._client.create_registered_model(self._name, {ROOT_TAG: self._root.location})
        if model.tags.get(ROOT_TAG) != self._root.location:
            raise EverlensError(
                f"the runs are logged, but its model {self._name} is not this root's, so no version was "
                f"registered. Give the project another `name`, or set that model's tag {ROOT_TAG} to "
                f"{self._root.location}."
            )

    def _registered(self) -> dict[_Key, str]:
        """Returns MLflow's number of each version that came from this root."""
        quoted = f'"{self._name}"' if "'" in self._name else f"'{self._name}'"
        numbers = {}
        token = None
        while True:
            page = self._client.search_model_versions(f"name = {quoted}", 1000, page_token=token)
            for version in page:
                numbers[version.tags.get(VERSION_TAG, ""), version.tags.get(RUN_TAG, "")] = version.version
            token = page.token
            if not token:
                return numbers

    def _upload(self, model_dir: str, run: Run) -> None:
        with tempfile.TemporaryDirectory(prefix="everlens-") as folder:
            copy_model(model_dir, os.path.join(folder, _SAVED_MODEL), VersionRecord.of(model_dir))
            storage.write_bytes(os.path.join(folder, "MLmodel"), yaml.safe_dump(_DESCRIPTION).encode())
            self._client.log_artifacts(run.info.run_id, folder, _ARTIFACT)
        self._client.set_tag(run.info.run_id, _UPLOADED_TAG, "true", synchronous=True)

    def _register(self, event: Event) -> str | None:
        """Returns MLflow's number for the version, or None if its files are gone."""
        assert event.run
        run = self._experiment.run(event.run, event.time)
        if run.info.status == "RUNNING":
            # It stands in for one that was deleted there, only to hold the model.
            self._client.set_terminated(run.info.run_id)
        # A rollback's version is a copy of its run's model.
        if _UPLOADED_TAG not in run.data.tags:
            model_dir = serving.waiting_folder(self._root, event) or self._root.serving(event.version)
            if damage(model_dir):
                return None
            self._upload(model_dir, run)
        tags = {VERSION_TAG: str(event.version), RUN_TAG: event.run, "everlens.action": event.action}
        source = f"{run.info.artifact_uri}/{_ARTIFACT}"
        created = self._client.create_model_version(
            self._name, source, run.info.run_id, tags, description=fields.text(event.reason)
        )
        return created.version

    def _register_new(self, publications: list[Event]) -> dict[_Key, str]:
        """Registers those since the last that is there, and returns MLflow's numbers of all."""
        numbers = self._registered()
        new = []
        for event in publications:
            if _key(event) in numbers:
                break
            new.append(event)
        for event in reversed(new):
            if number := self._register(event):
                numbers[_key(event)] = number
        return numbers

    def _follow_once(self) -> None:
        # Read first, so that the history holds its version.
        _, served = serving.current(self._root)
        events = serving.history(self._root).newest_first()
        publications = [event for event in events if event.incoming and event.run]
        if not publications:
            return
        self._require_own()
        numbers = self._register_new(publications)
        wanted = [_key(event) for event in publications if served and event.version == served.version]
        if wanted and wanted[0] in numbers:
            self._client.set_registered_model_alias(self._name, ALIAS, numbers[wanted[0]])
        elif ALIAS in self._client.get_registered_model(self._name).aliases:
            # It would name a version that is no longer served.
            self._client.delete_registered_model_alias(self._name, ALIAS)

    def follow_the_root(self) -> None:
        """Registers the new versions and moves the alias, again if the served model changed meanwhile."""
        seen = None
        while seen != (newest := serving.history(self._root).newest_number()):
            seen = newest
            self._follow_once()
