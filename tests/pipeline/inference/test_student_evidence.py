"""The rules by which a student is refused, and by which its images may be changed."""

import numpy as np
import pytest

from components.artifacts.model_card import Decisions
from components.artifacts.task import MULTI
from pipeline.inference.student import evidence
from pipeline.inference.student.invariance import is_kept
from tests.support.anomaly_model import anomaly_card
from tests.support.made_up import card

CLASSES = list("abcde")


def shown(labels, student, teacher, *, model=None, tests=None, promised=None):
    """Gives the evidence for two models that name these columns."""
    model = model or card(CLASSES)
    truth = np.eye(len(model.classes), dtype=bool)[labels]
    both = [evidence.marks(model, truth, truth * 1.0, np.array(named)) for named in (student, teacher)]
    is_test = np.arange(len(labels)) < (tests or len(labels))
    return evidence.StudentEvidence(model, truth, np.arange(len(labels)), is_test, *both, promised)


def wrong_on(labels, rows):
    named = labels.copy()
    named[rows] = (named[rows] + 1) % len(CLASSES)
    return named


LABELS = np.arange(1000) % len(CLASSES)


def test_a_small_loss_passes_with_its_interval_and_its_classes():
    result = shown(LABELS, wrong_on(LABELS, slice(30)), wrong_on(LABELS, slice(25, 35)))
    assert result.faults() == []
    assert (result.estimate.score, result.estimate.teacher_score) == (0.97, 0.99)
    assert result.estimate.interval == pytest.approx((-0.031, -0.010), abs=0.002)
    assert result.by_class()["a"].model_dump() == {"images": 200, "recall": 0.97, "teacher_recall": 0.99}


def test_a_loss_of_over_three_points_is_refused():
    [fault] = shown(LABELS, wrong_on(LABELS, slice(31)), LABELS).faults()
    assert "96.9% in accuracy, against its teacher's 100%" in fault


def test_few_test_images_vouch_for_no_student():
    assert "too few" in shown(LABELS[:25], LABELS[:25], LABELS[:25]).faults()[0]
    assert shown(LABELS[:40], LABELS[:40], LABELS[:40]).faults() == []


def test_a_rare_class_that_is_lost_is_named_though_the_total_hides_it():
    labels = np.append(np.arange(1000) % 4, [4] * 20)
    [fault] = shown(labels, wrong_on(labels, slice(1005, None)), labels).faults()
    assert fault == "it finds 'e' in 5 of 20 test images, and its teacher in 20"


def test_training_images_show_blindness_to_a_class_with_one_test_image():
    labels = np.append(np.arange(1000) % 4, [4] * 5)
    [fault] = shown(labels, wrong_on(labels, slice(1000, None)), labels, tests=1001).faults()
    assert "blind to 'e'" in fault
    assert shown(labels, wrong_on(labels, [1000]), labels, tests=1001).faults() == []


def test_a_training_image_that_it_knows_by_heart_hides_no_blindness():
    labels = np.append(np.arange(1000) % 4, [4] * 8)
    [fault] = shown(labels, wrong_on(labels, slice(1000, 1004)), labels, tests=1004).faults()
    assert fault == "it is blind to 'e', of which its teacher finds 4 images"


def test_an_equally_good_student_is_seldom_refused():
    random = np.random.default_rng(0)

    def is_refused():
        is_hard = random.random(len(LABELS)) < 0.2
        student, teacher = (wrong_on(LABELS, is_hard & (random.random(len(LABELS)) < 0.5)) for _ in range(2))
        return bool(shown(LABELS, student, teacher).faults())

    assert sum(is_refused() for _ in range(200)) <= 4


def test_tags_are_judged_by_their_mean_average_precision():
    random = np.random.default_rng(0)
    truth = random.random((400, 3)) < 0.3
    model = card("abc").model_copy(update={"task": MULTI, "decisions": Decisions(thresholds=[0.5] * 3)})

    def with_noise(*noises):
        scores = [truth + noise * random.normal(size=truth.shape) for noise in noises]
        both = [evidence.marks(model, truth, values, values > 0.5) for values in scores]
        return evidence.StudentEvidence(model, truth, np.arange(400), np.ones(400, bool), *both)

    close = with_noise(0.25, 0.2)
    low, high = close.estimate.interval
    assert close.faults() == [] and low < close.estimate.difference < high < 0.01
    assert "in mean average precision" in with_noise(0.5, 0.2).faults()[0]


def test_an_anomaly_student_must_find_the_defects_and_keep_its_promise():
    model = anomaly_card(["stain"])
    labels = np.repeat([0, 1], [200, 100])

    def faults(named, rows=slice(None)):
        return shown(labels[rows], named[rows], labels[rows], model=model, promised=0.05).faults()

    # A defect that is flagged under no name is found.
    assert faults(2 * labels) == []
    assert "90% in defects found" in faults(np.repeat([0, 1], [210, 90]))[0]
    assert faults(np.repeat([0, 1], [192, 108])) == []
    assert faults(np.repeat([0, 1], [160, 140])) == ["it flags 20% of the sound test images, and promises 5%"]
    assert "no test image has a defect" in faults(labels, slice(200))[0]


def test_a_change_that_turns_one_class_into_another_is_not_safe():
    before = np.eye(20)[np.arange(80) % 20]
    assert is_kept(before, 0.95 * before + 0.0025)
    assert not is_kept(before, before[:, [1, 0, *range(2, 20)]])
    assert not is_kept(before, 0.7 * before + 0.015)
