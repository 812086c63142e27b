"""Decides which weights training starts from, and hands them to the job as one file."""

import tempfile
from typing import NamedTuple

import keras
import numpy as np
import safetensors
import safetensors.numpy

from components.artifacts.model_card import ModelCard, Normalisation
from components.artifacts.plan import RunPlan, weights_digest
from components.config import networks
from components.errors import EverlensError
from components.io import progress, storage
from components.io.arrays import save_arrays
from components.train.export import exported_weights
from components.train.job_spec import Start
from components.train.models.weights import carry_over, weights_of

IMAGENET_NORMALISATION = Normalisation(mean=networks.IMAGENET_MEAN, deviation=networks.IMAGENET_DEVIATION)


class StartingPoint(NamedTuple):
    start: Start
    # What the line of models began from: `none`, `imagenet`, or a file's digest.
    origin: str
    # Weights work only under the normalisation that they were trained with.
    normalisation: Normalisation | None


def download_imagenet_weights(network: str) -> str:
    import huggingface_hub

    repository = f"timm/{network}.a1_in1k"
    cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        return cached
    progress.note(f"downloading {repository}")
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:
        raise EverlensError(
            f"Could not download the ImageNet weights {repository} from huggingface.co "
            f"({type(error).__name__}). Check the network and run again; "
            "or fetch its model.safetensors elsewhere and set model.weights to that file; "
            "or set model.weights to none, to train from scratch."
        ) from error


def read_safetensors(location: str) -> dict[str, np.ndarray]:
    try:
        tensors = safetensors.numpy.load(storage.read_bytes(location))
    except (safetensors.SafetensorError, KeyError) as error:
        raise EverlensError(
            f"model.weights: cannot read {location} ({error}). Give a float32 or float16 .safetensors file "
            "of a timm ResNet, or a Keras .weights.h5 file."
        ) from None
    if "conv1.weight" not in tensors:
        raise EverlensError(f"model.weights: {location} does not hold a ResNet under timm's names.")
    return tensors


def _read_keras_weights(location: str, network: keras.Model) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory(prefix="everlens-") as folder:
        storage.copy_file(location, copy := f"{folder}/start.weights.h5")
        try:
            network.load_weights(copy)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise EverlensError(f"model.weights: {location} does not fit {network.name}: {reason}") from None
    return weights_of(network)


def _from_served(
    plan: RunPlan, network: keras.Model, classes: list[str], ledger: str, file: str
) -> StartingPoint | None:
    settings = plan.settings.model
    if plan.served_dir is None:
        return None
    card = ModelCard.of(plan.served_dir)
    if card.ledger != ledger:
        raise EverlensError(
            f"The served model was trained under another split ledger than the one in {plan.root.state()}, "
            "so it may have seen today's test images. Restore that folder, or start afresh with a new root."
        )
    same_origin = settings.weights == "auto" or weights_digest(settings.weights) == card.origin
    same_origin &= _given_normalisation(plan) in (None, card.normalisation)
    if not (settings.warm_start and same_origin and card.architecture.name == plan.architecture.name):
        return None
    weights = exported_weights(plan.served_dir, network)
    old_classes = card.classes_today(plan.settings.data.rename, classes)
    if carry_over(network, weights, old_classes, classes) is None:
        progress.warn(
            "The served model's weights do not fit this network, so training does not start from them."
        )
        return None
    save_arrays(file, weights)
    start = Start(kind="served", weights=file, classes=old_classes, pretrained=card.pretrained)
    return StartingPoint(start, card.origin, card.normalisation)


def _given_normalisation(plan: RunPlan) -> Normalisation | None:
    settings = plan.settings.model
    if not settings.mean:
        return None
    repeats = plan.architecture.channels // len(settings.mean)
    return Normalisation(mean=settings.mean * repeats, deviation=settings.deviation * repeats)


def choose_start(
    plan: RunPlan, network: keras.Model, classes: list[str], ledger: str, file: str
) -> StartingPoint:
    """Writes the chosen weights, if any, to `file`."""
    if served := _from_served(plan, network, classes, ledger, file):
        return served
    name, weights = plan.architecture.name, plan.settings.model.weights
    is_photo_resnet, normalisation = name in networks.IMAGENET_RESNETS, _given_normalisation(plan)
    if weights == "auto":
        weights = "imagenet" if is_photo_resnet else "none"
    origin = weights_digest(weights)
    if weights == "none":
        return StartingPoint(Start(), origin, normalisation)
    start = Start(kind="imagenet" if weights == "imagenet" else "file", weights=file, pretrained=True)
    if weights.endswith(".h5"):
        save_arrays(file, _read_keras_weights(weights, network))
        start.classes = classes
    elif is_photo_resnet:
        location = download_imagenet_weights(name) if weights == "imagenet" else weights
        save_arrays(file, read_safetensors(location))
    else:
        raise EverlensError(
            f"model.weights: timm's weights do not fit {name}. Set model.name to their ResNet."
        )
    if not (normalisation or is_photo_resnet):
        progress.warn(
            f"{weights} does not say how its pixels were normalised, so the data's own figures are used. "
            "Set model.mean and model.deviation to those that it was trained with."
        )
    usual = IMAGENET_NORMALISATION if is_photo_resnet else None
    return StartingPoint(start, origin, normalisation or usual)
