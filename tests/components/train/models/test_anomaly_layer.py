import keras
import numpy as np
import pytest
import tensorflow as tf

from components.artifacts.anomaly_head import AnomalyHead
from components.artifacts.decisions import unit_length
from components.artifacts.head import load_head, save_head
from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.artifacts.patch_bank import PatchBank
from components.train.models.anomaly_head import AnomalyLayer
from components.train.models.build import build_network, network_for
from components.train.models.weights import assign_weights, weights_of, with_head
from pipeline.inference.edge import litert_file, onnx_file
from pipeline.inference.edge.graph import INPUT

BANK_PATCHES = 40
WIDTH = 64
GRID = (5, 6)
PATCHES = np.random.default_rng(1).normal(size=(12, 30, WIDTH)).astype(np.float32)


def random_head(columns=3):
    random = np.random.default_rng(0)

    def drawn(*shape):
        return random.normal(size=shape).astype(np.float32) / np.float32(WIDTH**0.5)

    return AnomalyHead(
        PatchBank.without_layout(unit_length(drawn(BANK_PATCHES, WIDTH)), GRID),
        pooled_patches=np.array(3, np.float32),
        distance_scale=np.array(20, np.float32),
        distance_bias=np.array(-14, np.float32),
        kernel=drawn(WIDTH, columns),
        bias=drawn(columns),
        score_scale=np.array(2, np.float32),
        score_bias=np.array(-1, np.float32),
        naming_scale=drawn(columns),
        naming_bias=drawn(columns),
        doubt_scale=np.array([1, -20, 20], np.float32)[:columns],
        doubt_bias=np.zeros(columns, np.float32),
        doubt_limit=np.array(2, np.float32),
    )


def twin_of(head):
    layer = AnomalyLayer(len(head.bias) + 1, BANK_PATCHES, GRID)
    layer.build((None, None, WIDTH))
    layer.set_weights(list(head.arrays().values()))
    return layer


def test_the_layer_gives_what_numpy_does():
    head = random_head()
    layer = twin_of(head)
    logits = head.logits(PATCHES)
    by_distance = head._replace(bias=head.bias - 100).logits(PATCHES)
    by_detectors = head._replace(distance_bias=head.distance_bias - 100).logits(PATCHES)

    # Each of the two is the higher for some image.
    assert 0 < np.mean(by_distance[:, 0] > by_detectors[:, 0]) < 1
    np.testing.assert_allclose(layer(PATCHES), logits, atol=1e-3)
    np.testing.assert_allclose(layer.maps(PATCHES), head.maps(PATCHES), atol=1e-3)


@pytest.mark.parametrize("edge", [onnx_file, litert_file])
@pytest.mark.parametrize("columns", [1, 3])
def test_the_layer_converts(edge, columns, tmp_path, monkeypatch):
    head = random_head(columns)
    layer = twin_of(head)
    module = tf.Module()
    module.state = [variable.value for variable in layer.variables]
    module.classify = tf.function(
        lambda image: {"logits": layer(image)},
        input_signature=[tf.TensorSpec([None, *PATCHES.shape[1:]], tf.float32, INPUT)],
        autograph=False,
    )
    file = str(tmp_path / "head")

    monkeypatch.setattr(litert_file, "with_weights_as_variables", lambda _: module)
    monkeypatch.setattr(onnx_file, "with_weights_as_inputs", lambda _: (module.classify, {}))
    edge.write(None, {}, file)

    np.testing.assert_allclose(edge.runtime(file)(PATCHES)["logits"], head.logits(PATCHES), atol=1e-3)


def test_a_head_goes_into_a_cards_network_and_comes_back_from_its_file(tmp_path):
    architecture = Architecture(name="resnet20", image_size=22, aspect=1.2, view="whole", pooling="peak")
    card = ModelCard(
        architecture=architecture,
        normalisation=Normalisation(mean=[0], deviation=[1]),
        classes=["good", "crack", "hole", "anomalous"],
        method="anomaly",
        bank_patches=BANK_PATCHES,
    )
    keras.utils.set_random_seed(0)
    network = network_for(card)
    backbone_weights = weights_of(build_network(architecture, classes=2))
    images = np.random.default_rng(2).normal(size=(3, *architecture.shape, 3)).astype(np.float32)

    assign_weights(network, with_head(backbone_weights, random_head()))
    save_head(network.layers[-1].get_weights(), str(tmp_path))

    patches = images
    for part in network.layers[:-1]:
        patches = part(patches)
    expected = random_head().logits(patches.numpy())
    np.testing.assert_array_equal(load_head(str(tmp_path)).logits(patches.numpy()), expected)
    np.testing.assert_allclose(network(images), expected, atol=1e-3)
