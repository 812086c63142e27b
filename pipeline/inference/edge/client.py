"""Runs a model that `everlens export` wrote. It needs NumPy, Pillow, and onnxruntime or ai-edge-litert.

    python everlens_client.py model.onnx photo.jpg

    from everlens_client import EdgeModel
    print(EdgeModel("model.onnx").predict("photo.jpg"))

It prepares each image as Everlens does: upright, on white, in 8 bits, and in the model's view.
"""

import io
import json
import os
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

Run = Callable[[np.ndarray], dict[str, np.ndarray]]
# By EXIF's orientation, from 2 on.
_TURNS = (
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_270",
    "TRANSVERSE",
    "ROTATE_90",
)
_ORIENTATION = 0x0112
_TIFF_BITS = 258
_TIFF_PLANES = 284
_TIFF_NUMBERS = 339
_UNSIGNED = 1
_SIGNED = 2
_PNG_DEPTH = 24
# Pixels beyond the model's range may be a sensor's faults, up to this share.
_FAULTY_SHARE = 0.01
_RANGE_SLACK = 0.02
_LUMINANCE = (0.299, 0.587, 0.114)
Image.MAX_IMAGE_PIXELS = 256_000_000


def _open_onnx(file: str) -> tuple[Run, list[int], dict[str, str]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(pixels: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {"image": pixels}), strict=True))

    return run, session.get_inputs()[0].shape[1:], session.get_modelmeta().custom_metadata_map


def _open_litert(file: str) -> tuple[Run, list[int], dict[str, str]]:
    from ai_edge_litert import interpreter, schema_py_generated

    content = pathlib.Path(file).read_bytes()
    model = schema_py_generated.ModelT.InitFromPackedBuf(content, 0)
    metadata = {
        entry.name.decode(): bytes(model.buffers[entry.buffer].data).decode("latin-1")
        for entry in model.metadata
    }
    signature = interpreter.Interpreter(
        model_content=content, num_threads=os.cpu_count()
    ).get_signature_runner()
    shape = signature.get_input_details()["image"]["shape"][1:].tolist()
    return lambda pixels: signature(image=pixels), shape, metadata


def _tiff_tag(image: Any, tag: int, default: int) -> int:
    return int(np.ravel(getattr(image, "tag_v2", {}).get(tag, default))[0])


def _is_measured(image: Image.Image) -> bool:
    """Returns whether it holds floats, or signed or 32-bit integers."""
    is_wide = _tiff_tag(image, _TIFF_BITS, 16) > 16 or _tiff_tag(image, _TIFF_NUMBERS, _UNSIGNED) == _SIGNED
    return image.mode == "F" or (image.mode == "I" and (is_wide or image.format is None))


def _is_deep(image: Any, content: bytes) -> bool:
    """Returns whether it has 16 bits a value, and leaves open how many of them count."""
    if "transparency" in image.info or not (image.mode.startswith("I") or image.mode == "RGB"):
        return False
    if image.format == "TIFF":
        return _tiff_tag(image, _TIFF_BITS, 8) == 16 and _tiff_tag(image, _TIFF_PLANES, 1) == 1
    if image.format == "PPM":
        return image.mode == "I" and image.tile[0][0] == "raw"
    if image.format == "PNG":
        return content[_PNG_DEPTH] == 16
    return image.format is None and image.mode.startswith("I;16")


def _deep_values(image: Image.Image, content: bytes) -> np.ndarray:
    if image.mode != "RGB":
        return np.asarray(image).astype(np.uint16)
    # Pillow keeps only a colour's high byte. Told the other byte order, it gives the low one.
    again: Any = Image.open(io.BytesIO(content))
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    for place, tile in enumerate(again.tile):
        mode, *options = [tile.args] if isinstance(tile.args, str) else tile.args
        mode = mode[:-1] + other[mode[-1]]
        again.tile[place] = tile._replace(args=(mode, *options) if options else mode)
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def _is_clipped(is_beyond: np.ndarray) -> bool:
    """Returns whether the flagged values are too many to be faulty pixels, or fill a square of three."""
    plane = np.asarray(np.atleast_3d(is_beyond).any(axis=2))
    if plane.mean() > _FAULTY_SHARE:
        return True
    tall = plane[:-2] & plane[1:-1] & plane[2:]
    return bool((tall[:, :-2] & tall[:, 1:-1] & tall[:, 2:]).any())


