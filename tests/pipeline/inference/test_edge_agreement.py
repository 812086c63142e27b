"""The limits on what an edge file may lose."""

import numpy as np
import pytest

from pipeline.inference.edge import agreement


def trial(images, changed=(), *, tested=None, rare=0, shift=0.0):
    """The first images are the test images, and the last are of a rare class."""
    saved_labels = np.arange(images) % 2
    saved_labels[images - rare :] = 2
    file_labels = saved_labels.copy()
    file_labels[list(changed)] = (saved_labels[list(changed)] + 1) % 3
    probabilities = np.eye(3)[saved_labels]
    moved = (1 - shift) * probabilities + shift * np.roll(probabilities, 1, axis=1)
    is_test = np.arange(images) < (tested or images)
    return agreement.ConversionTrial(
        ["a", "b", "rare"], probabilities, moved, saved_labels, file_labels, is_test
    )


@pytest.mark.parametrize(
    ("tried", "fault"),
    [
        (trial(734, range(16)), "16 of 734 images, and the limit is 2%"),
        (trial(500, range(4), tested=20), "4 of 20 test images"),
        (trial(60, [0]), "takes more images"),
        (trial(agreement.FEWEST_IMAGES - 2), "takes more images"),
        (trial(2000, range(1990, 2000), rare=14), "10 of 14 images that the SavedModel calls 'rare'"),
        (trial(734, shift=0.1), "moves 0.1 of the probability"),
        (trial(734, shift=np.nan), "moves nan"),
    ],
)
def test_an_int8_file_that_loses_much_or_cannot_be_judged_is_refused(tried, fault):
    assert fault in agreement.int8_fault(tried)


def test_good_int8_files_pass_and_poor_ones_do_not():
    rng = np.random.default_rng(0)

    def share_passed(images, share_changed):
        trials = (
            trial(images, np.flatnonzero(rng.random(images) < share_changed), tested=100) for _ in range(200)
        )
        return np.mean([agreement.int8_fault(tried) is None for tried in trials])

    assert agreement.int8_fault(trial(734, range(6))) is None
    assert agreement.int8_fault(trial(agreement.FEWEST_IMAGES)) is None
    assert share_passed(500, 0.008) >= 0.98
    assert share_passed(500, 0.05) <= 0.01 and share_passed(100, 0.05) <= 0.07


def test_a_float_file_must_agree_in_labels_and_in_probabilities():
    assert agreement.float_fault(trial(1000, range(5), shift=0.005)) is None
    assert "6 of 1,000" in agreement.float_fault(trial(1000, range(6)))
    assert "differ by up to 0.02" in agreement.float_fault(trial(1000, shift=0.02))
