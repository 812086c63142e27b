"""How colourful an image is, and whether a model has seen such images. Its export does the same."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from components.artifacts.model_card import Architecture, ModelCard


def viewed(content: bytes, architecture: Architecture) -> Image.Image:
    """Returns what the network is shown of a stored image, to within rounding."""
    image = Image.open(io.BytesIO(content)).convert("RGB")
    if architecture.view == "crop":
        length = max(int(min(image.size) * architecture.crop_fraction + 0.5), 1)
        left = (image.width - length) // 2
        top = (image.height - length) // 2
        image = image.crop((left, top, left + length, top + length))
    elif (image.width - image.height) * (architecture.aspect - 1) < 0:
        image = image.transpose(Image.Transpose.ROTATE_90)
    height, width = architecture.shape
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    return image.convert("L") if architecture.channels == 1 else image


def colourfulness(contents: Iterable[bytes], architecture: Architecture) -> np.ndarray:
    """Returns, for each stored image, the root mean square of its pixels' highest less lowest channel."""
    values = []
    for content in contents:
        channels = np.array([np.asarray(band) for band in viewed(content, architecture).split()])
        spread = np.ptp(channels, axis=0).astype(np.float32)
        values.append(np.sqrt(np.mean(spread**2)))
    return np.array(values, np.float32)


def has_unfamiliar_colour(card: ModelCard, contents: Sequence[bytes]) -> np.ndarray:
    """Flags the stored images that are grey for a model of colour images, or the other way round."""
    if card.decisions.colour_range is None:
        return np.zeros(len(contents), bool)
    least, most = card.decisions.colour_range
    values = colourfulness(contents, card.architecture)
    return (values < least) | (values > most)
