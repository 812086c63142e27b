"""Reads an image file as a viewer shows it. `in_graph` applies the same rules in TensorFlow."""

import base64
import contextlib
import functools
import io
import struct
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from components.errors import EverlensError
from components.images import depth, extent, measurements, png
from components.images.extent import Extent
from components.images.file_kinds import DICOM, MAX_FILE_BYTES, TOO_LARGE, is_dicom
from components.images.scale import DEEP, MEASURED, UNIT_RANGE, Scale, ValueRange

# A 200-megapixel phone photo has 16,320 x 12,240 pixels.
MAX_PIXELS = 256_000_000
JPEG_FORMATS = ("JPEG", "MPO")

# Pillow knows more, but those run other programs or take any bytes for a picture.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_COLOUR_SPACE_MARKER = b"\xee"
_LARGE_PIXELS = 50_000_000
_STRIP_PIXELS = 4_000_000
_one_large_image = threading.RLock()
NO_MEMORY = "there was not enough memory to decode it"


class UnreadableImage(EverlensError):
    """The message says what is wrong with the file."""


class Picture(NamedTuple):
    image: Image.Image  # Upright and opaque, in mode L or RGB.
    size: tuple[int, int]  # Upright, before any shrinking.
    format: str
    orientation: int
    # Whether a plain decoder gives these pixels from the file's own bytes.
    plain: bool
    # What the camera or program chose when it wrote the file.
    encoding: str
    extent: Extent


@functools.cache
def _formats() -> list[str]:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()
    # Pillow's own limit would refuse a phone's largest photos.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", module=r"PIL\.")
    return [name for name in _FORMATS if name in Image.OPEN]


