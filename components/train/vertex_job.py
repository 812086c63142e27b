"""The Vertex AI CustomJob for a training job, as the fields of its message."""

import hashlib
import urllib.parse
from typing import Any

from components.settings import Settings
from components.train.settings import MANAGED
from components.vertex_machines import Machine

_REPLICA = ["python3", "-m", "components.train.vertex_replica"]
_V5E_VARIABLES = {
    "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": "/lib/libtpu.so",
}


def display_name(job_location: str) -> str:
    """The same for every try of one run's Trainer, so that a retry finds the job."""
    return f"everlens-train-{hashlib.sha256(job_location.encode()).hexdigest()[:20]}"


def _machine_spec(machine: Machine) -> dict[str, Any]:
    fields = {
        "machine_type": machine.type,
        "accelerator_type": machine.accelerator,
        "accelerator_count": machine.count,
        "tpu_topology": machine.topology,
    }
    return {key: value for key, value in fields.items() if value}


def custom_job(settings: Settings, job_location: str, attempt: str) -> dict[str, Any]:
    cloud, training = settings.cloud, settings.cloud.training
    assert training is not None
    machine = training.machine

    variables = {"EVERLENS_TRAIN_ATTEMPT": attempt}
    if machine.is_tpu:
        variables["EVERLENS_TPU"] = "auto" if machine.is_pod else "local"
    if machine.topology:
        variables |= _V5E_VARIABLES
    # Vertex AI expands $(NAME) in arguments.
    command = [*_REPLICA, urllib.parse.quote(job_location, safe="/:")]

    def pool(machine: Machine, replicas: int, image: str | None) -> dict[str, Any]:
        container = {
            "image_uri": image,
            # A pod's base image has an entrypoint that starts its hosts, and a command would replace it.
            "args" if machine.is_pod else "command": command,
            "env": [{"name": name, "value": value} for name, value in variables.items()],
        }
        return {
            "machine_spec": _machine_spec(machine),
            "replica_count": replicas,
            "disk_spec": {"boot_disk_type": "pd-ssd", "boot_disk_size_gb": training.disk_gb},
            "container_spec": container,
        }

    image = training.image or cloud.image
    # A pool's position is its role: the chief, other trainers, reduction servers, and our service.
    pools = [pool(machine, 1, image), {}, {}, {}]
    if training.nodes > 1:
        pools[1] = pool(machine, training.nodes - 1, image)
    # A TPU job may have one pool only. There the training job runs the service on its own host.
    if settings.train.tf_data_service == MANAGED and not machine.is_tpu:
        dispatcher_and_workers = 1 + settings.train.service_workers
        pools[3] = pool(Machine(training.service_machine_type), dispatcher_and_workers, cloud.image or image)
    while not pools[-1]:
        pools.pop()

    spec: dict[str, Any] = {
        "worker_pool_specs": pools,
        "scheduling": {
            "timeout": {"seconds": round(training.max_hours * 3600)},
            "strategy": "SPOT" if training.spot else "STANDARD",
            # Synchronous training cannot take one restarted replica back in.
            "restart_job_on_worker_restart": True,
        },
    }
    if cloud.network:
        spec["network"] = cloud.network
    # Under the kubeflow engine, a name without @ is the Kubernetes account of the tasks.
    if cloud.service_account and "@" in cloud.service_account:
        spec["service_account"] = cloud.service_account
    return {"display_name": display_name(job_location), "job_spec": spec}
