"""Brings the webhook's URL from the cluster's secret into the task's environment."""

import os

from components import cloud_calls, google_api, progress, webhook
from components.errors import EverlensError
from pipeline.engines.task import Task


def _from_secret_manager(name: str, endpoint: str) -> str:
    from google.cloud import secretmanager_v1

    client = google_api.connect(secretmanager_v1.SecretManagerServiceClient, endpoint)
    service = google_api.service("Secret Manager", endpoint, "roles/secretmanager.secretAccessor")
    secret = service.call(
        lambda: client.access_secret_version(name=name, retry=None, timeout=cloud_calls.REQUEST_SECONDS)
    )
    return secret.payload.data.decode(errors="replace").replace("\0", "")


def load(task: Task) -> None:
    """Only warns when it cannot: a webhook never fails a run."""
    if task.webhook_secret is None or os.environ.get(webhook.URL_VARIABLE):
        return
    if task.engine == "kubeflow":
        # Kubernetes sets the variable itself.
        progress.warn(f"No webhook is called: there is no secret {task.webhook_secret} with a key `url`.")
        return
    try:
        endpoint = task.secrets_endpoint or "https://secretmanager.googleapis.com"
        os.environ[webhook.URL_VARIABLE] = _from_secret_manager(task.webhook_secret, endpoint)
    except EverlensError as error:
        progress.warn(f"No webhook is called: {task.webhook_secret} cannot be read. {error}")
