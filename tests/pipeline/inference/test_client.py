"""The client prepares every kind of file as training does."""

import io
import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

from components.artifacts.model_card import Architecture
from components.images import decoding
from components.images.scale import Scale
from components.train.input import views
from pipeline.inference.edge.client import EdgeModel
from tests.components.images.test_depth import FORMATS, deep, with_hot_pixels
from tests.components.images.test_measurements import frame
from tests.support.project import encoded, photo, with_orientation

WHOLE = Architecture(name="any", image_size=24, view="whole")


@pytest.fixture
def client_for(tmp_path):
    """Gives the client of a file that returns its input."""

    def client_for(architecture=WHOLE, scale=Scale()):  # noqa: B008
        shape = [None, *architecture.shape, architecture.channels]
        image, same = (
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, shape)
            for name in ("image", "same")
        )
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node("Identity", ["image"], ["same"])], "", [image], [same]
        )
        graph.name = "identity"
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
        metadata = {
            "labels": "[]",
            "view": architecture.view,
            "crop_fraction": str(architecture.crop_fraction),
            "bits": str(scale.bits),
            "value_range": json.dumps(scale.value_range),
        }
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / "model.onnx")
        return EdgeModel(tmp_path / "model.onnx")

    return client_for


def assert_as_trained(client, content, architecture=WHOLE, scale=Scale(), name=""):  # noqa: B008
    file, is_lossy = decoding.for_model(decoding.for_serving(content), scale)
    picture = decoding.read(file, bits=scale.bits).image.convert("RGB")
    trained = views.evaluation_view(tf.constant(np.asarray(picture)), architecture).numpy()
    pixels, is_clipped = client.prepare(content)
    assert np.abs(pixels.astype(int) - trained).max() <= 1, name
    assert is_clipped == is_lossy, name


def test_what_an_earlier_releases_file_cannot_do_is_refused(client_for):
    client = client_for()
    del client.metadata["value_range"]
    with pytest.raises(ValueError, match="no range for float"):
        client.prepare(Image.new("F", (30, 30), 40.0))
    with pytest.raises(ValueError, match="has only probabilities"):
        client.predict(Image.new("RGB", (30, 30)))


def test_all_real_formats(real_data, client_for):
    files = [path for path in (real_data / "formats").glob("*/*") if path.parent.name != "LICENSES"]
    client = client_for()
    assert len(files) > 50
    for path in files:
        assert_as_trained(client, path.read_bytes(), name=path.name)


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture(name="any", image_size=21, view="crop"),
        Architecture(name="any", image_size=60, view="shift", channels=1),
        Architecture(name="any", image_size=24, view="whole", aspect=4),
        Architecture(name="any", image_size=24, view="whole", aspect=0.25),
    ],
    ids=Architecture.describe,
)
def test_every_view_under_every_orientation(client_for, architecture):
    client = client_for(architecture)
    for orientation in range(10):
        assert_as_trained(client, with_orientation(photo(1), orientation), architecture)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("form", FORMATS)
def test_sixteen_bit_files_at_the_models_depth(client_for, form, mode):
    scale = Scale(bits=12)
    client = client_for(scale=scale)
    for values in (deep(0, 12, mode), deep(0, 14, mode)):
        assert_as_trained(client, FORMATS[form](values), scale=scale)
    assert client.prepare(FORMATS[form](deep(0, 14, mode)))[1]
    assert not client.prepare(FORMATS[form](with_hot_pixels(deep(0, 12))))[1]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("form", FORMATS)
def test_an_opened_sixteen_bit_image_is_read_as_its_file_or_refused(client_for, form, mode):
    client = client_for(scale=Scale(bits=12))
    content = FORMATS[form](deep(0, 12, mode))
    expected, _ = client.prepare(content)
    image = Image.open(io.BytesIO(content))
    assert np.array_equal(client.prepare(image)[0], expected)
    image.load()
    if image.mode == "RGB" and image.format != "PPM":
        with pytest.raises(ValueError, match="Give its path"):
            client.prepare(image)
    else:
        assert np.array_equal(client.prepare(image)[0], expected)


@pytest.mark.parametrize("kind", [np.float32, np.int16, np.int32, np.uint32])
def test_measurements_in_the_models_range(client_for, kind):
    scale = Scale(value_range=(100, 900))
    client = client_for(scale=scale)
    for high in (800, 2000):
        assert_as_trained(client, frame(0, 150, high, kind), scale=scale)
    assert client.prepare(frame(0, 150, 2000, kind))[1]


def test_a_path_an_image_and_an_array_give_the_same_pixels(client_for, tmp_path):
    client = client_for(scale=Scale(bits=12))
    turned = with_orientation(photo(1), 6, "PNG")
    (path := tmp_path / "turned.png").write_bytes(turned)
    expected, _ = client.prepare(turned)
    for source in (
        path,
        str(path),
        Image.open(io.BytesIO(turned)),
        np.asarray(photo(1).rotate(-90, expand=True)),
    ):
        assert np.array_equal(client.prepare(source)[0], expected)
    assert np.array_equal(client.prepare(deep(0, 12))[0], client.prepare(encoded(photo(0).convert("L")))[0])
    with pytest.raises(ValueError, match="array of uint8"):
        client.prepare(np.zeros((8, 8, 3), np.float32))
