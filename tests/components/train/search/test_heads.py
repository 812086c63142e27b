import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from components.artifacts.head import Head
from components.io import arrays
from components.train import peak_regression
from components.train.fit.calibration import log_softmax
from components.train.models.heads import PeakDense
from components.train.regression import fit_linear
from components.train.search import cross_validation
from components.train.search.cross_validation import cross_validate
from components.train.search.scored import Scored
from tests.components.train.search.support import examples_of, fitted


def clouds(labels, width=40, distance=2.0, seed=0):
    noise = np.random.default_rng(seed).standard_normal((len(labels), width))
    return (noise + distance * np.eye(width)[labels] + 5).astype("float32")


def test_each_linear_head_is_logistic_regression_on_its_own_images():
    labels = np.arange(300) % 3
    features = clouds(labels)
    parts = np.array([np.arange(300) < 200, np.arange(300) >= 60])
    shares = (parts / parts.sum(axis=1, keepdims=True)).astype("float32")
    heads = fit_linear(features, labels, 3, shares, np.array([0.01, 0.002], "float32"))
    for head, part, penalty in zip(heads, parts, (0.01, 0.002), strict=True):
        inverse = 1 / (penalty * part.sum() * features.var(axis=0).sum())
        expected = LogisticRegression(C=inverse, max_iter=1000).fit(features[part], labels[part])
        np.testing.assert_allclose(
            np.exp(log_softmax(head.logits(features))), expected.predict_proba(features), atol=0.01
        )


def test_a_head_is_held_near_its_start_and_learns_what_that_lacks():
    labels = np.arange(300) % 3
    features = clouds(labels, distance=4)
    shares = np.full((1, 300), 1 / 300, "float32")
    [good] = fit_linear(features, labels, 3, shares, np.array([0.001], "float32"))
    [held] = fit_linear(features, labels, 3, shares, np.array([100], "float32"), start=good)
    np.testing.assert_allclose(held.kernel, good.kernel, atol=0.001)

    lacking = Head(good.kernel * [1, 1, 0], good.bias * [1, 1, 0] - [0, 0, 5])
    [mended] = fit_linear(features, labels, 3, shares, np.array([0.001], "float32"), start=lacking)
    assert np.mean(lacking.logits(features).argmax(1) == labels) < 0.7
    assert np.mean(mended.logits(features).argmax(1) == labels) > 0.98


def test_a_mark_on_few_patches_is_found_by_the_peak_head_and_lost_in_the_mean():
    rng = np.random.default_rng(0)
    labels = np.arange(240) % 3
    patches = rng.standard_normal((240, 100, 16)) + 0.3 * rng.standard_normal((240, 1, 16))
    for image in np.flatnonzero(labels):
        patches[image, rng.choice(100, 2, replace=False), labels[image]] += 8
    peak, mean = (
        cross_validate(it, examples_of(labels), 3, False, 0).scored for it in (patches, patches.mean(1))
    )
    assert peak.accuracy > 0.95 and mean.accuracy < 0.6
    assert peak.clearly_beats(mean) and not mean.clearly_beats(peak)

    head = fitted(patches, examples_of(labels), 3)
    layer = PeakDense(3)
    layer.build(patches.shape)
    layer.set_weights(list(head))
    np.testing.assert_allclose(layer(patches), head.logits(patches), atol=1e-3)


def test_shots_of_one_object_cannot_flatter_the_score():
    groups = np.arange(600) // 6
    labels = groups % 2
    objects = np.random.default_rng(0).standard_normal((100, 200))
    features = objects[groups] + 0.1 * clouds(labels, 200, distance=0)
    assert cross_validate(features, examples_of(labels), 2, False, 0).scored.accuracy > 0.95
    assert cross_validate(features, examples_of(labels, groups), 2, False, 0).scored.accuracy < 0.65


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_leave_each_held_out_class_something_to_learn(seed):
    rng = np.random.default_rng(seed)
    examples = examples_of(rng.geometric(0.4, 60) - 1, rng.integers(0, rng.integers(2, 40), 60))
    folds = examples.folds(seed)
    assert all(len(set(folds[examples.groups == group])) == 1 for group in examples.groups)
    for fold in set(folds) - {-1}:
        assert set(examples.labels[folds == fold]) <= set(examples.labels[folds != fold])