def _on_white(image: Image.Image, content: bytes) -> Image.Image:
    colour = image.info.get("transparency")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        stated_bits = _tiff_tag(image, _TIFF_BITS, 16)
        levels = np.where(values == colour, 255, values >> (stated_bits - 8))
        return Image.fromarray(levels.astype(np.uint8))
    # Pillow brings a PNG's values to 8 bits, but not its transparent colour.
    if image.format == "PNG" and colour is not None:
        top = 2 ** content[_PNG_DEPTH] - 1
        if image.mode == "L" and colour <= top < 255:
            image.info["transparency"] = colour * 255 // top
        elif image.mode == "RGB" and top > 255:
            image.info["transparency"] = tuple(value >> 8 for value in colour)
    if not image.has_transparency_data:
        return image
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Pillow has already turned these two.
    if image.format in ("TIFF", "HEIF") or not image.info.get("exif"):
        return None
    tags = Image.Exif()
    try:
        tags.load(image.info["exif"])
        orientation = tags.get(_ORIENTATION)
    except Exception:  # noqa: BLE001 - viewers show a file with damaged tags as it is
        return None
    return (
        Image.Transpose[_TURNS[orientation - 2]]
        if isinstance(orientation, int) and 2 <= orientation <= 8
        else None
    )


def _own_bytes(image: Any) -> bytes | None:
    """Returns the file of an image that is opened and not yet decoded. It says more than the pixels do."""
    if not getattr(image, "tile", None) or image.fp is None or image.tell():
        return None
    image.fp.seek(0)
    return image.fp.read()


