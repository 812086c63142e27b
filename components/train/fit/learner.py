"""A network under a strategy, with the compiled functions that train it and score with it."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from components.artifacts.embedding_key import EmbeddingKey
from components.artifacts.embeddings import embedding_key
from components.config.networks import Pooling
from components.train.fit.devices import Devices
from components.train.fit.fused_kernels import use_fused_kernels
from components.train.fit.imitation import Imitation
from components.train.fit.losses import loss_for
from components.train.fit.optimizer import Optimizer
from components.train.fit.recipe import Recipe
from components.train.input.augmentation import Batch
from components.train.job_spec import Start, TrainingJob
from components.train.models.build import build_network, policy_name
from components.train.models.conv_norm import conv_norms
from components.train.models.outputs import with_embeddings
from components.train.models.weights import by_name

_PADDING_LABEL = -1


class StepResults(NamedTuple):
    """The mean loss over all hosts, and one entry in the others for each example that this host saw."""

    loss: Any
    ids: Any
    labels: Any
    predicted: Any
    confidence: Any


class Scores(NamedTuple):
    logits: np.ndarray
    embeddings: np.ndarray
    labels: np.ndarray
    ids: np.ndarray


def _padded(batches: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Returns full batches without end: shapes stay static, and no host runs out before another."""

    def pad(batch: Batch) -> Batch:
        def fill(name: str, values: tf.Tensor) -> tf.Tensor:
            amounts = [[0, size - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
            filled = tf.pad(values, amounts, constant_values=_PADDING_LABEL if name == "label" else 0)
            return tf.ensure_shape(filled, [size, *values.shape[1:]])

        return {name: fill(name, values) for name, values in batch.items()}

    empty = {name: tf.zeros([0, *spec.shape[1:]], spec.dtype) for name, spec in batches.element_spec.items()}
    return batches.map(pad).concatenate(tf.data.Dataset.from_tensors(pad(empty)).repeat())


class Learner:
    def __init__(self, job: TrainingJob, start: Start, recipe: Recipe, devices: Devices) -> None:
        self._job = job
        self._start = start
        self._recipe = recipe
        self._devices = devices
        self._strategy = devices.strategy
        self._loss = loss_for(job, recipe)
        keras.config.set_dtype_policy(policy_name(recipe.precision))
        with self._strategy.scope():
            self.network = build_network(start.architecture, len(job.class_ids), job.data_format)
            use_fused_kernels(self.network, on_cpu=devices.hardware.kind == "CPU")
            for layer in conv_norms(self.network):
                layer.fixed_statistics = recipe.fixed_statistics
            for stage in self.network.layers[: recipe.frozen_stages]:
                stage.trainable = False
            self._imitation = None
            if job.lesson and job.lesson.embedding_width:
                self._imitation = Imitation(
                    self.network.layers[-2].embedding_width, job.lesson.embedding_width
                )
            weights = by_name(self.network.weights)
            learning = {name: weight.value for name, weight in weights.items() if weight.trainable}
            self.optimizer = Optimizer(
                recipe.optimizer,
                learning | self.imitation_weights,
                recipe.weight_decay,
                scales_loss=recipe.precision == "float16",
            )
        self._from_pixels = with_embeddings(self.network)
        self._from_activations = with_embeddings(self.network, recipe.frozen_stages)
        # XLA is slower than oneDNN on a CPU, and a TPU compiles every replica function anyway.
        self._uses_xla = devices.hardware.kind == "GPU"

    @property
    def imitation_weights(self) -> dict[str, tf.Variable]:
        return self._imitation.weights if self._imitation else {}

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True) if self._uses_xla else function

    def _normalised(self, pixels: tf.Tensor) -> tf.Tensor:
        normalisation = self._start.normalisation
        return (tf.cast(pixels, tf.float32) - normalisation.mean) / normalisation.deviation

    def _through(self, features: tf.Tensor, layers: slice, training: bool = False) -> tf.Tensor:
        for layer in self.network.layers[layers]:
            features = layer(features, training=training)
        return features

    def frozen(self, pixels: tf.Tensor) -> tf.Tensor:
        """Returns the frozen stages' output, in 16 bits, for the builder to cache."""
        features = self._through(self._normalised(pixels), slice(self._recipe.frozen_stages))
        return tf.cast(features, tf.bfloat16)

    def frozen_key(self) -> EmbeddingKey:
        """Returns all that the output of `frozen` depends on, as the stored embeddings name it."""
        weights = hashlib.sha256(self._recipe.precision.encode())
        for stage in self.network.layers[: self._recipe.frozen_stages]:
            for values in stage.get_weights():
                weights.update(values.tobytes())
        start = self._start
        return embedding_key(
            start.architecture, start.normalisation, weights.hexdigest(), self._job.stored_size
        )

    def _outputs(self, pooling: Pooling, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns logits and embeddings. `inputs` are pixels, or the output of `frozen`."""
        if inputs.dtype == tf.uint8:
            outputs = self._from_pixels(self._normalised(inputs))
        else:
            outputs = self._from_activations(tf.cast(inputs, self.network.compute_dtype))
        return outputs["logits"], outputs[pooling]

    def logits(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if inputs.dtype == tf.uint8:
            return tf.cast(self.network(self._normalised(inputs), training=training), tf.float32)
        features = tf.cast(inputs, self.network.compute_dtype)
        return self._through(features, slice(self._recipe.frozen_stages, None), training)

    def _logits_and_losses(self, inputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._imitation is None:
            logits = self.logits(inputs, training=True)
            return logits, self._loss.image_losses(targets, logits)
        embeddings = self._through(self._normalised(inputs), slice(-1), training=True)
        logits = self.network.layers[-1](embeddings)
        classes = logits.shape[-1]
        losses = self._loss.image_losses(targets[:, :classes], logits)
        return logits, losses + self._imitation.image_losses(targets[:, classes:], embeddings)

    def _gradients(
        self, inputs: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        weights = self.optimizer.weights
        with tf.GradientTape() as tape:
            logits, losses = self._logits_and_losses(inputs, targets)
            loss = tf.reduce_sum(losses) / self._recipe.global_batch
            penalties = self.network.losses
            if penalties:
                loss += tf.nn.scale_regularization_loss(tf.add_n(penalties)) / self._loss.gain
            scaled = self.optimizer.scaled(loss * self._loss.gain)
        gradients = tape.gradient(scaled, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return loss, logits, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _whole_step(self, inputs: tf.Tensor, targets: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, ...]:
        loss, logits, gradients = self._gradients(inputs, targets)
        self.optimizer.apply(gradients, rate)
        return loss, logits

    def replica_step(self, inputs: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Takes a step. Returns this replica's share of the loss, then each label, guess and confidence."""
        targets = self._loss.targets(labels)
        if self._devices.hardware.replicas == 1:
            loss, logits = self._compiled(self._whole_step)(inputs, targets, rate)
        else:
            # MirroredStrategy's sum waits for the other replicas, which a compiled function cannot do.
            loss, logits, gradients = self._compiled(self._gradients)(inputs, targets)
            summed = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
            self._compiled(self.optimizer.apply)(summed, rate)
        return loss, *self._loss.answers(targets[:, : logits.shape[-1]], logits)

    @tf.function(reduce_retracing=True)
    def train(self, batches: Iterator[Batch], rates: tf.Tensor) -> StepResults:
        """Takes one step for each learning rate, without returning to Python."""
        strategy = self._strategy
        steps = tf.size(rates)
        total = tf.constant(0.0)
        label_dtype = self._loss.label_dtype
        columns = [tf.TensorArray(dtype, steps) for dtype in (tf.int64, label_dtype, label_dtype, tf.float32)]
        for step in tf.range(steps):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            batch = next(batches)
            loss, *values = strategy.run(self.replica_step, (batch["image"], batch["label"], rates[step]))
            total += strategy.reduce("SUM", loss, axis=None)
            local = [
                tf.concat(strategy.experimental_local_results(value), 0) for value in (batch["id"], *values)
            ]
            columns = [column.write(step, value) for column, value in zip(columns, local)]  # noqa: B905
        return StepResults(total / tf.cast(steps, tf.float32), *(column.concat() for column in columns))

    def distribute(self, build: Callable[[tf.distribute.InputContext], tf.data.Dataset]) -> Any:
        return self._strategy.distribute_datasets_from_function(build)

    def scorer(
        self,
        build: Callable[[tf.distribute.InputContext], tf.data.Dataset],
        count: int,
        pooling: Pooling = "mean",
    ) -> Callable[..., Scores]:
        """Returns a function that scores each example once, and `count` at most. Every host gets all.

        With `peak`, which a network of that pooling allows, the embeddings are those of each patch.
        """
        dataset = self.distribute(lambda context: _padded(build(context), self._recipe.replica_batch))
        strategy = self._strategy
        forward = self._compiled(functools.partial(self._outputs, pooling))

        @tf.function
        def step(batches: Iterator[Batch]) -> list[tf.Tensor]:
            batch = next(batches)
            outputs = strategy.run(forward, (batch["image"],))
            return [strategy.gather(values, axis=0) for values in (*outputs, batch["label"], batch["id"])]

        def score(on_progress: Callable[[int], None] = lambda seen: None) -> Scores:
            parts = []
            seen = 0
            batches = iter(dataset)
            is_done = False
            while not is_done:
                scores = Scores(*(values.numpy() for values in step(batches)))
                # An image without tags has a row of zeros, so it is not taken for padding.
                real = (scores.labels != _PADDING_LABEL).reshape(len(scores.ids), -1).all(axis=1)
                parts.append([values[real] for values in scores])
                seen += int(real.sum())
                on_progress(min(seen, count))
                # A cache is kept only once its input has ended, so a full last batch is followed by padding.
                is_done = not real.any() or seen > count or (seen == count and not real.all())
            scores = Scores(*(np.concatenate(column)[:count] for column in zip(*parts, strict=True)))
            return scores._replace(labels=scores.labels > 0) if self._job.task.has_tags else scores

        return score

    def average_statistics(self) -> None:
        """Makes the replicas' batch-norm averages one. Between calls, each keeps its own."""
        if self._devices.hardware.replicas > 1 and self._statistics():
            self._average()

    def _statistics(self) -> list[tf.Variable]:
        return [weight.value for weight in self.network.non_trainable_weights if weight.dtype == "float32"]

    @tf.function
    def _average(self) -> None:
        def replica() -> None:
            variables = self._statistics()
            values = [tf.identity(variable) for variable in variables]
            means = tf.distribute.get_replica_context().all_reduce("MEAN", values)
            for variable, mean in zip(variables, means):  # noqa: B905
                variable.assign(mean)

        self._strategy.run(replica)
