import numpy as np
import pytest

from components.artifacts.anomaly import GROUPS_TO_NAME, IMAGES_TO_NAME, AnomalyRule, anomaly_scores
from components.artifacts.patch_bank import image_distances
from components.train.anomaly import defects
from components.train.anomaly.bank import fit_bank
from components.train.anomaly.evidence import Evidence
from components.train.anomaly.fitting import fit_anomaly_head
from components.train.anomaly.joining import best_join
from components.train.peak_regression import fit_peak
from components.train.search.examples import Examples

PATCHES = 100
WIDTH = 32
# The sound class is not the first, and one kind has no image.
CLASSES = ["anomalous", "burr", "chip", "good", "haze", "pit", "stain"]
AXES = np.eye(WIDTH, dtype=np.float32)
SURFACES = 3 * AXES[:3]
# What each kind adds, and to how many of the first patches.
MARKS = {
    "anomalous": (3 * AXES[3], 2),
    "chip": (3 * AXES[4], 2),
    "stain": (3 * AXES[5], 2),
    "pit": (1.6 * AXES[6], 2),
    "haze": (0.9 * AXES[7], 30),
    "good": (0 * AXES[0], 0),
}


def photos(labels, seed, dirt=0.0):
    """Returns made-up patches. Dirt lies on the last few, is never the same twice, and is no defect."""
    random = np.random.default_rng(seed)
    patches = SURFACES[random.integers(3, size=(len(labels), PATCHES))]
    patches += random.normal(0, 0.25, patches.shape)
    amounts = dirt * random.random((len(labels), 1, 1))
    patches[:, -3:, 8:] += amounts * random.normal(size=(len(labels), 3, WIDTH - 8))
    for image, label in zip(patches, labels, strict=True):
        mark, count = MARKS[label]
        image[:count] += mark
    return patches.astype(np.float16)


@pytest.fixture(scope="module")
def bank():
    """Its images are in no example's group, so every distance to it is a held-out one."""
    return fit_bank(photos(["good"] * 6, seed=99), np.ones(6, bool), np.arange(6), seed=0).bank


