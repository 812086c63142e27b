import json
import os
import pathlib
import shutil
import subprocess
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.schema_py_generated import TensorType
from PIL import Image

import everlens
from components.artifacts.decisions import unit_length
from components.artifacts.model_card import Architecture, Decisions, ModelCard, Normalisation
from components.artifacts.task import MULTI
from components.train.export import export_model
from components.train.models import convnext, vit
from components.train.models.build import build_network
from components.train.models.pretrained import download_weights, load_timm_weights, read_safetensors
from pipeline.inference.edge import agreement, graph, litert_file, litert_int8, onnx_file, onnx_int8
from pipeline.inference.edge.trial_images import trial_images
from tests import support
from tests.support.project import photo
from tests.support.training import imagenet_sample

pytestmark = pytest.mark.slow
FORMATS = {"onnx": onnx_file, "litert": litert_file}


def bare_python(folder, format):
    """Returns a command that runs a Python which can import only the runtime, NumPy and Pillow."""
    runtime = {"onnx": ["onnxruntime"], "litert": ["ai_edge_litert", "flatbuffers"]}[format]
    folder.mkdir()
    for name in ("numpy", "numpy.libs", "PIL", "pillow.libs", *runtime):
        (folder / name).symlink_to(pathlib.Path(np.__file__).parents[1] / name)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-S"]


@pytest.mark.parametrize(("format", "name"), [("onnx", "model.onnx"), ("litert", "model.tflite")])
def test_the_client_decides_as_the_server_does_without_tensorflow(bands, call, tmp_path, format, name):
    whole = call("export", "-o", name, "--json")
    assert (whole["agreement"], whole["images"], whole["bytes"]) == (1, 120, os.path.getsize(name)), (
        whole.stdout
    )
    assert (whole["format"], whole["accuracy"]) == (format, bands.status().accuracy)
    random = np.random.default_rng(0)
    support.draw(2, random, size=90, colour=True).resize((120, 90)).save("photo.jpg")
    photo(0).save("other-product.png")
    # Half of each band, so that the cost of missing `top` decides.
    Image.blend(support.draw(0, random), support.draw(2, random), 0.5).save("both.png")
    files = ["photo.jpg", "other-product.png", "both.png", *map(str, pathlib.Path("new").glob("*/*"))]
    python = bare_python(tmp_path / "site", format)
    assert subprocess.run([*python, "-c", "import tensorflow"], capture_output=True).returncode

    def assert_same_answers(model, version):
        lines = subprocess.check_output(
            [*python, "everlens_client.py", model, *files], text=True
        ).splitlines()
        expected = bands.predict(files, version=version)
        for answer, served in zip(map(json.loads, lines), expected, strict=True):
            assert answer["label"] == served.label
            assert (answer["needs_review"], answer["unfamiliar"]) == (served.needs_review, served.unfamiliar)
            assert answer["confidence"] == pytest.approx(served.confidence, abs=0.05)
        return expected

    assert assert_same_answers(name, version=2)[1].unfamiliar

    small = bands.export(f"small-{name}", version=1, int8=True)
    assert small.bytes < whole["bytes"] / 3 and small.accuracy > small.saved_model_accuracy - 0.02
    assert (small.images, small.test_images, small.float_layers) == (500, 120, 0)
    is_no_faster = small.latency_ms > 0.9 * small.float_latency_ms
    assert ["no faster" in warning for warning in small.warnings] == [True] * is_no_faster
    outputs = FORMATS[format].runtime(small.file)(np.zeros((2, 28, 28, 1), np.uint8))
    assert outputs["probabilities"].dtype == np.float32 and outputs["unfamiliar"].all()
    if format == "litert":
        model = litert_file.parsed(pathlib.Path(small.file).read_bytes())
        [subgraph] = model.subgraphs
        convolutions = [
            tensor for tensor in subgraph.tensors if b"conv2d" in tensor.name and len(tensor.shape) == 4
        ]
        assert convolutions and {tensor.type for tensor in convolutions} == {TensorType.INT8}
        assert (
            subgraph.tensors[subgraph.inputs[0]].quantization.scale == [1]
            and outputs["logits"].dtype == np.int8
        )


def test_a_client_that_the_user_has_changed_stays(bands, tmp_path):
    (client := tmp_path / "everlens_client.py").write_text("mine")
    result = bands.export(tmp_path / "model.onnx")
    assert (client.read_text(), result.client) == ("mine", None) and "left as it is" in result.warnings[0]
    # The first output is the probabilities, as programs that take them by position expect.
    first, *others = onnxruntime.InferenceSession(result.file).get_outputs()
    assert [first.name, *(output.name for output in others)] == [
        "probabilities",
        "classes",
        "needs_review",
        "unfamiliar",
    ]


def test_a_file_that_marks_other_images_is_not_written(bands, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "unit_length", lambda references: -unit_length(references))
    with pytest.raises(everlens.EverlensError, match="changes `unfamiliar` for"):
        bands.export(tmp_path / "model.onnx")


@pytest.mark.parametrize(("int8", "factor"), [(False, 1 / 4), (True, -1)])
def test_a_file_that_disagrees_is_not_written(bands, tmp_path, monkeypatch, int8, factor):
    real = graph.exported_network

    def spoilt(model_dir):
        head = (network := real(model_dir)).layers[-1]
        head.kernel.assign(head.kernel * factor)
        return network

    monkeypatch.setattr(graph, "exported_network", spoilt)
    with pytest.raises(
        everlens.EverlensError, match="Nothing was written, since the onnx file does not answer"
    ):
        bands.export(file := tmp_path / "model.onnx", format="onnx", int8=int8)
    assert not file.exists()


