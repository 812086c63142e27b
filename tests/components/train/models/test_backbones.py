"""The searched backbones. `scripts/timm_reference.py` wrote the outputs that they are compared with."""

import pathlib

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from components.artifacts.model_card import Architecture, Normalisation
from components.artifacts.records import StoredImage
from components.config.backbones import BACKBONES
from components.errors import EverlensError
from components.train.environment import cpu_precision
from components.train.fit.recipe import Hardware
from components.train.models.build import build_network
from components.train.models.pretrained import download_weights, load_timm_weights, read_safetensors
from components.train.search.frozen_backbone import FrozenBackbone
from tests.support.training import encode

EXPECTED = np.load(pathlib.Path(__file__).with_name("timm-outputs.npz"))
NAMES = [
    "dinov2_small",
    "vit_tiny",
    "convnext_tiny",
    "mobilenetv3_large",
    "mobilenetv4_small",
    pytest.param("dinov2_base", marks=pytest.mark.exhaustive),
]


def shapes(name):
    """A square, and a strip."""
    return [
        tuple(map(int, key.split()[1:3]))
        for key in EXPECTED
        if key.startswith(name) and key.endswith("pooled")
    ]


def architecture(name, height, width):
    return Architecture(
        name=name, image_size=round((height * width) ** 0.5), aspect=width / height, view="whole"
    )


def photo(height, width):
    return Image.fromarray(load_sample_image("china.jpg")).resize((width, height), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_match_timms_at_two_sizes(name):
    backbone = BACKBONES[name]
    tensors = read_safetensors(download_weights(name))
    assert len(shapes(name)) == 2
    for height, width in shapes(name):
        network = build_network(architecture(name, height, width), 2)
        load_timm_weights(network, tensors)
        features = ((np.asarray(photo(height, width)) - backbone.mean) / backbone.deviation)[None].astype(
            "float32"
        )
        *stages, neck, _ = network.layers
        for stage, (channels, stride) in zip(stages, backbone.stages, strict=True):
            features = stage(features)
            assert np.size(features) == pytest.approx(channels * height * width / stride**2, rel=0.01)
        pooled = EXPECTED[f"{name} {height} {width} pooled"]
        np.testing.assert_allclose(neck.embedding(features)[0, : len(pooled)], pooled, atol=1e-3)
        np.testing.assert_allclose(
            neck.patches(features)[0, :, ::96], EXPECTED[f"{name} {height} {width} patches"], atol=1e-3
        )
        assert network.count_params() == pytest.approx(1e6 * backbone.million_weights, rel=0.02)


@pytest.mark.parametrize("name", NAMES[:-1])
def test_the_fused_embedding_pass_gives_the_same_embeddings(name):
    height, width = shapes(name)[1]
    expected = EXPECTED[f"{name} {height} {width} pooled"]
    tensors = read_safetensors(download_weights(name))
    images = [StoredImage(number, "", encode(photo(height, width))) for number in (7, 5)]
    for precision in {"float32", cpu_precision()}:
        embedder = FrozenBackbone(
            architecture(name, height, width),
            Normalisation.published(name),
            tensors,
            Hardware(precision=precision),
        )
        [(ids, embeddings)] = embedder.embed(images)
        error = np.linalg.norm(embeddings[1, : len(expected)] - expected) / np.linalg.norm(expected)
        assert ids.tolist() == [7, 5] and error < (0.001 if precision == "float32" else 0.1)


def test_an_edge_that_fills_no_whole_patch_is_still_seen():
    network = build_network(Architecture(name="dinov2_small", image_size=40), 2)
    images = np.zeros((2, 40, 40, 3), "float32")
    images[1, -1] = 1
    assert np.ptp(network(images).numpy(), axis=0).max() > 1e-3


def test_another_backbones_weights_are_refused():
    network = build_network(Architecture(name="mobilenetv3_large", image_size=32), 2)
    with pytest.raises(EverlensError, match="not those of mobilenetv3_large, .* Set model.name"):
        load_timm_weights(network, read_safetensors(download_weights("convnext_tiny")))
