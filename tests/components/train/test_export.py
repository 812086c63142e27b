import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.train.export import export_model, exported_weights
from components.train.input.builder import DatasetBuilder
from components.train.input.config import DatasetConfig
from components.train.models.build import mnist_network
from components.train.models.weights import weights_of
from tests.support.training import (
    IMAGENET_NORMALISATION,
    assert_same_arrays,
    encode,
    example,
    imagenet_network,
    imagenet_sample,
    tiny,
    write_records,
)

CLASSES = ["rayé", "划痕", "a, b"]


@pytest.mark.parametrize(
    "shown",
    [
        Architecture(name="own:tiny", image_size=16, view="crop"),
        Architecture(name="mnist", image_size=28, channels=1, view="shift"),
    ],
    ids=lambda shown: shown.name,
)
def test_all_three_signatures_give_what_validation_saw(tmp_path, shown):
    network = mnist_network(3) if shown.name == "mnist" else tiny(16, 3, 3)
    normalisation = Normalisation(mean=[100.0] * shown.channels, deviation=[20.0] * shown.channels)
    card = ModelCard(architecture=shown, normalisation=normalisation, classes=CLASSES, temperature=2.0)
    export_model(network, card, folder := str(tmp_path / "model"))

    rng = np.random.default_rng(0)
    files = [
        encode(Image.fromarray(rng.integers(0, 256, shape, np.uint8)), kind)
        for shape, kind in (((40, 60, 3), "JPEG"), ((28, 28), "PNG"), ((50, 9, 3), "PNG"), ((1, 1), "JPEG"))
    ]
    examples = [example(content, 1) for content in files]
    config = DatasetConfig(
        files=[write_records(tmp_path / "records", examples)],
        split="validation",
        num_classes=3,
        **shown.framing(),
    )
    [batch] = DatasetBuilder(config).build()
    pixels = tf.cast(batch["image"], tf.float32)
    expected = tf.nn.softmax(network((pixels - 100) / 20) / 2).numpy()

    signatures = tf.saved_model.load(folder).signatures
    for outputs in (
        signatures["serving_default"](image_bytes=tf.constant(files)),
        signatures["examples"](examples=tf.constant(examples)),
        signatures["classify"](image=(pixels[..., 0] if shown.name == "mnist" else pixels) / 255),
    ):
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-4)
        assert outputs["classes"].dtype == tf.int64
        assert [label.decode() for label in outputs["labels"].numpy()] == [
            CLASSES[n] for n in expected.argmax(1)
        ]
    assert ModelCard.of(folder) == card
    stored = exported_weights(folder, network)
    assert_same_arrays([stored[name] for name in weights_of(network)], network.get_weights())


@pytest.mark.slow
def test_exported_resnet50_is_within_two_images_of_timms_191_of_200(real_data, tmp_path):
    network = imagenet_network("resnet50")
    shown = Architecture(name="resnet50", image_size=224, crop_fraction=0.95)
    card = ModelCard(
        architecture=shown, normalisation=IMAGENET_NORMALISATION, classes=list(map(str, range(1000)))
    )
    export_model(network, card, str(tmp_path))
    model = tf.saved_model.load(str(tmp_path))
    photos, labels = imagenet_sample(real_data)
    classify = model.signatures["serving_default"]
    guesses = [int(classify(image_bytes=tf.constant([photo]))["classes"][0]) for photo in photos]
    right = np.sum(np.equal(guesses, labels))
    print(f"{right} of {len(photos)}")
    assert len(photos) == 200
    assert abs(right - 191) <= 2
