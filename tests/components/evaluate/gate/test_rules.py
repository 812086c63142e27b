import dataclasses

import numpy as np
import pytest

from components.config.data import DataSettings
from components.config.gate import GateSettings
from components.errors import InvalidError
from components.evaluate import serving_check
from components.evaluate.gate import overall_rules
from components.evaluate.gate.decision import decide
from components.evaluate.gate.per_image import Baseline
from components.evaluate.serving_check import SampleImage
from components.plan.run_key import run_key
from components.settings import Settings
from components.sources import must_pass
from tests.support.made_up import LOSING, WINNING, card, results

STEADY = (480, 5, 5, 10)


def judge(scored, served_generation=0, **settings):
    return decide(scored, GateSettings(**settings), served_generation=served_generation)


def first_model(classes):
    return dataclasses.replace(results(classes), served=None)


def faults(verdict):
    return {finding.rule: finding for finding in verdict.findings if finding.status != "passed"}


def test_a_first_model_needs_only_the_floor():
    verdict = judge(first_model({"a": (8, 0, 0, 2), "b": (8, 0, 0, 2)}))
    assert verdict.outcome == "promoted"
    assert [finding.rule for finding in verdict.findings] == ["floor"]


def test_always_naming_the_commonest_class_is_below_the_floor():
    verdict = judge(first_model({"rare": (0, 0, 0, 5), "common": (995, 0, 0, 0)}))
    assert (verdict.outcome, verdict.accuracy, verdict.balanced_accuracy) == ("rejected", 0.995, 0.5)


def test_significantly_but_barely_above_chance_is_below_the_floor():
    assert judge(first_model({"a": (5200, 0, 0, 4800), "b": (5200, 0, 0, 4800)})).outcome == "rejected"


def test_a_good_score_on_a_handful_of_images_may_be_luck():
    verdict = judge(first_model({"a": (2, 0, 0, 1), "b": (2, 0, 0, 1)}))
    assert verdict.outcome == "inconclusive"
    assert "more test images would settle it" in verdict.reason


@pytest.mark.parametrize(
    "classes", [{"a": (0, 0, 0, 0), "b": (0, 0, 0, 0)}, {"a": (50, 0, 0, 0), "b": (0,) * 4}]
)
def test_a_test_set_without_two_classes_proves_nothing(classes):
    assert judge(results(classes)).outcome == judge(first_model(classes)).outcome == "inconclusive"


def test_a_floor_given_as_a_number_applies_to_accuracy():
    assert judge(WINNING, min_accuracy=0.89).outcome == "promoted"
    assert "below gate.min_accuracy" in judge(WINNING, min_accuracy=0.9).reason


def test_a_winner_is_promoted_and_the_reason_gives_the_interval():
    verdict = judge(WINNING)
    assert verdict.outcome == "promoted"
    assert verdict.reason.startswith(
        "Accuracy 89% against 81% for version 1 on 1,000 test images: +8.0 points ("
    )
    assert verdict.served.lower < 0.08 < verdict.served.upper
    assert verdict.better_version is None


def test_a_loser_is_rejected_and_the_reason_names_the_class_that_lost_most():
    verdict = judge(results({"cat": STEADY, "dog": (440, 45, 5, 10)}))
    assert verdict.outcome == "rejected"
    assert "recall of dog fell from 97% to 89%" in verdict.reason
    assert judge(LOSING).outcome == "rejected"


def test_a_slight_loss_within_the_margin_is_promoted_but_the_anchor_stays():
    verdict = judge(results({"a": (480, 7, 5, 8), "b": STEADY}))
    assert (verdict.outcome, verdict.better_version) == ("promoted", 1)


def test_a_new_class_does_not_make_a_slightly_worse_model_the_anchor():
    verdict = judge(results({"a": (480, 7, 5, 8), "b": STEADY, "c": (0, 0, 30, 0)}, new=["c"]))
    assert (verdict.outcome, verdict.better_version) == ("promoted", 1)


def test_a_certain_loss_is_rejected_only_beyond_a_quarter_of_the_margin():
    def losing(images):
        return judge(results({"a": (50_000 - images, images, 0, 0), "b": (50_000, 0, 0, 0)}))

    assert losing(400).served.upper < 0
    assert losing(400).outcome == "promoted"
    assert losing(600).served.lower > -0.02
    assert losing(600).outcome == "rejected"


