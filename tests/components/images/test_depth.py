"""10- and 12-bit values in 16-bit files, in ingest and in the export's graph."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from components.errors import InvalidError
from components.images import decoding, png
from components.images.in_graph import decode_file
from components.plan.planning import make_plan
from tests.support.project import encoded, photo, with_orientation


def deep(seed, bits, mode="L"):
    """The picture's 8 bits lead, and the rest are ones."""
    return (np.asarray(photo(seed).convert(mode)).astype(np.uint16) + 1 << bits - 8) - 1


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


FORMATS = {
    "png": lambda values: next(png.uncompressed(values[None])),
    "tiff": tiff,
    "big-endian tiff": lambda values: tiff(values, byteorder=">"),
    "compressed tiff": lambda values: tiff(values, compression="zlib"),
}


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("form", FORMATS)
def test_training_and_serving_scale_alike(form, mode, bits):
    content, wanted = FORMATS[form](deep(0, bits, mode)), photo(0).convert(mode)
    assert np.array_equal(decoding.read(content, bits=bits).image, wanted)
    assert np.array_equal(decode_file(decoding.for_serving(content), bits), wanted.convert("RGB"))


def test_other_files_keep_their_own_range_and_orientation():
    grey = np.asarray(photo(0).convert("L"))
    stated = b"P5 48 40 4095\n" + deep(0, 12).astype(">u2").tobytes()
    unstated = stated.replace(b"4095", b"65535", 1)
    turned = with_orientation(Image.fromarray(deep(0, 12)), 3, "PNG")
    for content, wanted in [
        (encoded(photo(0).convert("L")), grey),
        (stated, grey),
        (unstated, grey),
        (turned, grey[::-1, ::-1]),
    ]:
        assert np.array_equal(decoding.read(content, bits=12).image, wanted)
        assert np.array_equal(decode_file(decoding.for_serving(content), 12)[..., 0], wanted)


def test_values_beyond_the_depth_become_white():
    content = encoded(Image.fromarray(np.full((8, 8), 5000, np.uint16)))
    assert (
        np.asarray(decoding.read(content, bits=12).image).min()
        == decode_file(content, 12).numpy().min()
        == 255
    )


def fill(project, bits, seeds=range(20)):
    for seed in seeds:
        project.put(f"{seed % 2}/{seed}.png", Image.fromarray(deep(seed, bits)))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_the_depth_is_found(project, bits):
    fill(project, bits)
    run = project.run()
    assert run.ingested.plan.bits == bits and f"count as {bits} bits" in run.ingested.plan.reading
    assert len(run.paths(status="used")) == 20 and np.array_equal(
        run.stored("1/3.png"), photo(3).convert("L")
    )


def test_a_root_keeps_its_depth(project):
    fill(project, 10)
    before = project.run()
    fill(project, 12, [100])
    after = project.run(accept=True)
    assert after.files["1/3.png"]["id"] == before.files["1/3.png"]["id"] and "become white" in after.warnings
    project.data["bits"] = 12
    with pytest.raises(InvalidError, match="as 10 bits.*new root"):
        make_plan(project.settings, "run")


def test_the_depth_may_change_until_data_is_accepted(project):
    fill(project, 8)
    project.data["bits"] = 16
    with pytest.raises(InvalidError):
        project.run()
    project.data["bits"] = 8
    assert len(project.run().paths(status="used")) == 20
