"""The user code of the stock TFX pipeline: the reference MNIST recipe, for one epoch."""

from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
import tf_keras
from tfx_bsl.public import tfxio

BATCH = 100


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    pixels = tf.io.decode_raw(tf.reshape(inputs["image"], [-1]), tf.uint8, fixed_length=784)
    return {"pixels": tf.cast(pixels, tf.float32) / 255, "label": inputs["label"]}


def _network() -> tf_keras.Model:
    layers = tf_keras.layers
    stack = [tf_keras.Input((784,), name="pixels"), layers.Reshape((28, 28, 1))]
    for filters in (32, 64):
        stack += [layers.Conv2D(filters, 5, padding="same", activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dense(1024, "relu"), layers.Dropout(0.5)]
    return tf_keras.Sequential([*stack, layers.Dense(10, "softmax", dtype="float32")])


def run_fn(arguments: Any) -> None:
    transform = tft.TFTransformOutput(arguments.transform_output)
    options = tfxio.TensorFlowDatasetOptions(BATCH, label_key="label", num_epochs=1)
    schema = transform.transformed_metadata.schema
    batches = arguments.data_accessor.tf_dataset_factory(arguments.train_files, options, schema)
    if arguments.custom_config["precision"] == "bfloat16":
        tf_keras.mixed_precision.set_global_policy("mixed_bfloat16")
    network = _network()
    network.compile(tf_keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
    network.fit(batches.prefetch(tf.data.AUTOTUNE), verbose=0)
    network.transform = transform.transform_features_layer()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples: tf.Tensor) -> tf.Tensor:
        features = tf.io.parse_example(examples, {"image": transform.raw_feature_spec()["image"]})
        return network(network.transform(features)["pixels"])

    tf.saved_model.save(network, arguments.serving_model_dir, signatures=serve)
