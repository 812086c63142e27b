"""Published weights: downloads them, and loads them by timm's names."""

from collections.abc import Mapping

import keras
import numpy as np
import safetensors
import safetensors.numpy

from components.config.backbones import BACKBONES
from components.errors import EverlensError
from components.io import progress, storage
from components.train.models.layers import TimmLayer, timm_layers

_FILE = "model.safetensors"
# The heads that the networks were published with.
_HEADS = ("fc.", "head.fc.", "head.weight", "classifier.")


def download_weights(name: str) -> str:
    import huggingface_hub

    repository = BACKBONES[name].repository
    revision = BACKBONES[name].revision
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE, revision=revision)
    if isinstance(cached, str):
        return cached
    progress.note(f"downloading {repository}")
    try:
        return huggingface_hub.hf_hub_download(repository, _FILE, revision=revision)
    except Exception as error:
        raise EverlensError(
            f"Could not download the pretrained weights {repository} from huggingface.co "
            f"({type(error).__name__}). Check the network and run again; "
            f"or fetch its {_FILE} elsewhere, and set model.weights to that file and model.name to {name}; "
            "or set model.weights to none, to train from scratch."
        ) from error


def read_safetensors(location: str) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(storage.read_bytes(location))
    except (safetensors.SafetensorError, KeyError) as error:
        raise EverlensError(
            f"model.weights: cannot read {location} ({error}). Give a float32 or float16 .safetensors file "
            "of a timm network, or a Keras .weights.h5 file."
        ) from None


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the other axes. Those of length one differ for depthwise and 1 x 1 kernels."""
    return tuple(length for length in shape if length != 1)


def load_timm_weights(network: keras.Model, tensors: Mapping[str, np.ndarray]) -> None:
    """Assigns all the weights but the head's."""
    variables: dict[str, tuple[TimmLayer, keras.Variable]] = {}
    for layer in timm_layers(network):
        variables |= {name: (layer, variable) for name, variable in layer.timm_variables().items()}
    fault = f"The weights are not those of {network.name}"
    advice = "Set model.name to the network that model.weights holds, under timm's names."
    # A deeper network holds every tensor of a shallower one, in the same shapes.
    for name in tensors:
        if name.endswith("weight") and not name.startswith(_HEADS) and name not in variables:
            raise EverlensError(f"{fault}, which has no {name}. {advice}")
    for name, (layer, variable) in variables.items():
        value = None
        if name in tensors:
            value = layer.from_timm(name, tensors[name].astype("float32", copy=False))
        if value is None or _without_ones(value.shape) != _without_ones(variable.shape):
            raise EverlensError(f"{fault}: {name} does not fit. {advice}")
        variable.assign(value.reshape(variable.shape))
