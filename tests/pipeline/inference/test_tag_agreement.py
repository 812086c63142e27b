"""The limits on what an edge file of tags may lose."""

import dataclasses

import numpy as np
import pytest

from components.artifacts.tags import TagRule, sigmoid
from components.artifacts.task import NO_TAGS
from components.config.data import DataSettings
from pipeline.inference.edge import tag_agreement, trial_images
from pipeline.inference.edge.trial import accuracies
from tests.support.made_up import tag_card


def trial(saved, file, *, threshold=0.5, tested=None):
    """Both are probabilities, as [images, tags]. The first images are the test images."""
    saved = np.asarray(saved, np.float32)
    file = np.asarray(file, np.float32)
    rule = TagRule(np.full(saved.shape[1], threshold, np.float32), 0)
    names = [f"tag {column}" for column in range(saved.shape[1])]
    is_test = np.arange(len(saved)) < (tested or len(saved))
    return tag_agreement.TagTrial(names, rule, saved, file, rule.tags(file), is_test)


def changed(counts, lost=(), *, images=1000, tested=None):
    """Each tag is given to so many of the first images, and the file takes it from the first `lost` ones."""
    rows = np.arange(images)[:, None]
    saved = np.where(rows < counts, 0.99, 0.01)
    lost = np.pad(np.array(lost, int), (0, len(counts) - len(lost)))
    return trial(saved, np.where(rows < lost, 0.01, saved), tested=tested)


@pytest.mark.parametrize(
    ("tried", "fault"),
    [
        # "Always no" gets all but 0.2% of the decisions alike, and all but 1% of the images.
        (changed([10] * 10 + [0] * 40, [10] * 10), "100 of the 100 tags at stake"),
        # A tag that every image has does not dilute the loss of the others.
        (changed([100, 1000], [10]), "10 of the 100 tags at stake"),
        (changed([0, 1000]), "shows nothing"),
        (changed([400, 400], [10], tested=20), "10 of the 40 tags at stake on the test images"),
        (changed([20, 0]), "takes more images"),
        # These forty are all on two images.
        (changed([2] * 20), "takes more images"),
        (changed([3] + [300] * 49, [3]), "'tag 0' on 3 of the 3 images"),
        (changed([40] + [300] * 49, [20]), "'tag 0' on 20 of the 40 images"),
        (trial(np.eye(50).repeat(2, axis=0), 0.9 * np.eye(50).repeat(2, axis=0)), "probability by 0.1"),
        (trial([[0.9, 0.1]] * 100, [[0.9, np.nan]] * 100), "not numbers"),
    ],
)
def test_an_int8_file_that_loses_much_or_cannot_be_judged_is_refused(tried, fault):
    assert fault in tag_agreement.int8_fault(tried)


@pytest.mark.parametrize("tags", [5, 50])
def test_the_int8_limit_does_not_depend_on_the_number_of_tags(tags):
    rng = np.random.default_rng(0)

    def noisy(deviation):
        logits = np.where(rng.random((500, tags)) < 0.15, 5, -7) + 3 * rng.normal(size=(500, tags))
        return trial(sigmoid(logits), sigmoid(logits + deviation * rng.normal(size=logits.shape)))

    assert all(tag_agreement.int8_fault(noisy(0.2)) is None for _ in range(20))
    assert all(tag_agreement.int8_fault(noisy(2)) for _ in range(20))


@pytest.mark.parametrize("threshold", [0.001, 0.5, 1.0])
def test_a_tie_at_a_threshold_does_not_fail_a_float_file(threshold):
    saved = np.eye(60, dtype=np.float32) * threshold
    tried = trial(saved, np.nextafter(saved, 0), threshold=threshold)
    assert tried.is_changed.all() and tag_agreement.float_fault(tried) is None


def test_a_float_file_may_change_no_other_tag():
    fault = tag_agreement.float_fault
    assert "'tag 1' of 1 image" in fault(trial([[0, 0.008]], [[0, 0]], threshold=0.005))
    assert "differ by up to 0.02" in fault(trial([[0, 0.9]], [[0, 0.92]]))
    sound = trial([[0, 0.9]], [[0, 0.9]])
    assert "do not follow" in fault(dataclasses.replace(sound, file_tags=np.zeros((1, 2), bool)))


def test_a_scarce_tag_gets_images_of_its_own():
    others = dict(enumerate([NO_TAGS, "a"] * 20 + ["a|b"] * 20 + ["c"] * 3))
    added = trial_images._with_scarce_tags(["a"] * 50 + ["b"] * 2, others, 30)
    assert list(added.values()) == ["a|b"] * 8 + ["c"] * 3


def test_accuracy_is_of_whole_sets_under_todays_names():
    saved = [[1, 1, 1], [0, 0, 1], [1, 0, 0], [0, 1, 0]]
    file = [[1, 0, 1], *saved[1:]]
    labels = ["dog|tiger", NO_TAGS, "tiger", "dog|tiger"]
    data = DataSettings(source="photos", rename={"cat": "tiger"}, retire=["fox"])
    card = tag_card(["cat", "dog", "fox"])
    assert accuracies(trial(saved, file), card, labels, data) == [0.5, 0.75]
