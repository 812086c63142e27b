"""16-bit files, whose values may fill only the 10, 12 or 14 bits that a camera gives."""

import io
import sys
from typing import Any

import numpy as np
from PIL import Image

FULL = 16
_CAMERA_DEPTHS = (8, 10, 12, 14, FULL)
_TIFF_BITS, _TIFF_PLANES, _TIFF_SAMPLE_FORMAT = 258, 284, 339
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def tiff_bits(image: Image.Image) -> int:
    return getattr(image, "tag_v2", {}).get(_TIFF_BITS, [FULL])[0]


def is_open(image: Any, content: bytes) -> bool:
    """Whether a file has 16 bits a value, and does not say how many of them count. Ask before loading it."""
    if image.mode not in ("I", "I;16", "I;16B", "RGB") or "transparency" in image.info:
        return False
    if image.format == "TIFF":
        is_plain = image.tag_v2.get(_TIFF_SAMPLE_FORMAT, [1])[0] == image.tag_v2.get(_TIFF_PLANES, 1) == 1
        return is_plain and _TIFF_BITS in image.tag_v2 and tiff_bits(image) == FULL
    if image.format == "PPM":
        # Pillow scales a file that states a lower maximum.
        return image.mode == "I" and image.tile[0].codec_name == "raw"
    return image.format == "PNG" and content[24] == FULL


def _low_bytes(content: bytes, format: str) -> np.ndarray:
    """Pillow keeps each colour's high byte. Told the other byte order, it keeps the low one."""

    def swapped(raw_mode: str) -> str:
        return raw_mode[:-1] + _OTHER_ORDER[raw_mode[-1]]

    image: Any = Image.open(io.BytesIO(content), formats=[format])
    image.tile = [
        it._replace(
            args=swapped(it.args) if isinstance(it.args, str) else (swapped(it.args[0]), *it.args[1:])
        )
        for it in image.tile
    ]
    return np.asarray(image)


def values(image: Image.Image, content: bytes) -> np.ndarray:
    """The uint16 values of a file that `is_open`."""
    found = np.asarray(image).astype(np.uint16, copy=False)
    if image.mode == "RGB":
        found <<= 8
        found |= _low_bytes(content, image.format or "")
    return found


def needed_bits(values: np.ndarray) -> int:
    highest = int(values.max())
    return next(bits for bits in _CAMERA_DEPTHS if highest < 2**bits)


def eight_bit(values: np.ndarray, bits: int | None) -> Image.Image:
    """Higher values than `bits` hold become white. With None, it takes as few bits as these values need."""
    scaled = values >> ((bits or needed_bits(values)) - 8)
    return Image.fromarray(np.minimum(scaled, 255, out=scaled).astype(np.uint8))
