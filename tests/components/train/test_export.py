import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

from components.artifacts.colours import colourfulness, has_unfamiliar_colour
from components.artifacts.decisions import Calibration, DecisionRule
from components.artifacts.model_card import Architecture, Decisions, ModelCard, Normalisation
from components.artifacts.records import StoredImage
from components.artifacts.tags import NO_COLUMN, TagRule, sigmoid
from components.artifacts.task import MULTI
from components.io.arrays import save_arrays
from components.train.export import export_model, exported_weights
from components.train.input.builder import DatasetBuilder
from components.train.input.config import DatasetConfig
from components.train.input.views import evaluation_view
from components.train.models.build import mnist_network
from components.train.models.outputs import with_embeddings
from components.train.models.weights import weights_of
from components.train.textures import statistics_of, textures_of
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Predictor
from tests.support import draw
from tests.support.project import photo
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
    "architecture",
    [
        Architecture(name="own:tiny", image_size=16, view="crop"),
        Architecture(name="mnist", image_size=28, channels=1, view="shift"),
    ],
    ids=lambda architecture: architecture.name,
)
def test_all_three_signatures_give_what_validation_saw(tmp_path, architecture):
    network = mnist_network(3) if architecture.name == "mnist" else tiny(16, 3, 3)
    normalisation = Normalisation(
        mean=[100.0] * architecture.channels, deviation=[20.0] * architecture.channels
    )
    card = ModelCard(architecture=architecture, normalisation=normalisation, classes=CLASSES, temperature=2.0)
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
        **architecture.model_dump(exclude={"name", "pooling"}),
    )
    [batch] = DatasetBuilder(config).build()
    pixels = tf.cast(batch["image"], tf.float32)
    expected = tf.nn.softmax(network((pixels - 100) / 20) / 2).numpy()

    signatures = tf.saved_model.load(folder).signatures
    for outputs in (
        signatures["serving_default"](image_bytes=tf.constant(files)),
        signatures["examples"](examples=tf.constant(examples)),
        signatures["classify"](image=(pixels[..., 0] if architecture.name == "mnist" else pixels) / 255),
    ):
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-4)
        assert outputs["classes"].dtype == tf.int64
        assert [label.decode() for label in outputs["labels"].numpy()] == [
            CLASSES[n] for n in expected.argmax(1)
        ]
    assert ModelCard.of(folder) == card
    stored = exported_weights(folder, network)
    assert_same_arrays([stored[name] for name in weights_of(network)], network.get_weights())


@pytest.fixture(scope="module")
def deciding(tmp_path_factory):
    """An export with costs and both thresholds, its card and calibration, and files to show it."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    folder = str(tmp_path_factory.mktemp("deciding"))
    network = tiny(16, 3, 3)
    pixels = rng.integers(0, 256, (60, 16, 16, 3), np.uint8)
    pixels[-10:] = pixels[-10:, ..., :1]
    files = [encode(Image.fromarray(image)) for image in pixels]
    embeddings = np.asarray(with_embeddings(network)((pixels - 100.0) / 50)["mean"])
    calibration = Calibration(embeddings[::4], *[np.zeros(0)] * 5, neighbours=3)
    distances = calibration.distances_of(embeddings)
    card = ModelCard(
        architecture=Architecture(name="own:tiny", image_size=16, view="whole"),
        normalisation=Normalisation(mean=[100.0] * 3, deviation=[50.0] * 3),
        classes=CLASSES,
        class_weights=[1, 2, 0.5],
        decisions=Decisions(
            costs={CLASSES[1]: 6},
            least_certainty=0.6,
            largest_distance=np.median(distances),
            colour_range=(3, 255),
        ),
    )
    export_model(network, card, folder, calibration)
    is_far = distances > card.decisions.largest_distance
    is_grey = has_unfamiliar_colour(card, files)
    assert np.flatnonzero(is_grey).tolist() == list(range(50, 60))
    assert (is_grey & ~is_far).any() and (is_far & ~is_grey).any()
    return folder, card, files, is_far | is_grey


def every_signature(folder, files):
    """The outputs of each for the same PNG files."""
    signatures = tf.saved_model.load(folder).signatures
    pixels = tf.stack([tf.io.decode_png(file) for file in files]).numpy()
    yield signatures["serving_default"](image_bytes=tf.constant(files))
    yield signatures["examples"](examples=tf.constant([example(file, 1) for file in files]))
    yield signatures["classify"](image=pixels / np.float32(255))


def test_the_graph_decides_as_the_evaluator_does(deciding):
    folder, card, files, unfamiliar = deciding
    rule = DecisionRule.of(card)
    for outputs in every_signature(folder, files):
        assert set(outputs) == {"labels", "classes", "probabilities", "needs_review", "unfamiliar"}
        probabilities = outputs["probabilities"].numpy()
        is_unsure = rule.certainty(probabilities) < 0.6
        np.testing.assert_array_equal(outputs["classes"], rule.labels(probabilities))
        np.testing.assert_array_equal(outputs["unfamiliar"], unfamiliar)
        np.testing.assert_array_equal(outputs["needs_review"], unfamiliar | is_unsure)
        assert (outputs["classes"] != probabilities.argmax(axis=1)).numpy().any()
        assert len(set(zip(is_unsure, unfamiliar, strict=True))) == 4


@pytest.fixture(scope="module")
def tagging(tmp_path_factory):
    """An export of tags, its card, and files with their logits. The last file's are not numbers."""
    pixels = np.random.default_rng(0).integers(0, 250, (60, 16, 16, 3), np.uint8)
    pixels[:20] = pixels[:20, ..., :1]
    # A logit of zero ties with a threshold of a half. The next image's tags are all equally likely.
    pixels[20, 0, :3, 0] = 150
    pixels[21, 0, :3, 0] = 249
    pixels[-1, 0, 1, 0] = 255
    images = keras.Input((16, 16, 3))
    corner = images[:, 0, :3, 0]
    network = keras.Model(images, keras.ops.where(corner > 10.2, np.nan, corner))
    card = ModelCard(
        architecture=Architecture(name="own:corner", image_size=16, view="whole"),
        normalisation=Normalisation(mean=[150.0] * 3, deviation=[10.0] * 3),
        task=MULTI,
        classes=CLASSES,
        temperature=2.0,
        decisions=Decisions(thresholds=[0.5, 0.05, 0.95], least_certainty=0.6, colour_range=(3, 255)),
    )
    export_model(network, card, folder := str(tmp_path_factory.mktemp("tagging")))
    files = [encode(Image.fromarray(image)) for image in pixels]
    return folder, card, files, (pixels[:, 0, :3, 0] - 150.0) / 10