def test_the_forecast_of_more_images_would_settle_a_tie():
    def tie(times):
        return judge(results(dict.fromkeys("ab", (46 * times, times, times, 2 * times))))

    more = faults(tie(1))["served"].more_images
    assert tie(1).outcome == tie(more // 100).outcome == "inconclusive"
    assert tie(2 + more // 100).outcome == "promoted"
    assert f"About {more:,} more test images" in tie(1).reason
    assert "supports a gate.margin of 0.07" in tie(1).reason


def test_small_losses_cannot_add_up_against_the_anchor():
    scored = results({"a": (480, 0, 0, 20), "b": (480, 0, 0, 20)})
    anchor = Baseline(7, scored.served.shared, scored.labels, scored.labels, scored.predicted)
    assert judge(scored).outcome == "promoted"
    verdict = judge(dataclasses.replace(scored, anchor=anchor))
    assert (verdict.outcome, list(faults(verdict)), verdict.better_version) == ("rejected", ["anchor"], 7)


GAINING = dict.fromkeys("abc", (400, 0, 60, 40))


def test_a_gain_overall_does_not_hide_a_significant_loss_in_one_class():
    scored = results({**GAINING, "d": (80, 20, 0, 0)})
    verdict = judge(scored)
    assert verdict.served.lower > 0
    assert (verdict.outcome, faults(verdict)["classes"].classes) == ("rejected", ["d"])
    assert judge(scored, class_limits={"d": 0.25}).outcome == "promoted"
    assert judge(scored, max_recall_loss=0.25).outcome == "promoted"
    assert "do not exist: e" in judge(scored, class_limits={"e": 0.25}).warnings[0]


def test_the_class_tests_are_corrected_for_their_number():
    few = {**GAINING, "d": (23, 7, 0, 0)}
    many = {**few, **{f"other {number}": (30, 0, 0, 0) for number in range(20)}}
    assert (judge(results(few)).outcome, judge(results(many)).outcome) == ("rejected", "promoted")


def test_small_classes_are_tested_together_and_named():
    small = {f"small {number}": (2, 2, 0, 0) for number in range(4)}
    verdict = judge(results({**GAINING, **small}))
    assert (verdict.outcome, list(faults(verdict))) == ("rejected", ["classes"])
    assert verdict.unprotected == faults(verdict)["classes"].classes == list(small)
    assert "protect on their own: small 0" in verdict.reason


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [((2, 3, 0, 0), "rejected"), ((3, 3, 0, 0), "promoted"), ((0, 4, 0, 0), "promoted")],
)
def test_five_images_that_fall_by_over_half_block_whatever_the_p_value(counts, outcome):
    assert judge(results({**GAINING, "d": counts})).outcome == outcome


def test_a_new_class_cannot_swallow_an_old_one():
    scored = results({"a": STEADY, "b": STEADY, "c": (20, 0, 0, 0), "new": (0, 0, 50, 0)}, new=["new"])
    assert judge(scored).outcome == "promoted"
    swallowed = dataclasses.replace(scored, predicted=np.where(scored.labels == 2, 3, scored.predicted))
    assert faults(judge(swallowed))["collapse"].classes == ["c"]


@pytest.mark.parametrize(
    ("right", "wrong", "outcome", "provisional"),
    [
        (18, 2, "promoted", []),
        (2, 18, "rejected", []),
        (0, 3, "promoted", ["new"]),
        (0, 0, "promoted", ["new"]),
    ],
)
def test_a_new_class_meets_a_floor_of_its_own(right, wrong, outcome, provisional):
    verdict = judge(results({"a": STEADY, "b": STEADY, "new": (0, 0, right, wrong)}, new=["new"]))
    assert (verdict.outcome, verdict.provisional, verdict.served.images) == (outcome, provisional, 1000)


def test_with_no_class_in_common_nothing_is_approved():
    assert judge(results({"a": STEADY, "b": STEADY}, new=["a", "b"])).outcome == "inconclusive"


def test_a_loss_on_recent_images_is_rejected_despite_a_gain_overall():
    scored = results({"a": (450, 20, 30, 0), "b": (450, 0, 50, 0)}, added=[1] * 400 + [2] * 70 + [1] * 530)
    assert list(faults(judge(scored, served_generation=1))) == ["recent"]


def test_drift_is_a_warning_whatever_the_verdict():
    scored = results({"a": (450, 0, 50, 0), "b": (500, 0, 0, 0)}, added=[1] * 420 + [2] * 80 + [1] * 500)
    verdict = judge(scored, served_generation=1)
    assert verdict.outcome == "promoted"
    assert "37.5% of the 80 newest test images" in verdict.warnings[0]
    assert not judge(dataclasses.replace(scored, added=np.arange(1000) % 2)).warnings


def test_recent_means_since_the_served_model_and_at_least_fifty_images():
    added = np.repeat([1, 2, 3, 4, 5], [100, 60, 60, 40, 20])
    recent = [set(added[overall_rules.recent_images(added, generation)]) for generation in (0, 2, 4, 5)]
    assert recent == [{2, 3, 4, 5}, {3, 4, 5}, {4, 5}, {4, 5}]


def test_the_serving_check_tolerates_a_tenth_and_ignores_near_ties():
    sample = [SampleImage(number, f"{number}.png", None, b"") for number in range(30)]

    def status(differing, scored=WINNING, label="dog"):
        return serving_check.agreement(
            scored, sample, [label] * differing + ["cat"] * (30 - differing)
        ).status

    assert (status(3), status(4)) == ("passed", "harm")
    assert status(30, dataclasses.replace(WINNING, runner_up=np.full(1000, 0.45))) == "passed"
    assert status(1, label=None) == "harm"


def test_the_must_pass_folder_is_read_by_class_and_junk_is_ignored(tmp_path):
    with pytest.raises(InvalidError, match="holds no images"):
        must_pass.expected_labels(str(tmp_path), {})
    for name in ("cat/a.jpg", "kitten/deep/b.png", "cat/.DS_Store", "README.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    assert list(must_pass.expected_labels(str(tmp_path), {"kitten": "cat"}).values()) == ["cat", "cat"]
    (tmp_path / "loose.jpg").write_text("x")
    with pytest.raises(InvalidError, match=r"loose\.jpg has no class"):
        must_pass.expected_labels(str(tmp_path), {})


def test_an_unreadable_must_pass_image_is_never_a_pass():
    with pytest.raises(InvalidError, match=r"cannot read a\.jpg"):
        serving_check.must_pass_finding({"a.jpg": "cat"}, {}, {"a.jpg": "it is empty"})


def test_must_pass_follows_links_and_names_classes_as_ingest_does(tmp_path):
    folder = tmp_path / "must"
    for inside in (folder / "raye\u0301 ", tmp_path / "elsewhere"):
        inside.mkdir(parents=True)
        (inside / "1.jpg").write_bytes(b"")
    (folder / "dog").symlink_to(tmp_path / "elsewhere")
    renamed = DataSettings(source=".", rename={"raye\u0301": "striped"}).rename
    assert sorted(must_pass.expected_labels(str(folder), renamed).values()) == ["dog", "striped"]


def test_a_misarranged_must_pass_folder_is_refused_before_training(tmp_path):
    (tmp_path / "loose.jpg").write_text("x")
    settings = Settings(data={"source": "photos"}, gate={"must_pass": tmp_path})
    with pytest.raises(InvalidError, match="has no class"):
        run_key(settings, card([]).architecture, "")


def test_one_class_in_common_is_no_comparison():
    verdict = judge(results({"cat": (500, 0, 0, 0), "dog": (500, 0, 0, 0)}, new=["dog"]))
    assert verdict.outcome == "inconclusive" and "only one class in common" in verdict.reason


@pytest.mark.parametrize(
    ("then", "now", "present", "expected"),
    [
        ({}, {"dgo": "dog"}, ["cat", "dog"], "dog"),
        ({"n02": "dgo"}, {"n02": "dog"}, ["cat", "dog"], "dog"),
        ({"n02": "dgo"}, {}, ["cat", "n02"], "n02"),
        ({"n02": "dgo"}, {"n02": "dog"}, ["cat", "dog", "dgo"], "dgo"),
        ({"n02": "dgo", "n03": "dgo"}, {}, ["cat", "n02", "n03"], "dgo"),
        ({}, {}, ["cat", "dog"], "dgo"),
    ],
    ids=["added", "corrected", "removed", "still there", "split", "retired"],
)
def test_a_served_models_class_is_followed_through_changes_to_data_rename(then, now, present, expected):
    assert card(["cat", "dgo"], renamed=then).classes_today(now, present) == ["cat", expected]
