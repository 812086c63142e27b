"""Keeps secrets out of the configuration, which is copied into plans, specs and published models."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from components.config.beam_flags import unsafe_flags
from components.errors import InvalidError
from components.io.credentials import has_credentials

_WHY = "The configuration is stored with every run, so it may hold no secret."
_BUCKET_KEYS = (
    "Give S3's keys in the variables AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or on "
    "Kubeflow in the secret that cloud.s3_secret names. Google Cloud uses the machine's own account."
)
_ADVICE = {
    "cloud.endpoint": "Give Kubeflow's token in the variable EVERLENS_KFP_TOKEN.",
    "cloud.image": "Give the cluster a pull secret for the registry.",
    "cloud.mlflow_secret": "Store the address in a Kubernetes or Secret Manager secret, and give its name.",
    "cloud.webhook_secret": "Store the URL in a Kubernetes or Secret Manager secret, and give its name.",
    "model.weights": "Download the file, and give its path.",
    "train.tf_data_service": "The service takes no login.",
}


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields all the text in a configuration that has not been validated yet, with each piece's key."""
    if isinstance(value, Mapping | pydantic.BaseModel):
        for name, inner in dict(value).items():
            yield from _texts(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple | set | frozenset):
        for inner in value:
            yield from _texts(inner, key)
    elif isinstance(value, str | bytes | os.PathLike):
        yield key, os.fsdecode(value)


def _beam_words(beam_args: Any) -> Iterator[str]:
    for key, text in _texts(beam_args):
        # YAML reads `--flag: value` as a mapping, which a later error would quote.
        yield f"{key}={text}" if key else text


def refuse_secrets(fields: Mapping[str, Any]) -> None:
    """Raises InvalidError for what may be a secret. To a ValueError, pydantic would attach the input."""
    if flags := unsafe_flags(_beam_words(fields.get("beam_args"))):
        raise InvalidError(
            f"beam_args: {', '.join(flags)} may hold a secret. {_WHY} {_BUCKET_KEYS} "
            "Set anything else in the workers' own environment."
        )
    for key, text in _texts(fields):
        if has_credentials(text):
            advice = _ADVICE.get(key, _BUCKET_KEYS)
            raise InvalidError(f"{key}: the address has a login or a signed query. {_WHY} {advice}")
