"""The part of a student's loss that has its embedding predict its teacher's.

A label tells a few bits about an image. An embedding tells what else the teacher sees in it.
"""

import tensorflow as tf

# The teacher's embeddings have a variance of 1 in all, so this is the loss before any learning.
_WEIGHT = 2.0
# The rate suits pretrained weights. New ones would take most of the training to get anywhere at it.
_PACE = 4.0


class Imitation:
    """Create it in the strategy's scope. Its weights are learnt with the network's, and then dropped."""

    def __init__(self, own_width: int, teacher_width: int) -> None:
        # From zero, the first steps cannot wreck the pretrained layers below.
        self._kernel = tf.Variable(tf.zeros([own_width, teacher_width]))
        self._bias = tf.Variable(tf.zeros([teacher_width]))
        self.weights = {"imitation kernel": self._kernel, "imitation bias": self._bias}
        self._scale = _PACE / teacher_width**0.5

    def image_losses(self, teacher_embeddings: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        predicted = (tf.matmul(embeddings, self._kernel) + self._bias) * self._scale
        return _WEIGHT * tf.reduce_sum(tf.square(predicted - teacher_embeddings), -1)
