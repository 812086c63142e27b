"""The part of a student's loss that has its embedding predict its teacher's.

A label tells a few bits about an image. An embedding tells what else the teacher sees in it.
"""

import numpy as np
import tensorflow as tf

# The teacher's embeddings have a variance of 1 in all, so this is the loss before any learning.
_WEIGHT = 2.0
# Of the first fit, for features with a variance of 1 each.
_PENALTY = 300.0


class Imitation:
    """Create it in the strategy's scope. Its weights are learnt with the network's, and then dropped."""

    def __init__(self, own_width: int, teacher_width: int) -> None:
        self._kernel = tf.Variable(tf.zeros([own_width, teacher_width]))
        self._bias = tf.Variable(tf.zeros([teacher_width]))
        self.weights = {"imitation kernel": self._kernel, "imitation bias": self._bias}
        self._scale = max(teacher_width, 1) ** -0.5

    def fit(self, teacher_embeddings: np.ndarray, embeddings: np.ndarray) -> None:
        """Starts from a ridge regression, so that the first steps already ask for what the network lacks."""
        centre = embeddings.mean(axis=0)
        centred = (embeddings - centre).astype(np.float64)
        # A channel that is nearly always off must not get a huge weight.
        variances = centred.var(axis=0).clip(centred.var() / 10 + 1e-12)
        covariance = centred.T @ centred + np.diag(_PENALTY * variances)
        kernel = np.linalg.solve(covariance, centred.T @ teacher_embeddings)
        self._kernel.assign(kernel.astype(np.float32) / self._scale)
        self._bias.assign(
            (teacher_embeddings.mean(axis=0) - centre @ kernel).astype(np.float32) / self._scale
        )

    def image_losses(self, teacher_embeddings: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        predicted = (tf.matmul(embeddings, self._kernel) + self._bias) * self._scale
        return _WEIGHT * tf.reduce_sum(tf.square(predicted - teacher_embeddings), -1)
