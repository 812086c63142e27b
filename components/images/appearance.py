"""What ingest learns from an image's one decoding: who it is, how it looks, and the bytes to store."""

import functools
import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from components.images import decoding
from components.images.thumbnails import THUMBNAIL_SIZE
from components.io import tables

SKETCH_SIZE = 16
# Up to here a JPEG is decoded in full, so that its pixels name it, as they do in other formats.
_FULL_DECODE_PIXELS = 500_000
_TINY_PIXELS = 64 * 64
_JPEG_MAX_LENGTH = 65_500
_POWERS = np.arange(256.0)[:, None] ** [1, 2]


class Appearance(NamedTuple):
    # The same for the same pixels.
    id: int
    width: int
    height: int
    # The same for files of one size that one camera or program wrote with one setting.
    origin: int
    # Six float32: the mean of each of R, G and B, then the mean of their squares.
    moments: bytes
    # The picture in grey at 16 x 16.
    sketch: bytes
    # The same at 32 x 32, which shows enough detail to tell one object from another of its kind.
    thumbnail: bytes
    stored: bytes


def _id(size: tuple[int, int], parts: Iterable[bytes]) -> int:
    digest = hashlib.sha256(b"%d %d " % size)
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8], "big") >> 1


def _png_chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


@functools.lru_cache(64)
def _png_frame(size: tuple[int, int], is_grey: bool) -> tuple[bytes, bytes]:
    header = struct.pack(">IIBBBBB", *size, 8, 0 if is_grey else 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + _png_chunk(b"IHDR", header), _png_chunk(b"IEND", b"")


def _tiny_pngs(pictures: np.ndarray) -> Iterator[bytes]:
    """Uncompressed: at this size Pillow's encoder would be most of ingest's time, to save a few bytes."""
    count, height, width = pictures.shape[:3]
    start, end = _png_frame((width, height), pictures.ndim == 3)
    # Each line starts with its filter, which is none.
    lines = np.concatenate([np.zeros((count, height, 1), np.uint8), pictures.reshape(count, height, -1)], 2)
    for picture in lines:
        packer = zlib.compressobj(0, zlib.DEFLATED, 14, 5)
        yield start + _png_chunk(b"IDAT", packer.compress(picture) + packer.flush()) + end


def _stored(picture: decoding.Picture, image: Image.Image, content: bytes) -> bytes:
    """An image that needed no shrinking keeps its exact pixels."""
    pixels = image.width * image.height
    is_shrunk, is_jpeg = image.size != picture.size, picture.format in decoding.JPEG_FORMATS
    if pixels <= _TINY_PIXELS:
        return next(_tiny_pngs(np.asarray(image)[None]))
    if is_shrunk and max(image.size) <= _JPEG_MAX_LENGTH:
        return decoding.encode(image, "JPEG", quality=92, subsampling=2 if is_jpeg else 0)
    # Some files carry more metadata than picture.
    if picture.plain and not is_shrunk and len(content) < 4 * pixels and decoding.decodes_strictly(content):
        return content
    return decoding.encode(image, "PNG", compress_level=1)


def _grey_if_colourless(image: Image.Image) -> Image.Image:
    if image.mode == "L" or len(set(image.getpixel((image.width // 2, image.height // 2)))) > 1:  # type: ignore[arg-type]
        return image
    red, green, blue = image.split()
    return image if any(ImageChops.difference(red, other).getbbox() for other in (green, blue)) else red


def _strips(image: Image.Image) -> Iterator[bytes]:
    rows = max(1, 4_000_000 // image.width)
    for top in range(0, image.height, rows):
        bottom = min(top + rows, image.height)
        yield (image if rows >= image.height else image.crop((0, top, image.width, bottom))).tobytes()


def _is_large_jpeg(content: bytes) -> bool:
    if not content.startswith(b"\xff\xd8"):
        return False
    with decoding.opened(content) as image:
        return image.width * image.height > _FULL_DECODE_PIXELS


def of_file(content: bytes, short_side: int) -> Appearance:
    """Raises UnreadableImage. `short_side` is the short side to store; the id does not depend on it."""
    if _is_large_jpeg(content):
        picture = decoding.read(content, short_side)
        image = picture.image
        identity = _id(picture.size, [bytes([picture.orientation]), *decoding.jpeg_parts(content)])
    else:
        picture = decoding.read(content)
        image = _grey_if_colourless(picture.image)
        identity = _id(picture.size, _strips(image))
        if min(image.size) > short_side:
            image = decoding.shrink(image, decoding.shrunk_size(image.size, short_side))
    moments = np.reshape(image.histogram(), (-1, 256)) @ _POWERS / (image.width * image.height)
    grey = image if image.mode == "L" else image.convert("L")
    return Appearance(
        identity,
        *picture.size,
        origin=tables.key(f"{picture.size} {picture.encoding}".encode()),
        moments=np.repeat(moments.T, 3 // len(moments), axis=1).astype("<f4").tobytes(),
        sketch=grey.resize((SKETCH_SIZE, SKETCH_SIZE), Image.Resampling.BILINEAR).tobytes(),
        thumbnail=grey.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR).tobytes(),
        stored=_stored(picture, image, content),
    )


def _resize_weights(length: int, new_length: int) -> np.ndarray:
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.asarray(identity.resize((length, new_length), Image.Resampling.BILINEAR))


def of_grey_pixels(size: tuple[int, int], pictures: list[bytes], short_side: int) -> list[Appearance]:
    """As `of_file`, for many bare pictures of one size at once."""
    if size[0] * size[1] > _TINY_PIXELS or min(size) > short_side:
        return [of_file(b"P5 %d %d 255\n" % size + pixels, short_side) for pixels in pictures]
    stack = np.frombuffer(b"".join(pictures), np.uint8).reshape(-1, size[1], size[0])
    values = stack.astype(np.float32)
    means = np.stack([values.mean(axis=(1, 2)), np.square(values).mean(axis=(1, 2))], axis=1)
    moments = np.repeat(means, 3, axis=1).astype("<f4")
    sketches, thumbnails = (
        np.rint(_resize_weights(size[1], side) @ values @ _resize_weights(size[0], side).T).astype(np.uint8)
        for side in (SKETCH_SIZE, THUMBNAIL_SIZE)
    )
    origin = tables.key(f"{size} IDX".encode())
    return [
        Appearance(
            _id(size, [pixels]), *size, origin, moment.tobytes(), sketch.tobytes(), small.tobytes(), png
        )
        for pixels, moment, sketch, small, png in zip(
            pictures, moments, sketches, thumbnails, _tiny_pngs(stack), strict=True
        )
    ]
