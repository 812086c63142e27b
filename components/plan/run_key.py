"""The run key: a digest of the data, the settings that affect results, and the code."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import pathlib

from components import storage
from components.errors import InvalidError
from components.evaluate import must_pass
from components.model_card import Architecture
from components.settings import Settings
from components.train.settings import OPERATIONAL_KEYS, WEIGHTS_BY_NAME


@functools.cache
def code_version() -> str:
    """The release and a digest of the components' source, since a checkout changes between releases."""
    package = pathlib.Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return f"{importlib.metadata.version('everlens')}+{digest.hexdigest()[:12]}"


def _file_digest(location: str) -> str:
    digest = hashlib.sha256()
    with storage.open_binary(location) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def weights_digest(weights: str) -> str:
    if weights in WEIGHTS_BY_NAME:
        return weights
    if not storage.exists(weights) or storage.is_folder(weights):
        raise InvalidError(f"model.weights: there is no file {weights}. Use auto, imagenet, none or a file.")
    return _file_digest(weights)


def _own_model_digest(name: str) -> str | None:
    if ":" not in name:
        return None
    module = name.partition(":")[0]
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:
        raise InvalidError(f"model.name: Python cannot find {module}. Install it, or add it to PYTHONPATH.")
    return _file_digest(spec.origin)


def _must_pass_digests(settings: Settings) -> dict[str, str]:
    folder = settings.gate.must_pass
    if folder is None:
        return {}
    if not storage.is_folder(folder):
        raise InvalidError(f"gate.must_pass: there is no folder {folder}. Create it or remove the key.")
    # The Evaluator would refuse a misarranged folder only after training.
    must_pass.expected_labels(folder, {})
    return {name: _file_digest(storage.join(folder, name)) for name in must_pass.file_names(folder)}


def run_key(settings: Settings, architecture: Architecture, data_fingerprint: str) -> str:
    """Files count by content, so moving the source or the weights is no change."""
    parts = {
        "data": data_fingerprint,
        "data settings": settings.data.model_dump(mode="json", exclude={"source"}),
        "architecture": architecture.model_dump(),
        "model": settings.model.model_dump(exclude={"name", "image_size", "weights"}),
        "weights": weights_digest(settings.model.weights),
        "own model": _own_model_digest(architecture.name),
        "train": settings.train.model_dump(exclude=OPERATIONAL_KEYS),
        "gate": settings.gate.model_dump(mode="json", exclude={"must_pass"}),
        "must pass": _must_pass_digests(settings),
        "code": code_version(),
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
