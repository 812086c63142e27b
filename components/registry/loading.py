"""The one way to ask an exported model: files, pixels, records or stored embeddings in, and arrays out.

TensorFlow is imported only once the graph is needed, which stored embeddings often spare.
"""

import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked

from components.artifacts import older_models, records
from components.artifacts.anomaly import AnomalyRule, anomaly_scores
from components.artifacts.anomaly_head import AnomalyHead
from components.artifacts.decisions import Calibration, softmax
from components.artifacts.embeddings import EmbeddedImages, EmbeddingCache, Missing
from components.artifacts.head import Head, LandmarkHead, load_head
from components.artifacts.model_card import ModelCard
from components.artifacts.older_models import GraphFunction, GraphFunctions
from components.artifacts.patch_grid import grid_shape
from components.artifacts.records import ImageReader, StoredImage
from components.artifacts.tags import sigmoid
from components.config import networks
from components.config.networks import Pooling
from components.errors import EverlensError
from components.images import decoding, rescaling
from components.images.scale import Scale
from components.io import record_files, storage
from components.io.processes import release_freed_memory
from components.io.root import Root
from components.registry import own_scale

_BATCH = 16
_BATCH_OF_SMALL_IMAGES = 256
_BATCHES_AT_ONCE = 2
_BATCHES_HELD = 32
_PIXELS_A_LOT = 256 * 224**2
_LARGEST_LOT = 2048
_BEYOND_ANY_SCORE = 1e9


class ModelAnswers(NamedTuple):
    """Each field has a row for each image."""

    probabilities: np.ndarray
    # The column that the model decides on.
    classes: np.ndarray
    needs_review: np.ndarray
    unfamiliar: np.ndarray
    # Given for files, if the card `gives_embeddings`.
    embeddings: np.ndarray | None = None
    # For a model of tags: [images, classes] flags. `classes` is then the likeliest of them, or -1.
    tags: np.ndarray | None = None
    # Only for an anomaly model.
    anomaly_score: np.ndarray | None = None


class StoredAnswers(NamedTuple):
    """What stored embeddings tell, for the images that have one. Their rounding may sway a near-tie."""

    # Sorted.
    ids: np.ndarray
    probabilities: np.ndarray
    # By distance alone. An embedding does not show whether its image is grey.
    unfamiliar: np.ndarray
    # Only for an anomaly model, and if there are any images.
    anomaly_score: np.ndarray | None = None

    @classmethod
    def none(cls, classes: int) -> "StoredAnswers":
        return cls(np.zeros(0, np.int64), np.zeros((0, classes), np.float32), np.zeros(0, bool))


def _call(function: GraphFunction, batch: Any) -> dict[str, np.ndarray]:
    import tensorflow as tf

    return {name: np.asarray(values) for name, values in function(tf.constant(batch)).items()}


def _as_answers(outputs: Mapping[str, np.ndarray]) -> ModelAnswers:
    return ModelAnswers(**{name: outputs[name] for name in ModelAnswers._fields if name in outputs})


def _in_order(ids: np.ndarray, read_images: ImageReader) -> list[StoredImage]:
    by_id = {image.id: image for image in read_images(set(ids.tolist()))}
    return [by_id[image_id] for image_id in ids.tolist()]


