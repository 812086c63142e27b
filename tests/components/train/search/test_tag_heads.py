"""Heads, folds and scores for tags, on embeddings whose quality the test chooses."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from components.artifacts import tags
from components.artifacts.catalog import CatalogEntry
from components.artifacts.task import MULTI, NO_TAGS
from components.train import peak_regression
from components.train.fit.suspects import held_out_suspects
from components.train.regression import fit_linear
from components.train.search.cross_validation import cross_validate
from components.train.search.examples import Examples
from components.train.search.landmarks import fit_landmark_head
from tests.components.train.search.support import examples_of, fitted


def tagged_clouds(images, frequencies, distance=3.0, width=40, seed=0):
    """Returns features in which each tag moves an image along an axis of its own, and the tags' flags."""
    rng = np.random.default_rng(seed)
    present = rng.random((images, len(frequencies))) < frequencies
    features = rng.standard_normal((images, width)) + 5
    features[:, : len(frequencies)] += distance * present
    return features.astype("float32"), present


def test_each_tags_head_is_logistic_regression_however_rare_the_tag():
    features, present = tagged_clouds(400, [0.5, 0.02, 0.95], distance=2)
    [head] = fit_linear(features, present, 3, np.full((1, 400), 1 / 400, "float32"), np.float32([0.001]))
    inverse = 1 / (0.001 * 400 * features.var(axis=0).sum())
    for probabilities, flags in zip(tags.sigmoid(head.logits(features)).T, present.T, strict=True):
        expected = LogisticRegression(C=inverse, max_iter=1000).fit(features - 5, flags)
        np.testing.assert_allclose(probabilities, expected.predict_proba(features - 5)[:, 1], atol=0.01)


def test_each_tags_probabilities_are_true_on_new_images():
    frequencies = [0.6, 0.3, 0.1, 0.03]
    distances = np.array([1, 4, 2, 3])
    features, present = tagged_clouds(1500, frequencies, distances)
    unseen, truth = tagged_clouds(20_000, frequencies, distances, seed=1)
    probabilities = tags.sigmoid(fitted(features, examples_of(present), 4).logits(unseen))
    np.testing.assert_allclose(probabilities.mean(axis=0), frequencies, rtol=0.15)
    given = probabilities > 0.5
    expected_precision = (probabilities * given).sum(axis=0) / given.sum(axis=0)
    np.testing.assert_allclose(expected_precision, (truth & given).sum(axis=0) / given.sum(axis=0), atol=0.07)


def test_each_tag_finds_its_own_patches_whether_fitted_at_once_or_in_turns(monkeypatch):
    rng = np.random.default_rng(0)
    present = rng.random((240, 3)) < 0.3
    patches = rng.standard_normal((240, 100, 16)) + 0.3 * rng.standard_normal((240, 1, 16))
    for image, tag in np.argwhere(present):
        patches[image, rng.choice(100, 2, replace=False), tag] += 8
    examples = examples_of(present)
    peak = cross_validate(patches, examples, 3, False, 0).scored
    mean = cross_validate(patches.mean(axis=1), examples, 3, False, 0).scored
    assert peak.mean_average_precision > 0.95 > 0.6 > mean.mean_average_precision
    monkeypatch.setattr(peak_regression, "_PEAK_TAGS_AT_ONCE", 2)
    in_turns = cross_validate(patches, examples, 3, False, 0).scored
    np.testing.assert_allclose(in_turns.logits, peak.logits, atol=0.05)


def test_landmarks_win_only_where_a_tag_looks_different_in_each_kind_of_scene():
    features, present = tagged_clouds(400, [0.5, 0.5], distance=4, width=10)
    for labels, wins in ((present, False), (present[:, :1] ^ present[:, 1:], True)):
        examples = examples_of(labels)
        linear = cross_validate(features, examples, labels.shape[1], False, 0).scored
        assert fit_landmark_head(features, examples, 0).scored.clearly_beats(linear) == wins


def test_a_tag_on_no_image_on_one_or_on_all_does_no_harm():
    features, present = tagged_clouds(60, [0.4, 0, 0, 1], distance=5)
    present[7, 2] = True
    scored = cross_validate(features, examples_of(present), 4, False, 0).scored
    assert 7 not in scored.examples.ids and scored.accuracy > 0.9 and scored.loss < 0.3
    probabilities = tags.sigmoid(fitted(features, examples_of(present), 4).logits(features))
    assert probabilities[:, 1].max() < 0.05 and probabilities[:, 3].min() > 0.95