def fitted(bank, counts, *, shots=1, dirt=0.0, seed=0, shown=None):
    labels = np.repeat(list(counts), list(counts.values()))
    patches = photos(labels if shown is None else shown, seed, dirt)
    rows = np.arange(len(labels))
    positions = np.array([CLASSES.index(label) for label in labels])
    examples = Examples(rows + 100, positions, rows // shots, rows % 2 == 1)
    return fit_anomaly_head(bank, examples, CLASSES, "good", patches, bank.distances(patches), seed)


def rule_of(fit):
    return AnomalyRule(float(np.quantile(anomaly_scores(fit.logits)[fit.labels == 0], 0.95)))


def answers(fit, label, dirt=0.0, images=100):
    logits = fit.head.logits(photos([label] * images, seed=1234, dirt=dirt))
    return np.array(fit.classes)[rule_of(fit).labels(logits)]


def test_sound_images_alone_give_the_distance_in_units_of_their_spread(bank):
    fit = fitted(bank, {"good": 200})
    new = photos(["good"] * 200, seed=1)
    scores = anomaly_scores(fit.head.logits(new))

    assert fit.classes == ["good", "anomalous"]
    assert fit.trials == fit.suspects == []
    assert abs(np.median(scores)) < 0.4
    assert 0.6 < scores.std() < 1.5
    assert np.corrcoef(scores, image_distances(bank.distances(new)))[0, 1] > 0.9999
    assert set(answers(fit, "chip")) == {"anomalous"}


@pytest.mark.parametrize("distance", [0.0, 0.1])
def test_two_sound_images_at_the_same_distance_give_a_usable_score(bank, distance):
    examples = Examples(np.arange(2), np.zeros(2, int), np.arange(2), np.zeros(2, bool))
    distances = np.full((2, PATCHES), distance, np.float32)
    patches = photos(["good"] * 2, seed=0)

    head = fit_anomaly_head(bank, examples, ["good"], "good", patches, distances, seed=0).head

    assert np.abs(anomaly_scores(head.logits_from(patches, distances + 1e-5))).max() < 0.1
    assert anomaly_scores(head.logits_from(patches, distances + 0.2)).min() > 6


def test_a_kind_is_named_once_it_has_enough_images_and_groups(bank):
    enough = {"good": 40, "chip": IMAGES_TO_NAME, "stain": IMAGES_TO_NAME - 1, "anomalous": 20}
    fit = fitted(bank, enough)
    in_few_groups = fitted(bank, {"good": 40, "chip": 10 * (GROUPS_TO_NAME - 1)}, shots=10)

    assert fit.classes == ["good", "chip", "anomalous"]
    assert np.bincount(fit.labels).tolist() == [40, IMAGES_TO_NAME, IMAGES_TO_NAME + 19]
    assert fit.logits.shape == (len(fit.labels), 3)
    assert in_few_groups.classes == ["good", "anomalous"]


@pytest.mark.parametrize(
    "counts", [{"good": 2, "chip": 1}, {"good": 2, "chip": 12}, {"good": 30, "chip": 1, "stain": 1}]
)
def test_the_fewest_images_are_enough_to_flag_plain_defects(bank, counts):
    fit = fitted(bank, counts)

    assert np.isfinite(fit.logits).all()
    assert "good" not in answers(fit, "chip", images=20)


def test_known_kinds_get_their_names_and_an_unseen_kind_is_anomalous(bank):
    fit = fitted(bank, {"good": 100, "chip": 20, "pit": 20})
    held_out = rule_of(fit).labels(fit.logits)

    assert np.mean(answers(fit, "chip") == "chip") > 0.85
    assert np.mean(answers(fit, "pit") == "pit") > 0.75
    assert np.mean(answers(fit, "stain") == "anomalous") > 0.95
    assert np.mean((held_out == fit.labels)[fit.labels > 0]) > 0.75


def test_the_head_answers_as_the_held_out_logits_say_where_every_fold_learns_the_same(bank, monkeypatch):
    def alike_in_every_fold(*arguments):
        heads = fit_peak(*arguments)
        return [heads[0]] * len(heads)

    monkeypatch.setattr(defects, "fit_peak", alike_in_every_fold)
    counts = {"good": 60, "chip": 10, "pit": 10, "stain": 4}
    fit = fitted(bank, counts, dirt=0.4)

    patches = photos(np.repeat(list(counts), list(counts.values())), seed=0, dirt=0.4)
    np.testing.assert_allclose(fit.head.logits(patches), fit.logits, atol=0.01)


@pytest.mark.parametrize("most_values", [10**8, 240 * 50 * WIDTH], ids=["all patches", "half of them"])
def test_pits_that_dirt_hides_from_the_distance_are_learnt_and_mapped(bank, monkeypatch, most_values):
    monkeypatch.setattr(defects, "_MOST_VALUES", most_values)
    before = fitted(bank, {"good": 200}, dirt=0.6)
    after = fitted(bank, {"good": 200, "pit": 40}, dirt=0.6)
    pitted = photos(["pit"] * 50, seed=1, dirt=0.6)
    [kept] = [trial for trial in after.trials if trial.kept]

    assert np.mean(answers(before, "pit", dirt=0.6) != "good") < 0.3
    assert np.mean(answers(after, "pit", dirt=0.6) != "good") > 0.85
    assert np.mean(before.head.maps(pitted).argmax(axis=1) < 2) < 0.6
    assert np.mean(after.head.maps(pitted).argmax(axis=1) < 2) > 0.85
    assert kept.auroc > 0.95 > after.trials[0].auroc


def test_a_kind_with_too_few_images_for_a_name_is_found_more_often(bank):
    fit = fitted(bank, {"good": 200, "pit": IMAGES_TO_NAME - 1}, dirt=0.45)
    before = fitted(bank, {"good": 200}, dirt=0.45)

    share_before = np.mean(answers(before, "pit", dirt=0.45) == "anomalous")
    assert np.mean(answers(fit, "pit", dirt=0.45) == "anomalous") > share_before + 0.3


def test_a_detector_that_learns_noise_by_heart_keeps_the_rate_of_false_alarms(bank):
    rates = []
    for seed in range(6):
        fit = fitted(bank, {"good": 100, "chip": 30}, seed=seed, shown=["good"] * 130)
        rates.append(np.mean(answers(fit, "good", images=200) != "good"))

    assert 0 < np.mean(rates) < 0.08


def test_detectors_that_clearly_do_harm_have_no_say_in_the_score():
    random = np.random.default_rng(0)
    is_defect = np.arange(800) >= 400
    evidence = Evidence(~is_defect, is_defect, np.arange(800))
    distance_scores = random.normal(size=800) + 2 * is_defect
    noise = random.normal(size=800)

    assert best_join(distance_scores, noise, evidence).scores is distance_scores
    assert best_join(distance_scores, noise + 2 * is_defect, evidence).of_distance_scores.centre == 0


def test_more_patches_are_pooled_only_where_unnamed_defects_clearly_ask_for_it(bank):
    def pooled(counts, **options):
        return int(fitted(bank, {"good": 100} | counts, **options).head.pooled_patches)

    hazy = ["good"] * 100 + ["haze"] * 40

    assert pooled({"anomalous": 40}, shown=hazy) == 5
    assert pooled({"anomalous": 40}, shown=hazy, shots=10) == 1
    assert pooled({"anomalous": 40}) == 1
    assert pooled({"haze": 40}) == 1


def test_sound_images_that_are_filed_as_defects_are_suspects(bank):
    shown = ["good"] * 106 + ["chip"] * 24

    suspects = fitted(bank, {"good": 100, "chip": 30}, shown=shown).suspects

    assert len(suspects) >= 3
    assert {suspect.id for suspect in suspects} <= set(range(200, 206))
    assert {(suspect.label, suspect.predicted) for suspect in suspects} == {("chip", "good")}
    assert all(suspect.split == ("validation" if suspect.id % 2 else "train") for suspect in suspects)
