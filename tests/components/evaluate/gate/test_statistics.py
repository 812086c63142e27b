import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.gate_simulation import (
    GROUPED,
    PROJECT_SIZES,
    TYPICAL,
    expected_margin,
    play_project,
    promotion_rates,
)
from components.evaluate.gate import statistics
from components.evaluate.gate.margins import auto_margin
from components.evaluate.gate.statistics import Pairs, loss_p_value, lower_bound, upper_bound
from components.sampling import share_interval


def score_from_the_likelihood(pairs, difference):
    """The score statistic, with the nuisance parameter found numerically and not by Tango's formula."""
    images, lost, gained = pairs[:3]

    def cost(share):
        cells = [share, share + difference, 1 - 2 * share - difference]
        return -np.dot([lost, gained, images - lost - gained], np.log(cells))

    bounds = (max(0, -difference) + 1e-13, (1 - difference) / 2 - 1e-13)
    share = optimize.minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
    return (gained - lost - images * difference) / np.sqrt(images * (2 * share + difference - difference**2))


@pytest.mark.parametrize(
    "pairs", [(1600, 150, 86), (50, 1, 2), (44, 0, 1), (30, 6, 0), (300_000, 7000, 7300), (14, 9, 4)]
)
def test_the_bounds_match_an_independent_calculation(pairs):
    pairs = Pairs(*pairs)
    assert score_from_the_likelihood(pairs, lower_bound(pairs)) == pytest.approx(1.880794, abs=1e-4)
    assert score_from_the_likelihood(pairs, upper_bound(pairs)) == pytest.approx(-1.880794, abs=1e-4)


def test_with_no_disagreement_the_bound_has_its_closed_form():
    z = statistics.BOUND_Z
    assert lower_bound(Pairs(100, 0, 0)) == pytest.approx(-(z**2) / (100 + z**2))


def test_the_bounds_stay_within_what_is_possible():
    assert lower_bound(Pairs(5, 5, 0)) == -1
    assert upper_bound(Pairs(5, 0, 5)) == 1
    assert -1 < upper_bound(Pairs(5, 5, 0)) < 0


def test_the_exact_test_matches_scipy():
    assert 2 * loss_p_value(Pairs(1000, 60, 40)) == pytest.approx(stats.binomtest(40, 100).pvalue)
    assert loss_p_value(Pairs(10, 0, 0)) == 1


def test_the_margin_narrows_as_the_test_set_grows_and_the_model_improves():
    margins = [auto_margin(images) for images in (0, 20, 60, 300, 1000, 3000, 10_000)]
    assert margins == sorted(set(margins), reverse=True)
    assert auto_margin(10**6) == 0.015
    assert auto_margin(1000, error_rate=0.02) < auto_margin(1000) < auto_margin(1000, error_rate=0.3)


@pytest.mark.parametrize("images", [40, 60, 80, 150, 400])
def test_an_equal_candidate_mostly_clears_the_margin(images):
    draws = np.random.default_rng(0).multinomial(images, [0.025, 0.025, 0.95], 500)
    cleared = [lower_bound(Pairs(images, lost, gained)) > -auto_margin(images) for lost, gained, _ in draws]
    assert np.mean(cleared) >= 0.9


@pytest.mark.parametrize(("images", "scenario"), [(50, TYPICAL), (1000, TYPICAL), (2000, GROUPED[0])])
def test_in_simulation_a_candidate_worse_by_the_margin_is_rarely_promoted(images, scenario):
    assert promotion_rates(images, -expected_margin(images, scenario), 300, scenario).gate <= 0.05


@pytest.mark.parametrize("images", [300, 2000])
def test_in_simulation_an_equal_candidate_is_promoted_where_the_stock_rule_tosses_a_coin(images):
    rates = promotion_rates(images, 0, 300)
    assert rates.gate >= 0.85
    assert rates.stock < 0.65


def test_in_simulation_fifty_small_losses_do_not_add_up():
    rng = np.random.default_rng(0)
    drifts = [play_project(np.full(51, 1000), rng, decline=0.005).drift for _ in range(3)]
    assert np.mean(drifts) > -expected_margin(1000, TYPICAL)


def test_in_simulation_a_growing_project_keeps_promoting_equal_candidates():
    rng = np.random.default_rng(0)
    assert np.mean([play_project(PROJECT_SIZES, rng).is_promoted for _ in range(5)]) >= 0.8


@pytest.mark.parametrize(("right", "images"), [(0, 5), (1, 25), (97, 100), (10, 10)])
def test_the_interval_of_a_share_matches_scipy(right, images):
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert share_interval(right / images, images) == pytest.approx(tuple(expected), abs=1e-9)
