"""The embedding pass: a frozen backbone on one device, at the fastest precision that it has."""

import collections
import concurrent.futures
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from components.artifacts.model_card import Architecture, Normalisation
from components.artifacts.records import StoredImage
from components.config.networks import Pooling
from components.train.fit.fused_kernels import use_fused_kernels
from components.train.fit.recipe import Hardware
from components.train.input import views
from components.train.models.build import build_network, precision_policy
from components.train.models.pretrained import load_timm_weights

_PIXELS_A_BATCH = {"CPU": 12 * 168**2, "GPU": 128 * 224**2, "TPU": 128 * 224**2}
# While one batch is in a step that uses one core, the other fills the rest.
_BATCHES_AT_ONCE = 2


class Embedder:
    def __init__(
        self,
        shown: Architecture,
        normalisation: Normalisation,
        tensors: Mapping[str, np.ndarray],
        hardware: Hardware,
        poolings: Sequence[Pooling] = ("mean",),
    ) -> None:
        self._shown, self._on_cpu = shown, hardware.kind == "CPU"
        self._device = tf.config.list_logical_devices(hardware.kind)[0].name
        self.batch_size = max(_PIXELS_A_BATCH[hardware.kind] // shown.image_size**2, 1)
        with tf.device(self._device), precision_policy(hardware.precision):
            network = build_network(shown, classes=2)
            load_timm_weights(network, tensors)
        use_fused_kernels(network, on_cpu=self._on_cpu, frozen=True)
        *stages, neck, _ = network.layers
        pools = [neck.patches if pooling == "peak" else neck.embedding for pooling in poolings]

        # oneDNN fuses a layer norm only where the batch's size is left open.
        pixels = tf.TensorSpec([None if self._on_cpu else self.batch_size, *shown.shape, 3], tf.uint8)

        @tf.function(input_signature=[pixels], autograph=False, jit_compile=not self._on_cpu)
        def forward(images: tf.Tensor) -> list[tf.Tensor]:
            features = (tf.cast(images, tf.float32) - normalisation.mean) / normalisation.deviation
            for stage in stages:
                features = stage(features)
            features = tf.cast(features, tf.float32)
            return [tf.cast(pool(features), tf.float16) for pool in pools]

        with tf.device(self._device):
            self._forward = forward.get_concrete_function()

    def _embed_batch(self, ids: tf.Tensor, pixels: tf.Tensor) -> list[np.ndarray]:
        if not self._on_cpu:
            pixels = tf.pad(pixels, [(0, self.batch_size - len(ids)), (0, 0), (0, 0), (0, 0)])
        with tf.device(self._device):
            return [ids.numpy(), *(values.numpy()[: len(ids)] for values in self._forward(pixels))]

    def embed(self, images: Iterable[StoredImage]) -> Iterator[list[np.ndarray]]:
        """Batches in the order given: their ids, then float16 values for each pooling."""
        kinds = (tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.string))
        encoded = tf.data.Dataset.from_generator(
            lambda: ((image.id, image.content) for image in images), output_signature=kinds
        )
        shown = encoded.map(
            lambda number, content: (number, views.evaluation_view(views.decode(content), self._shown)),
            tf.data.AUTOTUNE,
        )
        running = collections.deque[concurrent.futures.Future[list[np.ndarray]]]()
        with concurrent.futures.ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            for batch in shown.batch(self.batch_size).prefetch(_BATCHES_AT_ONCE):
                running.append(pool.submit(self._embed_batch, *batch))
                if len(running) > _BATCHES_AT_ONCE:
                    yield running.popleft().result()
            yield from (future.result() for future in running)
