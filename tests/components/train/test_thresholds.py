import numpy as np
import pytest
import scipy.stats

from components.artifacts.decisions import Calibration, DecisionRule, distances
from components.artifacts.model_card import Decisions
from components.config.decide import DecideSettings
from components.train import thresholds
from tests.support.made_up import card


def test_the_label_has_the_least_expected_cost_at_the_real_frequencies():
    rng = np.random.default_rng(0)
    real, weights, costs = rng.dirichlet(np.ones(3), 500), np.array([0.2, 1, 9]), np.array([1, 20, 3])
    learnt = real * weights / (real @ weights)[:, None]
    model = card("abc", class_weights=weights.tolist(), decisions=Decisions(costs={"b": 20, "c": 3}))
    expected_costs = real @ (costs[:, None] * (1 - np.eye(3)))
    rule = DecisionRule.of(model)
    np.testing.assert_array_equal(rule.labels(learnt), expected_costs.argmin(axis=1))
    np.testing.assert_allclose(rule.certainty(learnt), real[np.arange(500), rule.labels(learnt)], rtol=1e-5)


def test_without_costs_the_label_is_the_likeliest_class_however_classes_were_weighed():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 50)
    rule = DecisionRule.of(card("abc", class_weights=[0.2, 1, 9]))
    np.testing.assert_array_equal(rule.labels(probabilities), probabilities.argmax(axis=1))


@pytest.mark.parametrize(("images", "group_size"), [(300, 1), (3000, 1), (3000, 6)])
def test_the_threshold_misses_the_target_at_most_a_tenth_of_the_time(images, group_size):
    rng, found = np.random.default_rng(images), []
    for _ in range(100):
        # Right as often as it is certain, so the answers above t are (1 + t) / 2 right.
        certainty = rng.uniform(0.7, 1, images // group_size)
        is_right, groups = rng.random(len(certainty)) < certainty, np.arange(len(certainty))
        found.append(
            thresholds.least_certainty(
                *(np.repeat(it, group_size) for it in (certainty, is_right, groups)), 0.87
            )
        )
    chosen = np.array([threshold for threshold in found if threshold is not None])
    assert len(chosen) > 50
    assert np.sum((1 + chosen) / 2 < 0.87) <= thresholds.RISK * len(found)


def perfect(images, group_size=1):
    labels = np.arange(images) % 2
    sure = np.linspace(0.9, 1, images)[:, None]
    return Calibration(
        references=np.ones((1, 2)),
        labels=labels,
        groups=np.arange(images) // group_size,
        probabilities=np.where(np.eye(2)[labels], sure, 1 - sure),
        distances=np.zeros(images),
    )


def test_too_little_data_marks_every_answer_and_says_how_much_it_takes():
    def decided(held_out):
        return thresholds.with_decisions(card("ab"), DecideSettings(target_accuracy=0.99), held_out).decisions

    enough = decided(perfect(459))
    assert (enough.shortfall, enough.least_certainty) == ("", pytest.approx(0.9))
    for held_out in (perfect(458), perfect(1000, group_size=5), None):
        assert decided(held_out).least_certainty > 1
        assert "too little data" in decided(held_out).shortfall and "459" in decided(held_out).shortfall


@pytest.mark.parametrize(("objects", "shots"), [(5, 1), (30, 1), (60, 1), (60, 6), (2000, 1)])
def test_about_two_in_a_hundred_ordinary_images_are_unfamiliar(objects, shots):
    rng, groups = np.random.default_rng(objects), np.arange(objects).repeat(shots)
    limits = [
        thresholds.largest_distance(rng.normal(0.3, 0.05, objects)[groups], groups) for _ in range(3000)
    ]
    assert 0.01 < np.mean(scipy.stats.norm.sf(limits, 0.3, 0.05)) < 0.025


def test_a_held_out_image_is_not_made_familiar_by_itself_or_its_relatives():
    embeddings, groups = np.array([[1, 0], [2, 0], [0, 1.0]]), np.array([7, 7, 8])
    assert distances(embeddings, embeddings).tolist() == [0, 0, 0]
    assert distances(embeddings, embeddings, (groups, groups)).tolist() == [1, 1, 1]
    assert (
        thresholds.largest_distance(distances(embeddings, embeddings, (groups * 0, groups * 0)), groups)
        is None
    )
