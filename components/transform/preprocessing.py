"""The preprocessing_fn. Its analyzers read the summaries of the training split."""

import tensorflow as tf
import tensorflow_transform as tft

from components.artifacts import records
from components.artifacts.figures import CLASS_VOCABULARY, MOMENTS


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    # Ids rather than names: a vocabulary file drops a name that holds a line break.
    tft.vocabulary(inputs[records.LABEL], vocab_filename=CLASS_VOCABULARY, store_frequency=True)
    # One analyzer for both moments, since each adds stages to the Beam pipeline.
    moments = tf.concat([inputs[records.PIXEL_MEAN], inputs[records.PIXEL_MEAN_SQUARE]], axis=1)
    overall = tft.mean(tf.cast(moments, tf.float64), reduce_instance_dims=False)
    return {MOMENTS: tf.zeros_like(moments) + tf.cast(overall, tf.float32)}
