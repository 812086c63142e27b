"""The `cloud` section of the configuration, for the kubeflow and vertex engines."""

import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from components.config.section import Section
from components.gcp import machines
from components.io.documents import STORED

NodeName = Literal[
    "Plan",
    "ExampleGen",
    "StatisticsGen",
    "SchemaGen",
    "DataCheck",
    "Transform",
    "Trainer",
    "Evaluator",
    "Pusher",
]


def _shaped(pattern: str, example: str) -> Any:
    """Returns a validator for a name that reaches a cluster unescaped, and so must suit it."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            # After a full stop the value is not repeated. It may be the secret in place of its name.
            raise ValueError(f"should look like {example}.")
        return value

    return pydantic.AfterValidator(check)


Image = Annotated[str, _shaped(r"[a-z0-9][\w./:-]*(@sha256:[0-9a-f]{64})?", "registry.example/everlens:1")]
Endpoint = Annotated[
    str, _shaped(r"https?://[\w.:\[\]-]+(/[\w./~:%-]*)?", "https://kubeflow.example/pipeline")
]
Project = Annotated[str, _shaped(r"[a-z0-9][a-z0-9.:-]*", "my-project")]
Region = Annotated[str, _shaped(r"[a-z]+-[a-z]+\d+", "us-central1")]
Network = Annotated[
    str, _shaped(r"projects/\d+/global/networks/[a-z0-9-]+", "projects/PROJECT_NUMBER/global/networks/NAME")
]
Account = Annotated[str, _shaped(r"[a-z0-9][\w.@-]*", "everlens@my-project.iam.gserviceaccount.com")]
KubernetesName = Annotated[str, _shaped(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "everlens-data")]
SecretName = Annotated[str, _shaped(r"[\w.-]+", "everlens-webhook")]
MachineType = Annotated[str, _shaped(r"[a-z0-9]+(-[a-z0-9]+)+", "n1-standard-8")]
MountPath = Annotated[str, _shaped(r"(/\w[\w.-]*)+/?", "/data")]
LabelKey = Annotated[str, _shaped(r"([a-z0-9.-]+/)?[A-Za-z0-9][\w.-]*", "nvidia.com/gpu")]
LabelValue = Annotated[str, _shaped(r"([A-Za-z0-9][\w.-]*)?", "nvidia-l4")]


class Toleration(Section):
    """Lets a pod onto nodes with this taint. What is left out may be anything."""

    key: LabelKey
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class TrainingSettings(Section):
    """The Vertex AI CustomJob that the Trainer hands its job to."""

    machine_type: MachineType
    accelerator: str | None = None
    accelerator_count: PositiveInt | None = None
    tpu_topology: str | None = None
    nodes: PositiveInt = 1
    spot: bool = False
    max_hours: float = Field(24.0, ge=0.01, le=24 * 7)
    disk_gb: int = Field(100, ge=100, le=64_000)
    image: Image | None = None
    service_machine_type: MachineType = "n1-highcpu-16"
    endpoint: Endpoint | None = None

    @property
    def machine(self) -> machines.Machine:
        return machines.describe(
            self.machine_type, self.accelerator, self.accelerator_count, self.tpu_topology
        )

    @pydantic.model_validator(mode="after")
    def _offered_by_vertex(self, info: pydantic.ValidationInfo) -> "TrainingSettings":
        machine = self.machine
        if machine.is_tpu and self.nodes > 1:
            raise ValueError(
                "a TPU job has one replica, also on a pod; remove nodes and ask for a larger TPU"
            )
        if machine.is_pod and self.spot:
            raise ValueError("Vertex AI offers no Spot TPU pods; remove spot or take a single host")
        if machine.type in machines.SPOT_ONLY and not self.spot and info.context != STORED:
            raise ValueError(f"{machine.type} is not offered on demand; set spot, or take a3-highgpu-8g")
        if machine.is_tpu and self.image is None:
            raise ValueError("a TPU needs the Dockerfile's tpu image; set cloud.training.image")
        if machines.holds_accelerators(self.service_machine_type):
            raise ValueError(
                "the tf.data service runs on CPUs; choose a service_machine_type such as n1-highcpu-16"
            )
        return self


class CloudSettings(Section):
    image: Image | None = None
    endpoint: Endpoint | None = None
    project: Project | None = None
    region: Region | None = None
    network: Network | None = None
    service_account: Account | None = None

    namespace: KubernetesName | None = None
    # The zone in which the Kubeflow cluster reads every schedule: its cronScheduleTimezone.
    timezone: str = "UTC"
    # A ReadWriteMany claim that every Kubeflow task mounts.
    volume: KubernetesName | None = None
    mount_path: MountPath = "/data"
    # The name of a Kubernetes or Secret Manager secret, never the webhook's URL itself.
    webhook_secret: SecretName | None = None
    # The same kind of secret, with MLflow's variables.
    mlflow_secret: SecretName | None = None
    # A Kubernetes secret whose keys are the AWS_* variables.
    s3_secret: KubernetesName | None = None

    retries: int = Field(2, ge=0, le=10)
    cpus: dict[NodeName, PositiveFloat] = {}
    memory_gb: dict[NodeName, PositiveFloat] = {}
    node_selector: dict[NodeName, dict[LabelKey, LabelValue]] = {}
    tolerations: dict[NodeName, list[Toleration]] = {}
    # For the Trainer's own pod on Kubeflow.
    gpus: NonNegativeInt = 0

    training: TrainingSettings | None = None

    @pydantic.model_validator(mode="after")
    def _training_has_a_place(self) -> "CloudSettings":
        if self.training is None:
            return self
        missing = [f"cloud.{key}" for key in ("project", "region") if getattr(self, key) is None]
        if self.image is None and self.training.image is None:
            missing.append("cloud.image")
        if missing:
            raise ValueError(f"cloud.training also needs {' and '.join(missing)}")
        if self.gpus:
            raise ValueError("with cloud.training the Trainer's own pod only waits; remove cloud.gpus")
        return self

    def check_data_service(self, service: str | None) -> None:
        """Refuses a `train.tf_data_service` that the CustomJob could not reach."""
        if self.training is None or service is None:
            return
        if service == "managed" and self.training.machine.is_pod:
            raise ValueError(
                "train.tf_data_service: a TPU job cannot add a service pool, and a pod's hosts share no "
                "machine to run one on; give the address of a service in cloud.network"
            )
        if service != "managed" and self.network is None:
            raise ValueError(
                f"cloud.network: not set, so the training job cannot reach {service}; name the peered network"
            )