class EdgeModel:
    """An ONNX or LiteRT file. Use one from one thread at a time."""

    def __init__(self, file: "str | os.PathLike[str]") -> None:
        with open(file, "rb") as opened:
            is_litert = opened.read(8)[4:] == b"TFL3"
        self._run, self._shape, self.metadata = (_open_litert if is_litert else _open_onnx)(os.fspath(file))
        self.classes: list[str] = json.loads(self.metadata["labels"])

    def _eight_bit(self, image: Image.Image, content: bytes) -> tuple[Image.Image, bool]:
        """Returns an opaque picture, and whether values beyond the model's range were lost."""
        if _is_measured(image):
            if "value_range" not in self.metadata:
                raise ValueError(
                    "This model has no range for float, 32-bit or signed images, since an earlier release "
                    "trained it. Export a version that this release has trained."
                )
            low, high = json.loads(self.metadata["value_range"]) or (0, 1)
            values = np.asarray(image)
            if (
                image.format == "TIFF"
                and image.mode == "I"
                and _tiff_tag(image, _TIFF_NUMBERS, _UNSIGNED) == _UNSIGNED
            ):
                values = values.view(np.uint32)
            shares = (values.astype(np.float64) - low) / (high - low)
            levels = np.nan_to_num(np.rint(255 * shares.clip(0, 1)))
            is_beyond = np.isfinite(shares) & (np.abs(shares - 0.5) > 0.5 + _RANGE_SLACK)
            return Image.fromarray(levels.astype(np.uint8)), _is_clipped(is_beyond)
        if _is_deep(image, content):
            levels = _deep_values(image, content) >> (int(self.metadata["bits"]) - 8)
            return Image.fromarray(np.minimum(levels, 255).astype(np.uint8)), _is_clipped(levels > 255)
        return _on_white(image, content), False

    def _in_memory(self, image: Image.Image) -> Image.Image:
        """Returns a copy. That has no file's format, so only its pixels and their mode count."""
        if image.mode == "RGB" and image.format in ("PNG", "TIFF") and 8 < int(self.metadata["bits"]) < 16:
            raise ValueError("Pillow has cut this image's colours to 8 bits. Give its path or its bytes.")
        return image.convert("I;16") if image.mode == "I" and image.format == "PPM" else image.copy()

    def _upright(self, source: Any) -> tuple[Image.Image, bool]:
        if isinstance(source, np.ndarray):
            if source.dtype != np.uint8 and (source.dtype != np.uint16 or source.ndim != 2):
                raise ValueError("Give an array of uint8 in RGB or grey, or a camera's grey uint16.")
            source = Image.fromarray(source)
        if isinstance(source, Image.Image):
            source = _own_bytes(source) or source
        if isinstance(source, Image.Image):
            image = self._in_memory(source)
            content = b""
        else:
            content = source if isinstance(source, bytes) else pathlib.Path(source).read_bytes()
            image = Image.open(io.BytesIO(content))
        picture, is_clipped = self._eight_bit(image, content)
        picture = picture.convert("RGB")
        turn = _turn(image)
        return picture if turn is None else picture.transpose(turn), is_clipped

    def _viewed(self, image: Image.Image) -> np.ndarray:
        height, width, channels = self._shape
        if self.metadata["view"] == "crop":
            side = max(int(min(image.size) * float(self.metadata["crop_fraction"]) + 0.5), 1)
            left = (image.width - side) // 2
            top = (image.height - side) // 2
            image = image.crop((left, top, left + side, top + side))
        elif (width - height) * (image.width - image.height) < 0:
            image = image.transpose(Image.Transpose.ROTATE_90)
        # In floats, since in bytes Pillow would round and clip between its two passes.
        planes = [
            band.convert("F").resize((width, height), Image.Resampling.BICUBIC) for band in image.split()
        ]
        levels = np.floor(np.dstack(list(map(np.asarray, planes))) + 0.5).clip(0, 255)
        if channels == 1:
            levels = np.floor(levels @ _LUMINANCE + 0.5)
        return levels.astype(np.uint8).reshape(self._shape)

    def prepare(self, image: Any) -> tuple[np.ndarray, bool]:
        """Returns the pixels that the model is shown, and whether the image has values beyond its range."""
        upright, is_clipped = self._upright(image)
        return self._viewed(upright), is_clipped

    def predict(self, image: Any) -> dict[str, Any]:
        """Returns the fields of `everlens predict` for a path, a file's bytes, a PIL image or an array."""
        pixels, is_clipped = self.prepare(image)
        outputs = {name: rows[0] for name, rows in self._run(pixels[None]).items()}
        if "classes" not in outputs:
            raise ValueError("This file is an earlier release's, and has only probabilities. Export it anew.")
        probabilities = outputs["probabilities"].tolist()
        column = int(outputs["classes"])
        answer = {
            "label": self.classes[column] if column >= 0 else None,
            "confidence": probabilities[column] if column >= 0 else None,
            "probabilities": dict(zip(self.classes, probabilities, strict=True)),
            "needs_review": bool(outputs["needs_review"]) or is_clipped,
            "unfamiliar": bool(outputs["unfamiliar"]) or is_clipped,
        }
        if "tags" in outputs:
            answer["tags"] = sorted(self.classes[column] for column in np.flatnonzero(outputs["tags"]))
        if "anomaly_score" in outputs:
            answer["anomaly_score"] = float(outputs["anomaly_score"])
        return answer


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        sys.exit("Usage: python everlens_client.py MODEL IMAGE...")
    model = EdgeModel(arguments[0])
    status = 0
    for path in arguments[1:]:
        try:
            answer = model.predict(path)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            answer = {"error": str(error)}
            status = 1
        print(json.dumps({"path": path, **answer}))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