def test_the_graph_gives_tags_as_the_rule_does(tagging):
    folder, card, files, logits = tagging
    rule = TagRule.of(card)
    unfamiliar = np.arange(59) < 20
    for outputs in every_signature(folder, files[:-1]):
        probabilities = outputs["probabilities"].numpy()
        np.testing.assert_allclose(probabilities, sigmoid(logits[:-1] / 2), atol=1e-5)
        classes = rule.likeliest(probabilities)
        is_unsure = rule.certainty(probabilities) < 0.6
        expected = {
            "probabilities": probabilities,
            "tags": rule.tags(probabilities),
            "classes": classes,
            "labels": np.array([[*CLASSES, ""][column].encode() for column in classes], object),
            "needs_review": unfamiliar | is_unsure,
            "unfamiliar": unfamiliar,
        }
        assert outputs.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(outputs[name].numpy(), values, name, strict=True)
        is_tagged = classes != NO_COLUMN
        assert not is_tagged.all() and (classes != probabilities.argmax(axis=1))[is_tagged].any()
        assert probabilities[20, 0] == 0.5 and len(set(zip(is_unsure, unfamiliar, strict=True))) == 4


def test_outputs_that_are_not_numbers_are_never_a_sure_no_tags(tagging):
    folder, _, files, _ = tagging
    for outputs in every_signature(folder, files[-1:]):
        assert outputs["needs_review"][0] and outputs["unfamiliar"][0] and not outputs["tags"][0, 1]
    sound, broken = Predictor(folder).predict(Upload("a.png", file) for file in files[-2:])
    assert (sound.error, broken.tags, broken.path) == (None, None, "a.png") and "not numbers" in broken.error


def test_weights_from_the_last_release_keep_the_distance_that_their_limit_was_set_on(tmp_path):
    keras.utils.set_random_seed(0)
    network = tiny(16, 3, 3)
    pixels = np.random.default_rng(0).integers(0, 256, (60, 16, 16, 1), np.uint8).repeat(3, axis=-1)
    pixels[-1, ..., 0] //= 2
    embeddings = np.asarray(with_embeddings(network)((pixels - 100.0) / 50)["mean"])
    vectors = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    nearest = 1 - (vectors @ vectors[-20:].T).max(axis=1)
    stored = dict.fromkeys(("labels", "groups", "probabilities", "distances", "reference_ids"), np.zeros(0))
    save_arrays(f"{tmp_path}/old/assets.extra/calibration.npz", stored | {"references": embeddings[-20:]})
    calibration = Calibration.of(f"{tmp_path}/old")
    np.testing.assert_allclose(calibration.distances_of(embeddings), nearest, atol=1e-5)

    card = ModelCard(
        architecture=Architecture(name="own:tiny", image_size=16, view="whole"),
        normalisation=Normalisation(mean=[100.0] * 3, deviation=[50.0] * 3),
        classes=CLASSES,
        decisions=Decisions(largest_distance=np.median(nearest), colour_range=(0, 3)),
    )
    export_model(network, card, folder := f"{tmp_path}/new", calibration)
    # The last image is a reference, and only its colour is against it.
    expected = (nearest > np.median(nearest)) | (np.arange(60) == 59)
    for outputs in every_signature(folder, [encode(Image.fromarray(image)) for image in pixels]):
        np.testing.assert_array_equal(outputs["unfamiliar"], expected)


