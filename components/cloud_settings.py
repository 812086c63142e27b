"""The `cloud` section of the configuration, for the kubeflow and vertex engines."""

from components.section import Section


class CloudSettings(Section):
    image: str | None = None
    endpoint: str | None = None
    project: str | None = None
    region: str | None = None
