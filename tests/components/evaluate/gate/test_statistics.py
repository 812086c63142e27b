import numpy as np
import pytest
from scipy import optimize, stats

from benchmarks.gate_simulation import GROUPINGS, promotion_rates
from components.evaluate.gate import statistics
from components.evaluate.gate.statistics import Pairs, loss_p_value, lower_bound, smallest_margin, upper_bound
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


def test_the_smallest_margin_shrinks_with_the_test_set():
    margins = [smallest_margin(images) for images in (0, 10, 60, 300, 1000, 10_000)]
    assert margins == sorted(set(margins), reverse=True)
    assert smallest_margin(1000) == 0.022


@pytest.mark.parametrize("images", [40, 60, 80, 150, 400])
def test_an_equal_candidate_mostly_clears_the_smallest_margin(images):
    draws = np.random.default_rng(0).multinomial(images, [0.025, 0.025, 0.95], 500)
    cleared = [
        lower_bound(Pairs(images, lost, gained)) > -smallest_margin(images) for lost, gained, _ in draws
    ]
    assert np.mean(cleared) >= 0.8


@pytest.mark.parametrize("images", [50, 300, 1000, 10_000])
def test_in_simulation_a_candidate_worse_by_the_margin_is_rarely_promoted(images):
    assert promotion_rates(images, -0.02, noise=0.002, trials=400).gate <= 0.05


@pytest.mark.parametrize("images", [1000, 10_000])
def test_in_simulation_an_equal_candidate_is_promoted_where_the_stock_rule_tosses_a_coin(images):
    rates = promotion_rates(images, 0, noise=0.002, trials=400)
    assert rates.gate >= 0.8
    assert rates.stock < 0.6


@pytest.mark.parametrize("grouping", GROUPINGS[:2], ids=str)
def test_in_simulation_the_promise_holds_for_related_images(grouping):
    assert promotion_rates(4000, -0.02, noise=0.002, trials=400, grouping=grouping).gate <= 0.05


@pytest.mark.parametrize(("right", "images"), [(0, 5), (1, 25), (97, 100), (10, 10)])
def test_the_interval_of_a_share_matches_scipy(right, images):
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert share_interval(right / images, images) == pytest.approx(tuple(expected), abs=1e-9)