def test_loss_and_error_do_not_depend_on_how_many_tags_there_are():
    features, present = tagged_clouds(1000, [0.2] * 40, distance=3.5)
    few = cross_validate(features, examples_of(present[:, :4]), 4, False, 0).scored
    many = cross_validate(features, examples_of(present), 40, False, 0).scored
    assert many.accuracy < 0.4 < 0.8 < few.accuracy
    assert many.loss == pytest.approx(few.loss, rel=0.2)
    assert many.error == pytest.approx(few.error, abs=0.01)


def test_to_know_only_the_frequencies_scores_as_chance_though_most_images_are_right():
    features, present = tagged_clouds(2000, [0.03] * 3, distance=0)
    scored = cross_validate(features, examples_of(present), 3, False, 0).scored
    assert scored.accuracy > 0.8
    assert (scored.loss, scored.error) == pytest.approx((1, 0.5), abs=0.06)


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_groups_whole_and_leave_each_held_out_tag_something_to_learn(seed):
    _, present = tagged_clouds(80, [0.97, 0.4, 0.1, 0.03], seed=seed)
    examples = examples_of(present, np.random.default_rng(seed).integers(0, 30, 80))
    folds = examples.folds(seed)
    assert all(len(set(folds[examples.groups == group])) == 1 for group in examples.groups)
    assert np.mean(folds >= 0) > 0.7
    for fold in set(folds) - {-1}:
        for flags in (present, ~present):
            assert flags[folds != fold][:, flags[folds == fold].any(axis=0)].any(axis=0).all()


def test_a_sample_takes_all_of_a_rare_tag_and_all_that_lack_a_common_one():
    _, present = tagged_clouds(1000, [0.99, 0.4, 0.01])
    examples = examples_of(present)
    sample = examples.where(examples.sample(100)).labels
    assert (sample[:, 2].sum(), np.sum(~sample[:, 0])) == (present[:, 2].sum(), np.sum(~present[:, 0]))


def test_an_image_with_no_tags_is_learnt_and_one_with_no_label_is_not():
    labels = ["dent|rust", NO_TAGS, "", "rust"]
    entries = [CatalogEntry(number, label, "", False, 1, str(number)) for number, label in enumerate(labels)]
    examples = Examples.from_entries({"train": entries}, ["rust", "dent"], MULTI)
    assert examples.ids.tolist() == [0, 1, 3]
    assert examples.labels.tolist() == [[True, True], [False, False], [True, False]]


def test_mean_average_precision_is_scikit_learns_with_ties_too():
    features, present = tagged_clouds(200, [0.5, 0.05, 0], distance=1)
    scores = features[:, :3].round()
    expected = average_precision_score(present[:, :2], scores[:, :2])
    assert tags.mean_average_precision(scores, present) == pytest.approx(expected)


def test_a_missing_tag_and_a_wrong_one_are_suspects_and_a_rare_one_is_not():
    present = np.zeros((100, 3), bool)
    present[:50, 0] = True
    present[::2, 1] = True
    logits = np.where(present, 4.0, -4.0)
    present[0, 1] = False
    present[99, 0] = True
    present[10, 2] = True
    ids = np.arange(100)
    names = ["crack", "dent", "rust"]
    suspects = held_out_suspects(logits, present, ids, np.full(100, "train"), names)
    expected = {(0, "crack", "crack|dent"), (99, "crack", NO_TAGS)}
    assert {(suspect.id, suspect.label, suspect.predicted) for suspect in suspects} == expected


def test_tags_are_calibrated_though_every_group_has_a_rare_tag_of_its_own():
    groups = np.arange(600) // 50
    features, common = tagged_clouds(600, [0.4, 0.1])
    own = (groups[:, None] == np.arange(12)) & (np.arange(600) % 50 < 2)[:, None]
    scored = cross_validate(features, examples_of(np.hstack([common, own]), groups), 14, False, 0).scored
    assert len(scored.examples) == 600
    np.testing.assert_allclose(
        tags.sigmoid(scored.logits[:, :2]).mean(axis=0), common.mean(axis=0), atol=0.02
    )
    assert (examples_of(common, np.zeros(600, int)).folds(0) == -1).all()
