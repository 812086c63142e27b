"""How an image becomes the network's uint8 pixels. An image is encoded bytes or a decoded tensor."""

from collections.abc import Callable

import tensorflow as tf

from components.artifacts.model_card import Architecture
from components.config.networks import LUMINANCE
from components.train.input.config import DatasetConfig


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(pixels + 0.5, 0.0, 255.0), tf.uint8)


def decode(image: tf.Tensor) -> tf.Tensor:
    """Returns RGB pixels."""
    if image.dtype != tf.string:
        repeats = 3 if image.shape[-1] == 1 else 1
        return tf.ensure_shape(tf.repeat(image[..., :3], repeats, -1), [None, None, 3])
    # TensorFlow's default DCT for JPEG is an approximate one.
    pixels = tf.cond(
        tf.io.is_jpeg(image),
        lambda: tf.io.decode_jpeg(image, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(image, channels=3, expand_animations=False),
    )
    return tf.ensure_shape(pixels, [None, None, 3])


def with_channels(pixels: tf.Tensor, channels: int) -> tf.Tensor:
    if channels == 3:
        return pixels
    return to_uint8(tf.reduce_sum(tf.cast(pixels, tf.float32) * LUMINANCE, -1, keepdims=True))


def evaluation_view(pixels: tf.Tensor, architecture: Architecture | DatasetConfig) -> tf.Tensor:
    """Returns the one view that validation, the Evaluator and the served model all use."""
    shape = tf.shape(pixels)[:2]
    if architecture.view == "crop":
        short_side = tf.cast(tf.reduce_min(shape), tf.float32)
        length = tf.maximum(tf.cast(short_side * architecture.crop_fraction + 0.5, tf.int32), 1)
        top, left = tf.unstack((shape - length) // 2)
        framed = pixels[top : top + length, left : left + length]
    elif architecture.aspect != 1:
        # A strip that lies the other way is turned, where squeezing would leave nothing of its length.
        is_crosswise = shape[0] > shape[1] if architecture.aspect > 1 else shape[1] > shape[0]
        framed = tf.cond(is_crosswise, lambda: tf.image.rot90(pixels), lambda: pixels)
    else:
        framed = pixels
    resized = tf.cond(
        tf.reduce_all(tf.shape(framed)[:2] == architecture.shape),
        lambda: framed,
        lambda: to_uint8(tf.image.resize(framed, architecture.shape, method="bicubic", antialias=True)),
    )
    return with_channels(tf.ensure_shape(resized, [*architecture.shape, 3]), architecture.channels)


def evaluation_views(
    encoded: tf.Tensor,
    decoder: Callable[[tf.Tensor], tf.Tensor],
    architecture: Architecture,
    parallel_images: int,
) -> tf.Tensor:
    return tf.map_fn(
        lambda image: evaluation_view(decoder(image), architecture),
        encoded,
        fn_output_signature=tf.TensorSpec([*architecture.shape, architecture.channels], tf.uint8),
        parallel_iterations=parallel_images,
    )


def evaluated(image: tf.Tensor, config: DatasetConfig) -> tf.Tensor:
    return evaluation_view(decode(image), config)


def random_resized_crop(
    image: tf.Tensor, size: int, min_area: float, flip: bool, seed: tf.Tensor
) -> tf.Tensor:
    """Returns a random window as a square. Of a JPEG, only that window is decoded."""

    def window(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        begin, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
            shape,
            tf.zeros([1, 0, 4]),
            seed=seed,
            min_object_covered=0.0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(min_area, 1.0),
            use_image_if_no_bounding_boxes=True,
        )
        return begin, extent

    def from_pixels() -> tf.Tensor:
        pixels = decode(image) if image.shape[-1:] != [3] else image
        return tf.slice(pixels, *window(tf.shape(pixels)))

    def from_jpeg() -> tf.Tensor:
        begin, extent = window(tf.image.extract_jpeg_shape(image))
        box = tf.concat([begin[:2], extent[:2]], 0)
        return tf.io.decode_and_crop_jpeg(
            image, box, channels=3, dct_method="INTEGER_FAST", fancy_upscaling=False
        )

    is_encoded = image.dtype == tf.string
    crop = tf.cond(tf.io.is_jpeg(image), from_jpeg, from_pixels) if is_encoded else from_pixels()
    # Bilinear values never leave 0..255, so a plain cast is safe.
    square = tf.cast(tf.image.resize(tf.ensure_shape(crop, [None, None, 3]), (size, size)) + 0.5, tf.uint8)
    if not flip:
        return square
    return tf.cond(
        tf.random.stateless_uniform([], seed + 1) < 0.5, lambda: tf.reverse(square, [1]), lambda: square
    )


def shift_and_flip(images: tf.Tensor, margin: int, flip: bool, seed: tf.Tensor) -> tf.Tensor:
    """Moves each image of a batch by up to `margin` pixels. Its edge fills the gap, on any background."""
    if not margin and not flip:
        return images
    count = tf.shape(images)[0]
    offsets = tf.random.stateless_uniform([2, count, 1], seed, -margin, margin + 1, dtype=tf.int32)
    height, width = images.shape[1:3]
    rows = tf.clip_by_value(tf.range(height) + offsets[0], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + offsets[1], 0, width - 1)
    if flip:
        columns = tf.where(tf.random.stateless_uniform([count, 1], seed + 1) < 0.5, columns[:, ::-1], columns)
    moved = tf.gather(tf.gather(images, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)
    return tf.ensure_shape(moved, images.shape)


def random_windows(features: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns half the area of each feature map. It acts as a random crop does, and halves the work."""
    count = tf.shape(features)[0]
    size = features.shape[1]
    length = round(size * 0.7)
    offsets = tf.random.stateless_uniform([2, count, 1], seed, 0, size - length + 1, dtype=tf.int32)
    rows, columns = tf.unstack(tf.range(length) + offsets)
    windows = tf.gather(tf.gather(features, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)
    return tf.ensure_shape(windows, [features.shape[0], length, length, features.shape[-1]])
