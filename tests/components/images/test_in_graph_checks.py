import struct

import pytest
import tensorflow as tf

from components.images.in_graph_checks import checked_file
from tests.support.project import encoded, photo, with_orientation

check = tf.function(
    checked_file, input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)], autograph=False
)
JPEG, PNG, GIF, WEBP = (encoded(photo(0), kind) for kind in ("JPEG", "PNG", "GIF", "WEBP"))
LOSSLESS = encoded(photo(0), "WEBP", lossless=True)
ANIMATED = encoded(photo(0), "WEBP", save_all=True, append_images=[photo(1), photo(2)])


def patched(content, position, new):
    return content[:position] + new + content[position + len(new) :]


@pytest.mark.parametrize(
    "content",
    [
        patched(PNG, 16, struct.pack(">II", 20_000, 20_000)),
        patched(PNG, 16, b"\xff" * 8),
        patched(JPEG, JPEG.index(b"\xff\xc0") + 5, struct.pack(">HH", 20_000, 20_000)),
        patched(GIF, GIF.index(b",\0\0\0\0") + 5, struct.pack("<HH", 20_000, 20_000)),
        patched(WEBP, 26, struct.pack("<HH", 16_383, 16_383)),
        patched(LOSSLESS, 21, b"\xff\xff\xff\x0f"),
        # Each of the three frames is within the limit.
        patched(ANIMATED, 24, (9999).to_bytes(3, "little") * 2),
    ],
    ids=["png", "overflowing png", "jpeg", "gif", "webp", "lossless webp", "animation"],
)
def test_too_many_pixels_are_refused_from_the_header(content):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Image 7 of the batch.*256 megapixels"):
        check(content, 7)


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", encoded(photo(0), "TIFF"), JPEG[:3], JPEG[:-2], PNG[:20], PNG[:-1], GIF[:13], WEBP[:-2]],
    ids=lambda content: f"{content[:4]} of {len(content)}",
)
def test_a_file_that_no_decoder_would_take_is_named(content):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Image 2 of the batch"):
        check(content, 2)


def test_the_end_of_a_thumbnail_is_not_the_end_of_its_photo():
    with pytest.raises(tf.errors.InvalidArgumentError, match="cut short"):
        check(encoded(photo(0), "JPEG", comment=JPEG)[:-20], 0)


def test_whole_files_pass_also_with_something_after_their_end():
    for content in (
        JPEG,
        PNG,
        GIF,
        WEBP,
        LOSSLESS,
        ANIMATED,
        encoded(photo(0), "BMP"),
        with_orientation(photo(0), 6),
    ):
        assert [check(it, 0).numpy() for it in (content, content + b"\0tail")] == [
            content,
            content + b"\0tail",
        ]


def test_every_real_file_of_the_four_formats_passes(real_data):
    files = [
        it
        for it in (real_data / "formats").glob("*/*")
        if it.suffix in (".jpg", ".mpo", ".png", ".gif", ".webp")
    ]
    assert len(files) > 20
    for file in files:
        assert check(file.read_bytes(), 0).numpy() == file.read_bytes(), file
