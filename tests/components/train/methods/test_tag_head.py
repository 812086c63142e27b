"""A head for tags, called as the job calls it."""

import numpy as np
import pytest

from components.artifacts.head import load_head
from components.artifacts.model_card import Architecture, Decisions, ModelCard
from components.artifacts.records import StoredImage, read_shard
from components.artifacts.tags import sigmoid
from components.artifacts.task import MULTI
from components.registry.loading import LoadedModel
from components.train import fitted as saving
from components.train.context import JobContext
from components.train.export import export_model, exported_network
from components.train.fit.devices import Devices
from components.train.methods import head
from components.train.models.build import build_network
from components.train.models.weights import assign_weights
from components.train.search import cross_validation
from components.train.search.examples import Examples
from components.train.search.scored import Scored
from tests.components.train.search.support import head_of
from tests.support.training import searching_job


def test_a_head_learns_more_images_than_a_sample_holds_and_gives_tags_their_frequencies(
    tmp_path, monkeypatch
):
    job = searching_job(tmp_path, Architecture(name="resnet18", image_size=32, view="whole"))
    job.task = MULTI
    ids = np.arange(222)
    # Nothing in the pictures shows the last tag.
    present = np.stack([ids % 3 == 0, ids % 3 == 1, ids % 10 == 0], axis=1)
    Examples(ids, present, ids, ids >= 192).save(job.examples)
    monkeypatch.setattr(cross_validation, "_MOST_IMAGES", 88)
    fitted = head.fit_head(JobContext(job, str(tmp_path / "job.json"), Devices()), [])

    held_out = fitted.held_out
    assert held_out.ids.tolist() == ids.tolist() and not fitted.class_weights
    probabilities = sigmoid(head_of(fitted.weights).logits(held_out.embeddings) / fitted.temperature)
    assert np.mean((probabilities[:, :2] > 0.5) == held_out.labels[:, :2]) > 0.9
    assert sigmoid(held_out.logits)[:, 2].mean() == pytest.approx(0.1, abs=0.04)
    assert probabilities[:, 2].mean() == pytest.approx(0.1, abs=0.04)
    # By chance, the last tag's average precision is its frequency.
    assert fitted.trials[-1].mean_average_precision == pytest.approx((1 + 1 + 0.1) / 3, abs=0.02)


def test_a_head_on_landmarks_is_exported_as_it_was_fitted_and_leaves_the_loop_a_linear_one(
    tmp_path, monkeypatch
):
    job = searching_job(tmp_path, Architecture(name="resnet18", image_size=32, view="whole"))
    job.task = MULTI
    ids = np.arange(222)
    Examples(ids, np.eye(3, dtype=bool)[ids % 3], ids, ids >= 192).save(job.examples)
    monkeypatch.setattr(Scored, "clearly_beats", lambda first, second: True)
    fitted = head.fit_head(JobContext(job, str(tmp_path / "job.json"), Devices()), [])
    assert [(trial.model.endswith("landmarks"), trial.kept) for trial in fitted.trials] == [
        (False, False),
        (True, True),
    ]
    assert head_of(fitted.starting_weights).kernel.shape == (512, 3)

    saving.save(fitted, job, str(tmp_path / "job.json"))
    card = ModelCard.load(str(tmp_path / "model.json"))
    card.decisions = Decisions(thresholds=[0.5] * 3)
    network = build_network(card.architecture, 3, landmarks=card.landmarks)
    assign_weights(network, fitted.weights)
    folder = str(tmp_path / "model")
    export_model(network, card, folder)
    images = [StoredImage.parse(record) for record in read_shard(job.validation.shards[0].location)]
    rows = [image.id for image in images]
    contents = [image.content for image in images]
    model = LoadedModel(folder)
    answers = model.answer_files(contents)
    embeddings = fitted.held_out.embeddings[rows]
    assert np.mean(answers.tags == fitted.held_out.labels[rows]) > 0.9
    np.testing.assert_allclose(
        answers.probabilities, sigmoid(load_head(folder).logits(embeddings)), atol=0.01
    )
    np.testing.assert_allclose(
        exported_network(folder).layers[-1](embeddings), load_head(folder).logits(embeddings), atol=0.01
    )
    assert model.explain(contents)["heat"].shape == (len(images), 3, 1, 1)