@pytest.mark.parametrize(("view", "aspect"), [("crop", 1), ("whole", 1), ("whole", 4), ("whole", 0.25)])
def test_colour_is_measured_on_what_the_network_is_shown(view, aspect):
    architecture = Architecture(name="resnet20", image_size=32, view=view, aspect=aspect)
    pixels = np.full((40, 160, 3), 128, np.uint8)
    pixels[:, :70:2] = np.random.default_rng(0).integers(0, 256, (40, 35, 3))
    seen = evaluation_view(tf.constant(pixels), architecture).numpy()
    expected = np.sqrt(np.mean(np.ptp(seen, axis=-1).astype(float) ** 2))
    assert colourfulness([encode(Image.fromarray(pixels))], architecture) == pytest.approx([expected], 0.02)


def test_a_network_that_cannot_tell_products_apart_goes_by_their_textures(tmp_path):
    rng = np.random.default_rng(0)
    known = [encode(draw(number % 3, rng, 16, colour=True)) for number in range(130)]
    others = [encode(photo(seed, (16, 16))) for seed in range(20)]
    dimmer = [encode(Image.open(io.BytesIO(file)).point(lambda level: 0.95 * level)) for file in known[100:]]
    architecture = Architecture(name="own:tiny", image_size=16, view="whole")
    card = ModelCard(architecture=architecture, normalisation=IMAGENET_NORMALISATION, classes=CLASSES)
    sample = [StoredImage(number, "", file) for number, file in enumerate(known[:100])]
    fitted = textures_of(sample, dict(enumerate(range(100))), card)
    calibration = Calibration(np.ones((1, 196)), *[np.zeros(0)] * 5, textures=fitted)
    export_model(tiny(16, 3, 3), card, str(tmp_path), calibration)

    files = known[100:] + dimmer + others
    is_far = Calibration.of(str(tmp_path)).textures.distances(statistics_of(files, architecture)) > 1
    assert is_far[:60].sum() <= 2 and is_far[60:].all()
    for outputs in every_signature(str(tmp_path), files):
        np.testing.assert_array_equal(outputs["unfamiliar"], is_far)


@pytest.mark.parametrize("export", ["deciding", "tagging"])
def test_a_model_server_is_warmed_up_and_told_which_image_is_bad(request, export):
    folder, _, files, _ = request.getfixturevalue(export)
    [record] = tf.data.TFRecordDataset(
        f"{folder}/assets.extra/tf_serving_warmup_requests"
    ).as_numpy_iterator()
    warm_up = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def[
            warm_up.model_spec.signature_name
        ]
        labels = signature.outputs["labels"].name
        [(name, tensor)] = warm_up.inputs.items()
        assert (
            session.run(labels, {signature.inputs[name].name: tf.make_ndarray(tensor)})[0].decode() in CLASSES
        )
        huge = files[0][:16] + (20_000).to_bytes(4, "big") * 2 + files[0][24:]
        with pytest.raises(tf.errors.InvalidArgumentError, match="Image 3 of the batch.*megapixels"):
            session.run(labels, {signature.inputs[name].name: [*files[:3], huge, *files[3:]]})
        # Its start and its end are whole, so only the decoder finds the fault.
        torn = files[0][:60] + bytes(20) + files[0][80:]
        for batch, first in (
            ([*files[:2], torn, *files[2:], torn], 2),
            ([*files[:2], torn], 2),
            ([torn] * 2, 0),
        ):
            with pytest.raises(tf.errors.InvalidArgumentError, match=f"Image {first} of the batch.*damaged"):
                session.run(labels, {signature.inputs[name].name: batch})


def test_any_kind_of_own_network_has_an_embedding():
    class Subclassed(keras.Model):
        def call(self, images):
            return images[:, 0, 0]

    sequential = tiny(16, 3, 3)
    images = np.ones((2, 16, 16, 3), np.float32)
    pooled = keras.layers.GlobalAveragePooling2D()(
        keras.layers.Conv2D(5, 1)(given := keras.Input((16, 16, 3)))
    )
    functional = keras.Model(given, keras.layers.Dense(3)(pooled))
    wide = keras.Sequential([keras.layers.Conv2D(20, 1), keras.layers.Flatten(), keras.layers.Dense(3)])
    for network, width in ((sequential, 7 * 7 * 4), (functional, 5), (Subclassed(), 3), (wide, 3)):
        outputs = with_embeddings(network)(images)
        np.testing.assert_allclose(outputs["logits"], network(images))
        assert outputs["mean"].shape == (2, width)


@pytest.mark.exhaustive
def test_exported_resnet50_is_within_two_images_of_timms_191_of_200(real_data, tmp_path):
    network = imagenet_network("resnet50")
    architecture = Architecture(name="resnet50", image_size=224, crop_fraction=0.95)
    card = ModelCard(
        architecture=architecture, normalisation=IMAGENET_NORMALISATION, classes=list(map(str, range(1000)))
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
