"""Puts the tensors of a timm or torchvision ResNet into ours."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from components.errors import EverlensError
from components.train.models.conv_norm import conv_norms

_NORM_TENSORS = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var"}


def _body_variables(network: keras.Model) -> Iterator[tuple[str, Any]]:
    for layer in conv_norms(network):
        if layer.name.endswith("downsample"):
            convolution, norm = f"{layer.name}.0", f"{layer.name}.1"
        else:
            convolution, norm = layer.name, layer.name.replace("conv", "bn")
        yield f"{convolution}.weight", layer.kernel
        for ours, theirs in _NORM_TENSORS.items():
            yield f"{norm}.{theirs}", getattr(layer, ours)


def load_timm_weights(network: keras.Model, tensors: Mapping[str, np.ndarray], *, head: bool = False) -> None:
    """The head is ImageNet's, so it is loaded only on request."""
    variables = dict(_body_variables(network))
    # A deeper ResNet holds every tensor of a shallower one, in the same shapes.
    for name in tensors:
        if name.startswith("layer") and name.endswith("weight") and name not in variables:
            raise EverlensError(f"The weights are not those of {network.name}, which has no {name}.")
    if head:
        variables |= {"fc.weight": network.layers[-1].kernel, "fc.bias": network.layers[-1].bias}
    for name, variable in variables.items():
        value = tensors.get(name)
        if value is not None:
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if value is None or value.shape != tuple(variable.shape):
            raise EverlensError(f"The weights are not those of {network.name}: {name} does not fit.")
        variable.assign(value.astype("float32"))