def test_a_sample_takes_all_of_a_rare_class_and_one_image_a_group_first():
    examples = examples_of([0] * 100 + [1] * 5, [*np.arange(100) // 4, *range(100, 105)])
    sample = examples.where(examples.sample(30))
    assert np.bincount(sample.labels).tolist() == [25, 5] and len(set(sample.groups)) == 30


def test_a_rare_class_is_named_as_readily_as_a_common_one():
    labels = np.array([0] * 600 + [1] * 30)
    unseen = np.arange(2000) % 2
    recalls = {}
    for balanced in (False, True):
        head = fitted(clouds(labels, 200, 2.5), examples_of(labels), 2, balanced)
        recalls[balanced] = (
            np.bincount(unseen, head.logits(clouds(unseen, 200, 2.5, seed=1)).argmax(1) == unseen) / 1000
        )
    assert recalls[True].min() > 0.85 and recalls[False][1] < 0.75


def test_confidence_on_new_images_matches_accuracy():
    labels = np.arange(600) % 4
    unseen = np.arange(4000) % 4
    gaps = []
    # One sample of 600 images fixes the accuracy only to within 1.6 points.
    for seed in range(10):
        logits = fitted(clouds(labels, seed=seed), examples_of(labels), 4).logits(
            clouds(unseen, seed=100 + seed)
        )
        gaps.append(np.exp(log_softmax(logits)).max(1).mean() - np.mean(logits.argmax(1) == unseen))
    assert abs(np.mean(gaps)) < 0.015


def test_classes_of_one_group_each_get_a_head_without_a_score():
    labels = np.arange(20) // 10
    examples = examples_of(labels, labels)
    features = clouds(labels, distance=6)
    assert cross_validate(features, examples, 2, False, 0) is None
    assert (fitted(features, examples, 2).logits(features).argmax(1) == labels).all()


def test_a_lead_in_one_group_is_not_clear_however_many_images_it_has():
    labels = np.zeros(200, int)
    groups = np.maximum(np.arange(200), 49)
    better = np.where(np.arange(200)[:, None] < 50, [3.0, 0], [0, 0])
    for own_groups, is_clear in ((None, True), (groups, False)):
        examples = examples_of(labels, own_groups)
        assert Scored(examples, better, False).clearly_beats(Scored(examples, 0 * better, False)) == is_clear


def test_a_rare_class_of_one_group_is_not_crowded_out():
    labels = np.repeat([0, 1, 2], [200, 200, 15])
    unseen = np.full(500, 2)
    head = fitted(clouds(labels, distance=3), examples_of(labels, np.minimum(np.arange(415), 400)), 3, True)
    assert np.mean(head.logits(clouds(unseen, distance=3, seed=1)).argmax(1) == 2) > 0.85


def test_large_data_is_scored_on_a_part_of_one_fold_to_the_same_effect(monkeypatch):
    labels = np.arange(1000) % 20
    features = clouds(labels, distance=3)
    examples = examples_of(labels)
    whole = cross_validate(features, examples, 20, False, 0).scored
    monkeypatch.setattr(cross_validation, "_ENOUGH_HELD_OUT", 200)
    monkeypatch.setattr(cross_validation, "_MOST_SCORED_LOGITS", 150 * 20)
    part = cross_validate(features, examples, 20, False, 0).scored
    assert len(part.examples) == 150
    assert part.loss == pytest.approx(whole.among(part.examples.ids).loss, rel=0.03)


@pytest.mark.parametrize("shape", [(6000, 128), (600, 40, 32)])
def test_a_head_learns_every_image_in_blocks_with_no_copy_of_their_features(shape, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(shape[0]) % 3
    marks = np.eye(shape[-1])[labels]
    features = (
        (rng.standard_normal(shape).swapaxes(0, -2) + marks).swapaxes(0, -2).astype("float16", order="C")
    )
    examples = examples_of(labels)
    monkeypatch.setattr(peak_regression, "_WHITENING_ROWS", 500)
    whole = cross_validate(features, examples, 3, False, 0).scored

    monkeypatch.setattr(arrays, "_VALUES_A_BLOCK", 20_000)
    monkeypatch.setattr(arrays, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(peak_regression, "_MOST_VALUES_CONVERTED", 0)
    tracemalloc.start()
    in_blocks = cross_validate(features, examples, 3, False, 0).scored
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(in_blocks.logits, whole.logits, atol=0.05)
    assert peak_bytes < features.size * np.dtype("float32").itemsize


@pytest.mark.parametrize("balanced", [True, False])
def test_rare_classes_are_calibrated_as_well_when_only_a_part_of_the_fold_is_scored(balanced, monkeypatch):
    rng = np.random.default_rng(0)
    sizes = np.maximum(4000 / np.arange(1, 31) ** 1.7, 15).astype(int)
    labels = rng.permutation(np.repeat(np.arange(30), sizes))
    unseen = np.arange(3000) % 30
    features = clouds(labels, distance=3.5)
    examples = examples_of(labels)
    monkeypatch.setattr(cross_validation, "_ENOUGH_HELD_OUT", 100)

    def balanced_accuracy():
        head = fitted(features, examples, 30, balanced)
        return np.mean(head.logits(clouds(unseen, distance=3.5, seed=1)).argmax(axis=1) == unseen)

    from_whole_fold = balanced_accuracy()
    monkeypatch.setattr(cross_validation, "_MOST_SCORED", 200)
    assert balanced_accuracy() == pytest.approx(from_whole_fold, abs=0.015)


def test_patches_that_are_all_alike_give_the_classes_frequencies():
    patches = np.tile(np.random.default_rng(0).normal(3, 1, 8), (60, 9, 1)).astype("float16")
    labels = (np.arange(60) % 3 == 0).astype(int)
    [head] = peak_regression.fit_peak(
        patches, labels, 2, np.full((1, 60), 1 / 60, "float32"), np.float32([0.03])
    )
    assert np.exp(log_softmax(head.logits(patches)))[0] == pytest.approx([2 / 3, 1 / 3], abs=0.02)


def test_a_class_just_too_large_to_count_as_rare_keeps_its_recall():
    labels = np.repeat([0, 1, 2], [90, 90, 31])
    scored = cross_validate(clouds(labels, 400, 3.5), examples_of(labels), 3, False, 0).scored
    shares = np.exp(log_softmax(scored.logits)).mean(axis=0)
    np.testing.assert_allclose(shares, np.bincount(labels) / len(labels), atol=0.02)
    assert scored.is_right[labels == 2].mean() > 0.85
