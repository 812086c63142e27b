"""Refuses a configuration that a cluster could not run, before anything is compiled or sent."""

import re

from components.config.cloud import CloudSettings
from components.config.no_secrets import refuse_secrets
from components.config.train import MANAGED, WEIGHTS_BY_NAME
from components.errors import InvalidError
from components.io import storage
from components.settings import Settings
from pipeline.engines.cluster.interface import ClusterEngine

_IN_VALID_BUCKET = re.compile(r"\w+://[a-z0-9][a-z0-9._-]+[a-z0-9](/.*)?", re.DOTALL)
_ON_EVERY_MACHINE = re.compile(r"grpc://(localhost|127\.[\d.]+|\[::1\]):\d+")


def check_root(root: str) -> None:
    """Refuses a root that cannot stand in an artifact's address, where nothing can be escaped."""
    refuse_secrets({"root": root})
    if special := re.search(r"[][*?\\%{}$]", root):
        raise InvalidError(
            f"root: on a cluster, the {special[0]} in {root} would be read as a pattern or a placeholder. "
            "Choose a root without [ ] * ? % { } $ or a backslash."
        )


def _locations(settings: Settings) -> dict[str, str]:
    if settings.data.source.startswith("tfds://"):
        raise InvalidError(
            f"data.source: {settings.data.source} would be downloaded into one task's own disk. "
            "Prepare the data set in a bucket or on the volume, and name its version's folder."
        )
    locations = {"root": settings.root, "data.source": settings.data.source}
    if settings.data.images:
        locations["data.images"] = settings.data.images
    locations |= {f"data.labels[{place}]": location for place, location in enumerate(settings.data.labels)}
    if settings.model.weights not in WEIGHTS_BY_NAME:
        locations["model.weights"] = settings.model.weights
    if settings.gate.must_pass:
        locations["gate.must_pass"] = settings.gate.must_pass
    return locations


def _check_location(key: str, location: str, settings: Settings, engine: ClusterEngine) -> None:
    """Refuses a location that some machine of the run could not reach."""
    cloud = settings.cloud
    is_remote = storage.is_remote(location)
    if is_remote and not _IN_VALID_BUCKET.fullmatch(location):
        scheme = location.partition("://")[0]
        raise InvalidError(f"{key}: {location} names no valid bucket. Write {scheme}://BUCKET/FOLDER.")
    if location.startswith("gs://"):
        return
    if engine == "vertex":
        raise InvalidError(f"{key}: Vertex AI cannot reach {location}. Use a gs:// address.")
    if key == "root" and cloud.training:
        raise InvalidError(f"root: the Vertex AI training job cannot reach {location}. Use a gs:// address.")
    if key.startswith(("root", "data.")) and "dataflow" in settings.beam_runner:
        raise InvalidError(f"{key}: Dataflow's workers cannot reach {location}. Use a gs:// address.")
    mount = cloud.mount_path.rstrip("/")
    is_mounted = cloud.volume and f"{location}/".startswith(f"{mount}/")
    if not (is_mounted or is_remote):
        volume = "" if cloud.volume else ", with a ReadWriteMany claim in cloud.volume"
        raise InvalidError(
            f"{key}: the cluster cannot reach {location}. "
            f"Use an s3:// or gs:// address, or a path under {mount}{volume}."
        )


def _check_vertex_keys(cloud: CloudSettings) -> None:
    if cloud.gpus:
        raise InvalidError(
            "cloud.gpus is for Kubeflow. On Vertex AI, describe the machine under cloud.training."
        )
    if cloud.node_selector or cloud.tolerations:
        raise InvalidError("cloud.node_selector and cloud.tolerations are for Kubeflow. Remove them.")
    if cloud.s3_secret:
        raise InvalidError("cloud.s3_secret is for Kubeflow. Remove it.")
    if cloud.webhook_secret and cloud.project is None:
        raise InvalidError("cloud.project: not set, and cloud.webhook_secret is looked up in it.")
    if cloud.mlflow_secret and cloud.project is None:
        raise InvalidError("cloud.project: not set, and cloud.mlflow_secret is looked up in it.")


def check(settings: Settings, engine: ClusterEngine) -> None:
    cloud = settings.cloud
    if cloud.image is None:
        raise InvalidError(
            "cloud.image: not set. Build the Dockerfile, push the image to a registry, and name it."
        )
    for key, location in _locations(settings).items():
        _check_location(key, location, settings, engine)
    if cloud.training and cloud.training.machine.has_gpus and cloud.training.image is None:
        raise InvalidError(
            "cloud.training.image: not set, and a GPU needs the Dockerfile's gpu image. "
            "Name it there, even if cloud.image is the same."
        )
    check_root(settings.root)
    service = settings.train.tf_data_service
    if service not in (None, MANAGED) and _ON_EVERY_MACHINE.fullmatch(str(service)):
        raise InvalidError(
            f"train.tf_data_service: on a cluster, {service} is the task's own machine. "
            "Give the dispatcher's address there, or `managed`."
        )
    if engine == "vertex":
        _check_vertex_keys(cloud)