def _why_unknown(content: bytes) -> str:
    if not content:
        return "the file is empty"
    if is_dicom(content):
        return DICOM
    if content[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "it holds a web page or other markup, not an image"
    return "it is damaged, or not in an image format that Everlens reads"


def too_many_pixels(limit: int) -> str:
    return f"its header claims more than the limit of {limit / 10**6:g} megapixels"


@contextlib.contextmanager
def opened(content: bytes, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Yields the image with only its header read. A failure inside the block becomes `UnreadableImage`."""
    too_large = too_many_pixels(max_pixels)
    if len(content) > MAX_FILE_BYTES:
        raise UnreadableImage(TOO_LARGE)
    try:
        image = Image.open(io.BytesIO(content), formats=_formats())
        if image.width * image.height > max_pixels:
            raise UnreadableImage(too_large)
        yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImage(_why_unknown(content)) from None
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        raise UnreadableImage(f"it is cut short or damaged ({str(error).strip()})") from error


def _orientation(image: Image.Image) -> int:
    """Returns the orientation from EXIF alone, as browsers do."""
    # Pillow has already turned a TIFF, and libheif a HEIC.
    if image.format in ("TIFF", "HEIF") or not image.info.get("exif"):
        return 1
    tags = Image.Exif()
    try:
        tags.load(image.info["exif"])
        orientation = tags.get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return 1
    return orientation if isinstance(orientation, int) and orientation in _TURNS else 1


def _eight_bit(image: Image.Image, bits: int) -> Image.Image:
    """Scales by the file's range and not the picture's, so that brightness stays comparable."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 2**bits - 1
    if (bits > 16 and image.mode != "F") or not (values.min() >= 0 and values.max() <= white):
        # Only to show a file, and for what was trained or split without a range.
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        scaled = np.rint((values - values.min()) * (255 / (np.ptp(values) or 1)))
    else:
        scaled = np.rint(values * 255) if image.mode == "F" else values >> (bits - 8)
    if "transparency" in image.info:
        scaled = np.where(values == image.info["transparency"], 255, scaled)
    return Image.fromarray(scaled.astype(np.uint8))


def _scale_transparent_colour(image: Image.Image, content: bytes) -> None:
    """Brings a PNG's transparent colour to 8 bits. Pillow does that for the samples only."""
    colour = image.info["transparency"]
    bits = png.bit_depth(content)
    if image.mode == "L" and bits < 8 and colour < 2**bits:
        image.info["transparency"] = colour * 255 // (2**bits - 1)
    elif image.mode == "RGB" and bits == 16:
        image.info["transparency"] = tuple(value >> 8 for value in colour)


def strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yields strips, each with its top row, so that work on a large picture takes no copy of all of it."""
    rows = max(1, _STRIP_PIXELS // image.width)
    if rows >= image.height:
        yield 0, image
        return
    for top in range(0, image.height, rows):
        bottom = min(top + rows, image.height)
        yield top, image.crop((0, top, image.width, bottom))


def memory_turn(image: Image.Image) -> contextlib.AbstractContextManager[Any]:
    """Returns a lock for a large picture, so that a process's threads hold only one at a time."""
    return _one_large_image if image.width * image.height > _LARGE_PIXELS else contextlib.nullcontext()


def _opaque(image: Image.Image, content: bytes) -> Image.Image:
    if image.mode[0] in "IF":
        bits = depth.tiff_bits(image)
        return _eight_bit(image, bits if bits > 8 else 16)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    if image.format == "PNG" and "transparency" in image.info:
        _scale_transparent_colour(image, content)
    canvas = Image.new(mode, image.size, "white")
    for top, strip in strips(image):
        layer = strip.convert("RGBA")
        white = Image.new("RGB", strip.size, "white")
        white.paste(layer, mask=layer)
        canvas.paste(white, (0, top))
    return canvas


def _scaled(
    image: Image.Image, content: bytes, bits: int | None, value_range: ValueRange | None, *, is_deep: bool
) -> tuple[Image.Image, Extent]:
    """Returns the 8-bit picture, and how far the file's own values reach."""
    if is_deep:
        values = depth.values(image, content)
        reach = Extent(DEEP, float(values.min()), extent.highest(values))
        return depth.eight_bit(values, bits or depth.bits_to_hold(reach.high)), reach
    if measurements.is_measured(image):
        values = measurements.values(image)
        pixels = measurements.eight_bit(values, value_range) if value_range else _opaque(image, content)
        return pixels, measurements.extent_of(values)
    return _opaque(image, content), Extent()


def jpeg_parts(content: bytes) -> Iterator[bytes]:
    """Yields a JPEG's segments without its metadata. The last is the compressed picture."""
    position = 2
    while content[position : position + 1] == b"\xff" and content[position + 1 : position + 2] != b"\xda":
        marker = content[position + 1 : position + 2]
        length = 1 if marker == b"\xff" else 2 + int.from_bytes(content[position + 2 : position + 4], "big")
        if marker < b"\xe0" or marker == _COLOUR_SPACE_MARKER:
            yield content[position : position + length]
        position += length
    end = content.find(b"\xff\xd9", position)
    yield content[position : None if end < 0 else end + 2]


def _has_jpeg_end(content: bytes) -> bool:
    return list(jpeg_parts(content))[-1].endswith(b"\xff\xd9")


def shrunk_size(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    """Returns the size whose short side is at most `short_side`."""
    scale = min(1, short_side / min(size))
    return round(size[0] * scale), round(size[1] * scale)


def shrink(image: Image.Image, size: tuple[int, int], box: Any = None) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3.0)


def _has_plain_format(image: Image.Image, content: bytes) -> bool:
    if image.format == "PNG":
        return png.bit_depth(content) == 8 and not getattr(image, "is_animated", False)
    return image.format == "JPEG"


def read(
    content: bytes,
    short_side: int | None = None,
    bits: int | None = depth.FULL,
    value_range: ValueRange | None = None,
) -> Picture:
    """Decodes the first frame. With `short_side`, shrinks it to that short side, a JPEG while decoding.

    `bits` and `value_range` are those of a `Scale`. None suits the picture itself, and is for showing it.
    """
    with opened(content) as image:
        size = image.size
        box = None
        # A download that reserves its space first. The decoder would take the zeros for a picture.
        if image.format in JPEG_FORMATS and content.endswith(bytes(256)) and not _has_jpeg_end(content):
            raise UnreadableImage("it is cut short: its end is filled with zeros")
        if short_side and image.format in JPEG_FORMATS:
            # A partial last block makes a whole pixel. The box leaves the excess out.
            _, box = image.draft(None, shrunk_size(size, short_side)) or (None, None)
        encoding = f"{image.format} {image.mode} {getattr(image, 'quantization', '')}"
        is_deep = depth.is_open(image, content)
        with memory_turn(image):
            image.load()
            size = size if box else image.size
            orientation = _orientation(image)
            pixels, reach = _scaled(image, content, bits, value_range, is_deep=is_deep)
            if short_side and min(size) > short_side:
                pixels = shrink(pixels, shrunk_size(size, short_side), box)
        if orientation != 1:
            pixels = pixels.transpose(_TURNS[orientation])
        plain = pixels is image and _has_plain_format(image, content)
        upright = (size[1], size[0]) if orientation > 4 else size
        return Picture(pixels, upright, image.format or "", orientation, plain, encoding, reach)


def encode(image: Image.Image, format: str, **options: int) -> bytes:
    bare = image.copy()
    # Otherwise a colour profile or a transparent colour of the source would come along.
    bare.info = {}
    buffer = io.BytesIO()
    bare.save(buffer, format, **options)
    return buffer.getvalue()


def _upright_deep_png(image: Image.Image, content: bytes) -> bytes:
    """Returns a 16-bit file as an upright PNG with all its bits."""
    values = depth.values(image, content)
    turn = _TURNS.get(_orientation(image))
    if turn is not None:
        # Pillow has no mode for 16-bit colour, so each channel is turned alone.
        channels = np.atleast_3d(values).transpose(2, 0, 1)
        turned = [np.asarray(Image.fromarray(channel).transpose(turn)) for channel in channels]
        values = np.dstack(turned) if values.ndim == 3 else turned[0]
    return next(png.uncompressed(values[None]))


def for_serving(content: bytes, max_pixels: int = MAX_PIXELS) -> bytes:
    """Returns bytes that an exported model reads as a viewer shows them: the same ones, or else a PNG.

    A file of measurements stays as it is, since only the model knows its range. `for_model` finishes it.
    """
    with opened(content, max_pixels) as image:
        is_jpeg = image.format in JPEG_FORMATS
        if measurements.is_measured(image):
            with memory_turn(image):
                image.load()
            return content
        if depth.is_open(image, content):
            # The model knows its own depth, so it gets all 16 bits.
            with memory_turn(image):
                return _upright_deep_png(image, content)
    # A JPEG is only checked, and its smallest scale is enough for that.
    picture = read(content, 1 if is_jpeg else None)
    if is_jpeg and decodes_strictly(content):
        return content
    if picture.format == "PNG" and picture.orientation == 1 and decodes_strictly(content):
        return content
    if is_jpeg:
        picture = read(content)
    return encode(picture.image, "PNG", compress_level=1)


def for_model(content: bytes, scale: Scale, *, stretches_files: bool = False) -> tuple[bytes, bool]:
    """Returns what `for_serving` gave as a model of this scale takes it, and whether values were lost.

    `stretches_files` is that of the model's card.
    """
    is_png = content.startswith(b"\x89PNG")
    is_deep = is_png and content[24:25] == bytes([depth.FULL]) and scale.bits != depth.FULL
    if not is_deep and (is_png or content.startswith(b"\xff\xd8")):
        return content, False
    if stretches_files and not is_deep:
        return encode(read(content, bits=scale.bits).image, "PNG", compress_level=0), False
    picture = read(content, bits=scale.bits, value_range=scale.value_range or UNIT_RANGE)
    is_lossy = picture.extent.exceeds(scale)
    if is_lossy and picture.extent.kind == MEASURED and scale.value_range is None:
        picture = read(content)
    return encode(picture.image, "PNG", compress_level=0), is_lossy


def decodes_strictly(content: bytes) -> bool:
    """Returns whether TensorFlow will take a JPEG or PNG that Pillow, which forgives more, took."""
    if content.startswith(b"\xff\xd8"):
        return _has_jpeg_end(content)
    try:
        with opened(content) as image:
            image.verify()
    except UnreadableImage:
        return False
    return content.endswith(b"IEND\xaeB`\x82")


def thumbnail(content: bytes, size: int = 144) -> str:
    """Returns a JPEG that fits in a square of `size` pixels, as a data URL."""
    image = read(content, size, bits=None).image
    image.thumbnail((size, size))
    return data_url(image)


def data_url(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode(image, 'JPEG', quality=80)).decode()}"