def lot_size(image_size: int) -> int:
    """Returns how many images to embed before they are stored."""
    return min(_PIXELS_A_LOT // image_size**2 + 1, _LARGEST_LOT)


class LoadedModel:
    """One export. Once it is loaded, several threads may ask it at once."""

    def __init__(self, model_dir: str, rebuild: Callable[[str], Any] | None = None) -> None:
        """`rebuild` makes an export's functions anew. Give it to have any published version `explain`."""
        self.model_dir = model_dir
        self.card = ModelCard.of(model_dir)
        self._rebuild = rebuild

    @functools.cached_property
    def _saved_model(self) -> Any:
        import tensorflow as tf

        with storage.local_folder(self.model_dir) as folder:
            try:
                return tf.saved_model.load(folder)
            except Exception as error:  # A damaged export raises errors of many kinds.
                raise EverlensError(
                    f"The model {self.model_dir} cannot be loaded ({error}). "
                    "Restore it from a backup, or serve an earlier version with `everlens rollback`."
                ) from error

    @functools.cached_property
    def _rebuilt(self) -> Any:
        assert self._rebuild
        return self._rebuild(self.model_dir)

    @functools.cached_property
    def _functions(self) -> GraphFunctions:
        return older_models.graph_functions(self._saved_model, lambda: self._rebuilt)

    @functools.cached_property
    def _head(self) -> Head | LandmarkHead | AnomalyHead:
        return load_head(self.model_dir)

    def load(self) -> None:
        """Loads the graph now, and not at the first question."""
        _ = self._functions

    def unload(self) -> None:
        """Frees the graph's memory. The next question loads it again."""
        for name in ("_saved_model", "_rebuilt", "_functions"):
            vars(self).pop(name, None)
        release_freed_memory()

    @property
    def can_explain(self) -> bool:
        return self.card.architecture.name in networks.BUILT_IN

    @property
    def pixels_shape(self) -> Any:
        """Returns the TensorShape that `answer_pixels` takes."""
        [spec] = self._saved_model.signatures["classify"].structured_input_signature[1].values()
        return spec.shape

    def _file_in_own_scale(self, content: bytes) -> tuple[bytes, bool]:
        """Returns the file as this model takes it, and whether that clipped or stretched its values."""
        scale = Scale.of(self.card)
        rescaled = rescaling.under_scale(content, scale)
        return decoding.for_model(rescaled, scale, stretches_files=self.card.stretches_files)

    def answer_files(self, contents: Sequence[bytes]) -> ModelAnswers:
        """Answers one batch of image files. Raises UnreadableImage if any of them cannot be decoded."""
        import tensorflow as tf

        files, is_lossy = zip(*map(self._file_in_own_scale, contents), strict=True)
        try:
            answers = _as_answers(_call(self._functions.from_files, files))
        except tf.errors.InvalidArgumentError as error:
            raise decoding.UnreadableImage("the model cannot decode this file") from error
        return answers._replace(
            needs_review=answers.needs_review | is_lossy, unfamiliar=answers.unfamiliar | is_lossy
        )

    def answer_pixels(self, pixels: np.ndarray) -> ModelAnswers:
        """Answers one batch of float32 images from 0 to 1."""
        return _as_answers(_call(self._functions.from_pixels, pixels))

    def answer_records(self, images: Sequence[StoredImage]) -> ModelAnswers:
        """Answers one batch of the root's images."""
        contents = [own_scale.image_for(self.card, image).content for image in images]
        examples = [record_files.example({records.ENCODED: content}) for content in contents]
        return _as_answers(_call(self._functions.from_records, examples))

    def explain(self, contents: Sequence[bytes]) -> dict[str, np.ndarray]:
        """Returns the `heat` maps and the `embeddings` of one batch of files.

        A model of tags gives a map for each image and tag, as [images, tags, rows, columns].
        An anomaly model's maps are in the units of its score.
        """
        files = [self._file_in_own_scale(content)[0] for content in contents]
        return _call(self._functions.explain, files)

    def _stored(self, root: Root, pooling: Pooling, ids: Sequence[int]) -> np.ndarray | None:
        """Returns a row for each of a few ids, or None unless all are stored."""
        by_id: dict[int, np.ndarray] = {}
        for stored_ids, values in EmbeddingCache(root).read(self.card.embeddings, pooling, ids):
            by_id.update(zip(stored_ids.tolist(), values, strict=True))
        return np.stack([by_id[image_id] for image_id in ids]) if by_id.keys() == set(ids) else None

    def explain_records(self, root: Root, images: Sequence[StoredImage]) -> dict[str, np.ndarray]:
        """Returns what `explain` does, for at least one of the root's images.

        An anomaly model needs no graph for it, if their patches are stored.
        """
        card = self.card
        if card.task.finds_anomalies and not own_scale.has_other_scale(root, card):
            ids = [image.id for image in images]
            patches = self._stored(root, "peak", ids)
            embeddings = self._stored(root, "mean", ids)
            if patches is not None and embeddings is not None:
                assert isinstance(self._head, AnomalyHead)
                heat = self._head.maps(patches).reshape(-1, *grid_shape(card.architecture))
                return {"heat": heat, "embeddings": embeddings}
        return self.explain([image.content for image in images])

    def in_batches(self, work: Callable[[list[Any]], Any], images: Iterable[Any]) -> Iterator[Any]:
        """Yields what `work` makes of each batch, in order. A few run at once, and few are held."""
        is_small = self.card.architecture.image_size <= networks.SMALL_IMAGE_SIZE
        batches = chunked(images, _BATCH_OF_SMALL_IMAGES if is_small else _BATCH)
        self.load()
        with concurrent.futures.ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            for lot in chunked(batches, _BATCHES_HELD):
                yield from pool.map(work, lot)

    def embed(self, images: Iterable[StoredImage]) -> dict[str, np.ndarray]:
        """Returns each pooling's embeddings of at least one of the root's images.

        Any but an anomaly model also gives its `logits`.
        """

        def embed_batch(batch: list[StoredImage]) -> dict[str, np.ndarray]:
            return _call(self._functions.embed, [image.content for image in batch])

        batches = list(self.in_batches(embed_batch, images))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        if self.card.task.finds_anomalies:
            # As 0, NaN would be the score of the usual sound image.
            return AnomalyRule.of(self.card).probabilities(np.nan_to_num(logits, nan=_BEYOND_ANY_SCORE))
        link = sigmoid if self.card.task.has_tags else softmax
        return link(np.nan_to_num(logits) / self.card.temperature)

    def _stored_logits(self, root: Root, ids: Iterable[int]) -> dict[int, np.ndarray]:
        """Returns the head's logits by id. It holds one file of the stored embeddings at a time."""
        card = self.card
        logits: dict[int, np.ndarray] = {}
        for stored_ids, values in EmbeddingCache(root).read(card.embeddings, card.architecture.pooling, ids):
            # Two runs may have stored the same image.
            for image_id, row in zip(stored_ids.tolist(), self._head.logits(values), strict=True):
                logits.setdefault(image_id, row)
        return logits

    def stored_answers(self, root: Root, ids: Iterable[int]) -> StoredAnswers:
        """Returns a head's answers on those of the images whose embeddings are stored. It computes none."""
        card = self.card
        nothing = StoredAnswers.none(len(card.classes))
        if not card.is_frozen or own_scale.has_other_scale(root, card):
            return nothing
        by_id = self._stored_logits(root, ids)
        if not by_id:
            return nothing
        answered = sorted(by_id)
        logits = np.stack([by_id[image_id] for image_id in answered])
        return StoredAnswers(
            ids=np.array(answered, np.int64),
            probabilities=self._probabilities(logits),
            unfamiliar=np.isin(answered, self._stored_unfamiliar(root, answered)),
            anomaly_score=anomaly_scores(logits) if card.task.finds_anomalies else None,
        )

    def _stored_unfamiliar(self, root: Root, ids: list[int]) -> list[int]:
        limit = self.card.decisions.largest_distance
        if limit is None:
            return []
        calibration = Calibration.of(self.model_dir)
        unfamiliar = []
        for stored_ids, embeddings in EmbeddingCache(root).read(self.card.embeddings, "mean", ids):
            unfamiliar += stored_ids[calibration.distances_of(embeddings) > limit].tolist()
        return unfamiliar

    def _through_patch_cache(
        self, root: Root, ids: np.ndarray, read_images: ImageReader
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns an anomaly model's logits and embeddings. It never holds all the images' patches."""
        cache = EmbeddingCache(root)
        embedder = ModelEmbedder(self, self.card.embeddings)
        by_id = self._stored_logits(root, ids.tolist())
        if without_patches := set(ids.tolist()) - by_id.keys():
            missing: Missing = {"mean": set(without_patches), "peak": without_patches}
            for stored_ids, _ in cache.read(embedder.key, "mean", without_patches):
                missing["mean"].difference_update(stored_ids.tolist())
            for pooling, new_ids, values in cache.add(embedder, read_images(without_patches), missing):
                if pooling == "peak":
                    by_id.update(zip(new_ids.tolist(), self._head.logits(values), strict=True))
        if lost := len(ids) - len(by_id):
            raise EverlensError(f"The records lack {lost:,} images. Delete the root's store/, and run again.")
        logits = np.stack([by_id[image_id] for image_id in ids.tolist()])
        return logits, cache.get(embedder, ids, read_images)["mean"]

    def _past_the_cache(self, images: Sequence[StoredImage]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the logits and the embeddings of the images as this model would see their files."""
        card = self.card
        logits = []
        embeddings = []
        at_once = lot_size(card.architecture.image_size) if card.task.finds_anomalies else len(images)
        for lot in chunked(images, at_once):
            outputs = self.embed(own_scale.image_for(card, image) for image in lot)
            if card.task.finds_anomalies:
                outputs["logits"] = self._head.logits(outputs["peak"])
            logits.append(outputs["logits"])
            embeddings.append(np.nan_to_num(outputs["mean"]))
        return np.concatenate(logits), np.concatenate(embeddings)

    def logits_and_embeddings(
        self, root: Root, ids: np.ndarray, read_images: ImageReader, records_scale: Scale
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the network's own outputs and the embedding for each of at least one distinct id.

        A frozen backbone's embeddings go through the cache, for the Trainer.
        """
        card = self.card
        # Under another scale the model is shown other pictures than those which the ids stand for.
        if not card.is_frozen or records_scale != Scale.of(card):
            return self._past_the_cache(_in_order(ids, read_images))
        if card.task.finds_anomalies:
            return self._through_patch_cache(root, ids, read_images)
        pooling = card.architecture.pooling
        values = EmbeddingCache(root).get(ModelEmbedder(self, card.embeddings), ids, read_images, [pooling])
        return self._head.logits(values[pooling]), values["mean"]

    def probabilities_and_embeddings(
        self, root: Root, ids: np.ndarray, read_images: ImageReader, records_scale: Scale
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns a row for each id, as `logits_and_embeddings` does. Any published version can be asked."""
        if not self.card.gives_embeddings:
            batches = self.in_batches(self.answer_records, _in_order(ids, read_images))
            return np.nan_to_num(np.concatenate([answers.probabilities for answers in batches])), None
        logits, embeddings = self.logits_and_embeddings(root, ids, read_images, records_scale)
        return self._probabilities(logits), embeddings


class ModelEmbedder(NamedTuple):
    """An `Embedder` that runs an export."""

    model: LoadedModel
    key: str

    def embed(self, images: Iterable[StoredImage], poolings: Sequence[Pooling]) -> Iterator[EmbeddedImages]:
        for lot in chunked(images, lot_size(self.model.card.architecture.image_size)):
            outputs = self.model.embed(lot)
            ids = np.array([image.id for image in lot], np.int64)
            yield EmbeddedImages(ids, {pooling: outputs[pooling] for pooling in poolings})
