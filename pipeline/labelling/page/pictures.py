"""What the page shows of an image: its pixels, its heat map, and the labelled images nearest to it."""

import contextlib
import functools
import threading
from typing import Any

from components.artifacts.record_index import RecordReader
from components.errors import EverlensError
from components.images import decoding
from components.io import storage
from components.io.processes import silenced
from components.io.root import Root
from components.registry import serving
from components.registry.explaining import heat_picture
from pipeline.inference.inputs import Upload, from_bytes
from pipeline.inference.predictor import Predictor
from pipeline.inference.training_images import TrainingImages
from pipeline.labelling.page.sitting import ListedImage, PicturePlace

NEAREST = 6
# The longest side, in pixels.
SIZES = {"tile": 384, "whole": 4096}
_HEAT_SIZE = 768
_NEIGHBOUR_SIZE = 192
# JPEG would blur so small a picture.
_LOSSLESS_UP_TO = 256


class PagePictures:
    def __init__(self, root: Root) -> None:
        self._root = root
        # Loading a model takes seconds and much memory, so it is done once, and only when it is asked.
        self._model_lock = threading.Lock()

    @functools.cached_property
    def _reader(self) -> RecordReader:
        return RecordReader.of_store(self._root)

    def _stored(self, image_id: int) -> bytes:
        with contextlib.suppress(OSError, EverlensError, StopIteration):
            return next(self._reader({image_id})).content
        # A run may have moved the records.
        self._reader = RecordReader.of_store(self._root)
        for image in self._reader({image_id}):
            return image.content
        raise FileNotFoundError("The root's store no longer has this image")

    def _content(self, place: PicturePlace) -> bytes:
        return storage.read_bytes(place.path) if place.stored_id is None else self._stored(place.stored_id)

    def encoded(self, place: PicturePlace, size: int) -> tuple[bytes, str]:
        """Returns a file and its media type. It is made anew, so a browser never meets the original."""
        image = decoding.read(self._content(place), size, bits=None).image
        image.thumbnail((size, size))
        if max(image.size) <= _LOSSLESS_UP_TO:
            return decoding.encode(image, "PNG", compress_level=1), "image/png"
        return decoding.encode(image, "JPEG", quality=90), "image/jpeg"

    @functools.cached_property
    def _predictor(self) -> Predictor | None:
        served = serving.served_model(self._root)
        if served is None:
            return None
        with silenced():
            predictor = Predictor(served.model_dir, served.version)
        return predictor if predictor.model.can_explain else None

    @functools.cached_property
    def _training(self) -> TrainingImages:
        assert self._predictor
        return TrainingImages(self._root, self._predictor.model_dir)

    def _upload(self, image: ListedImage) -> Upload:
        upload = from_bytes(None, self._content(image))
        if upload.error:
            raise decoding.UnreadableImage(upload.error)
        return upload

    def heat(self, image: ListedImage) -> dict[str, Any]:
        """Returns the served model's map over the image as `picture`, if there is one, and a `caption`."""
        with self._model_lock:
            predictor = self._predictor
            if predictor is None:
                return {"caption": "A heat map needs a served model with a built-in network."}
            upload = self._upload(image)
            [answer] = predictor.predict([upload])
            [heat] = predictor.model.explain([upload.content])["heat"]
        card = predictor.card
        name = answer.label or max(answer.probabilities, key=answer.probabilities.__getitem__)
        caption = f"Red and yellow: where version {predictor.version} sees {name}."
        if card.task.has_tags:
            heat = heat[card.classes.index(name)]
        if card.task.finds_anomalies:
            caption = f"Red and yellow: where version {predictor.version} finds it unlike the sound images."
        elif card.architecture.view == "crop":
            caption += " It does not see the dark border."
        picture, _ = heat_picture(upload.content, heat, card, _HEAT_SIZE)
        return {"picture": decoding.data_url(picture), "caption": caption}

    def _nearest_learnt(self, image: ListedImage) -> list[dict[str, str]]:
        with self._model_lock:
            if self._predictor is None:
                return []
            [embedding] = self._predictor.model.explain([self._upload(image).content])["embeddings"]
            ids = [image_id for image_id, _ in self._training.neighbours.nearest(embedding, NEAREST + 1)]
            pictures = self._training.pictures(set(ids))
        found = (pictures[image_id] for image_id in ids if image_id in pictures)
        # An image that is being checked is its own nearest.
        others = [it for it in found if it.thumbnail and it.path != image.path][:NEAREST]
        return [{"path": it.path, "label": it.label, "picture": it.thumbnail} for it in others]

    def nearest(self, image: ListedImage) -> list[dict[str, str]]:
        """Returns those that picking found, and else those that the served model finds."""
        if not image.nearest:
            return self._nearest_learnt(image)
        nearest = []
        for near in image.nearest:
            with contextlib.suppress(OSError, EverlensError):
                picture = decoding.thumbnail(self._content(near), _NEIGHBOUR_SIZE)
                nearest.append({"path": near.path, "label": near.label, "picture": picture})
        return nearest
