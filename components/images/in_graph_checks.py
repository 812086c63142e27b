"""Refuses an image file inside a TensorFlow graph, before a decoder reserves memory for it.

A decoder's error does not say which image of a batch it means, and in a graph only a data set can catch it.
"""

from collections.abc import Callable

import tensorflow as tf

from components.images.decoding import MAX_PIXELS, too_many_pixels
from components.images.in_graph import FileBytes, first_gif_frame, jpeg_segment, part

_JPEG_END = b"\xff\xd9"
_PNG_END = b"IEND\xaeB`\x82"
_CUT_SHORT = "it is cut short or damaged"


def _holds(content: tf.Tensor, wanted: bytes) -> tf.Tensor:
    return tf.size(tf.raw_ops.StringSplitV2(input=[content], sep=wanted, maxsplit=1).values) > 1


def _size_problem(*lengths: tf.Tensor) -> tf.Tensor:
    pixels = tf.reduce_prod(tf.cast(tf.stack(lengths), tf.float64))
    return tf.where(pixels > MAX_PIXELS, too_many_pixels(MAX_PIXELS), "")


def _jpeg_problem(content: tf.Tensor) -> tf.Tensor:
    # The thumbnail among the headers has an end of its own.
    is_whole = tf.cond(
        tf.equal(part(content, tf.strings.length(content) - 2, 2), _JPEG_END),
        lambda: tf.constant(True),
        lambda: _holds(part(content, jpeg_segment(content, lambda _: tf.constant(False)), -1), _JPEG_END),
    )
    return tf.cond(
        is_whole,
        lambda: _size_problem(*tf.unstack(tf.image.extract_jpeg_shape(content))[:2]),
        lambda: tf.constant(_CUT_SHORT),
    )


def _png_problem(content: tf.Tensor) -> tf.Tensor:
    header = FileBytes(part(content, 0, 24))
    # The decoder would skip a private chunk before the header, and the size would go unseen.
    is_whole = tf.equal(part(content, 12, 4), b"IHDR") & _holds(content, _PNG_END)
    return tf.where(is_whole, _size_problem(header.number(16, 4), header.number(20, 4)), _CUT_SHORT)


def _gif_problem(content: tf.Tensor) -> tf.Tensor:
    file = FileBytes(content)
    frame, _ = first_gif_frame(file)
    size = (file.number(frame + offset, 2, big_endian=False) for offset in (5, 7))
    return tf.where(tf.equal(file[frame], 0x2C), _size_problem(*size), _CUT_SHORT)


def _webp_problem(content: tf.Tensor) -> tf.Tensor:
    # The decoder makes every frame of an animation, so they all count.
    file = FileBytes(content)

    def number(position: tf.Tensor | int, size: int) -> tf.Tensor:
        return file.number(position, size, big_endian=False)

    def next_chunk(position: tf.Tensor, frames: tf.Tensor) -> list[tf.Tensor]:
        is_frame = tf.cast(tf.equal(part(content, position, 4), b"ANMF"), tf.int64)
        return [position + 8 + (number(position + 4, 4) + 1) // 2 * 2, frames + is_frame]

    start = [tf.constant(12, tf.int64), tf.constant(0, tf.int64)]
    _, frames = tf.while_loop(lambda position, _: position < file.length, next_chunk, start)
    kind = part(content, 12, 4)
    packed = number(21, 4)
    lossy = [number(26, 2) % 2**14, number(28, 2) % 2**14]
    lossless = [packed % 2**14 + 1, packed // 2**14 % 2**14 + 1]
    extended = [number(24, 3) + 1, number(27, 3) + 1]
    simple = tf.where(tf.equal(kind, b"VP8L"), lossless, lossy)
    size = tf.where(tf.equal(kind, b"VP8X"), extended, simple)
    problem = _size_problem(size[0], size[1], tf.maximum(frames, 1))
    return tf.where(number(4, 4) + 8 <= file.length, problem, _CUT_SHORT)


def _refusal(number: tf.Tensor, problem: tf.Tensor | str) -> tf.Operation:
    """Returns an operation that fails if there is a problem."""
    message = ["Image ", tf.strings.as_string(number), " of the batch, counted from 0, is refused: ", problem]
    return tf.debugging.Assert(tf.equal(problem, ""), [tf.strings.join(message)])


def checked_file(content: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """Returns the same content, or fails with an InvalidArgument error that names image `number`."""

    def starts(magic: bytes) -> tf.Tensor:
        return tf.equal(tf.strings.substr(content, 0, len(magic)), magic)

    # A BMP is not compressed, so its length bounds its pixels.
    other = tf.where(starts(b"BM"), "", "it is no JPEG, PNG, GIF or WebP file")
    problem = tf.case(
        [
            (starts(b"\xff\xd8\xff"), lambda: _jpeg_problem(content)),
            (starts(b"\x89PN"), lambda: _png_problem(content)),
            (starts(b"GIF"), lambda: _gif_problem(content)),
            (starts(b"RIFF"), lambda: _webp_problem(content)),
        ],
        default=lambda: other,
    )
    with tf.control_dependencies([_refusal(number, problem)]):
        return tf.identity(content)


def each_or_name_one(
    view: Callable[[tf.Tensor], tf.Tensor],
    check: Callable[[tf.Tensor], tf.Tensor],
    count: tf.Tensor,
    parallel_images: int,
) -> tf.Tensor:
    """Returns the views of images 0 to `count`, or fails with an error that names the first bad one.

    `check` fails for an image of which it knows the fault. The data set adds a few milliseconds to a batch.
    """
    numbered = tf.data.Dataset.from_tensor_slices(tf.range(count))
    viewed = numbered.map(lambda number: (number, view(number)), parallel_images, deterministic=True)
    _, spec = viewed.element_spec
    # With this last element, there is a batch even if no image is left.
    end = tf.data.Dataset.from_tensors((count, tf.zeros(spec.shape, spec.dtype)))
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    survivors = viewed.ignore_errors().concatenate(end).batch(tf.cast(count, tf.int64) + 1)
    numbers, views = survivors.with_options(options).get_single_element()
    first_lost = tf.math.count_nonzero(tf.equal(numbers, tf.range(tf.size(numbers))), dtype=tf.int32)

    def refuse() -> tf.Tensor:
        with tf.control_dependencies([check(first_lost)]):
            refusal = _refusal(tf.identity(first_lost), _CUT_SHORT)
        with tf.control_dependencies([refusal]):
            return tf.identity(views)

    return tf.cond(first_lost > count, lambda: views, refuse)[:-1]