def test_few_images_vouch_for_no_file(project):
    project.fill("a", "b", count=25)
    project.run()
    with pytest.raises(everlens.EverlensError, match="it takes 60 images.*holds 50"):
        trial_images(project.root, 100)
    project.fill("a", "b", count=25)
    run = project.run()
    images, test_labels = trial_images(project.root, 80)
    tested = {run.files[path]["id"]: run.files[path]["label"] for path in run.paths(split="test")}
    assert len({image.id for image in images}) == 80
    assert dict(zip((image.id for image in images), test_labels, strict=False)) == tested


def test_a_missing_extra_or_store_names_the_fix(bands, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "everlens-out/store")
    with pytest.raises(everlens.EverlensError, match="everlens check"):
        bands.export(tmp_path / "model.onnx", format="onnx")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(everlens.InvalidError, match=r"everlens\[onnx\]"):
        bands.export(tmp_path / "model.onnx", format="onnx")


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture(name="resnet20", image_size=24, view="whole", aspect=4),
        Architecture(name="resnet18", image_size=32),
        Architecture(name="mobilenetv3_large", image_size=32, view="whole"),
        Architecture(name="mobilenetv4_small", image_size=32, view="whole"),
        Architecture(name="convnext_tiny", image_size=32, view="whole"),
        Architecture(name="dinov2_small", image_size=28, view="whole", pooling="peak"),
    ],
    ids=lambda architecture: architecture.name,
)
def test_each_family_converts_to_both_formats(tmp_path, monkeypatch, architecture):
    # The other blocks of a stage have the same operations.
    monkeypatch.setattr(convnext, "_DEPTHS", (1, 1, 1, 1))
    monkeypatch.setattr(vit, "_BLOCKS_A_STAGE", 1)
    keras.utils.set_random_seed(0)
    landmarks = 6 if architecture.name == "convnext_tiny" else 0
    network = build_network(architecture, 3, landmarks=landmarks)
    pixels = np.random.default_rng(0).integers(0, 256, (5, *architecture.shape, 3), np.uint8)
    logits = network((pixels - 100.0) / 50)
    # Untrained, a network's logits may be of any size.
    temperature = float(np.std(logits))
    normalisation = Normalisation(mean=[100] * 3, deviation=[50] * 3)
    card = ModelCard(
        architecture=architecture, normalisation=normalisation, classes=list("abc"), temperature=temperature
    )
    expected = tf.nn.softmax(logits / temperature)
    # Tags differ only from the head on, so each of their heads is tried on one network.
    if architecture.pooling == "peak" or landmarks:
        expected = tf.sigmoid(logits / temperature)
        thresholds = np.mean(expected, axis=0).tolist()
        decisions = Decisions(thresholds=thresholds)
        card = card.model_copy(update={"task": MULTI, "decisions": decisions, "landmarks": landmarks})
    export_model(network, card, folder := str(tmp_path / "model"))
    portable = graph.Portable.of(folder)
    for converter in FORMATS.values():
        converter.write(portable, {}, file := str(tmp_path / "edge"))
        outputs = converter.runtime(file)(pixels)
        np.testing.assert_allclose(outputs.pop("probabilities"), expected, atol=1e-3)
        if card.task.has_tags:
            np.testing.assert_array_equal(outputs.pop("tags"), expected >= card.decisions.thresholds)
        assert outputs.keys() == {"classes", "needs_review", "unfamiliar"}


def test_a_transformer_keeps_its_answers_in_fused_operators_and_in_dynamic_int8(
    tmp_path, real_data, monkeypatch
):
    architecture = Architecture(name="vit_tiny", image_size=144, view="whole")
    contents, labels = (column[:24] for column in imagenet_sample(real_data))
    network = build_network(architecture, len(labels))
    tensors = read_safetensors(download_weights("vit_tiny"))
    load_timm_weights(network, tensors)
    # ImageNet's head reads the class token, which is the first half of the embedding.
    kernel = np.pad(tensors["head.weight"][labels].T, [(0, 192), (0, 0)])
    network.layers[-1].set_weights([kernel, tensors["head.bias"][labels]])
    normalisation = Normalisation.published("vit_tiny")
    card = ModelCard(architecture=architecture, normalisation=normalisation, classes=list(map(str, labels)))
    pixels = graph.viewer(architecture)(contents)
    expected = tf.nn.softmax(network(pixels / 127.5 - 1)).numpy()
    portable = graph.Portable(network, card)
    float_file = str(tmp_path / "float.onnx")
    onnx_file.write(portable, {}, float_file)
    kinds = [node.op_type for node in onnx.load(float_file).graph.node]
    assert kinds.count("LayerNormalization") == 25
    np.testing.assert_allclose(onnx_file.runtime(float_file)(pixels)["probabilities"], expected, atol=1e-3)
    for format, int8 in (("onnx", onnx_int8), ("litert", litert_int8)):
        file = tmp_path / f"int8.{format}"
        int8.write_dynamic(portable, {}, float_file, pixels, str(file))
        probabilities = FORMATS[format].runtime(str(file))(pixels)["probabilities"]
        assert agreement.shift_fault(expected, probabilities) is None
        assert file.stat().st_size < 9e6
    monkeypatch.setattr(onnx_int8, "_DYNAMIC_FLOAT_LAYERS", 0)
    onnx_int8.write_dynamic(portable, {}, float_file, pixels, rounded := str(tmp_path / "rounded.onnx"))
    assert agreement.shift_fault(expected, onnx_file.runtime(rounded)(pixels)["probabilities"])
