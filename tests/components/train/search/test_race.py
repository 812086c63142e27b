"""The race's decisions, on embeddings whose quality the test chooses."""

import types

import numpy as np
import pytest

from components.artifacts.model_card import gigaflops
from components.artifacts.task import SINGLE
from components.config.train import TrainSettings
from components.errors import EverlensError
from components.plan.search_space import plan_network
from components.settings import Settings
from components.train.search import race
from components.train.search.budget import Budget
from components.train.search.examples import Examples

PHOTOS = types.SimpleNamespace(
    images=1000, typical_short_side=500, greyscale=False, typical_aspect=1.3, task=SINGLE
)


class ChosenFeatures:
    gigaflops_a_second = 100.0

    def __init__(self, distance):
        self.distance = distance

    def keep_in_memory(self, ids):
        pass

    def of(self, architecture, poolings, ids):
        features = np.random.default_rng(0).standard_normal((len(ids), 4))
        features += self.distance(architecture) * np.eye(4)[ids % 4]
        return {"mean": features, "peak": np.stack([features] * 2, axis=1)}


def run(distance, images=5000, on_accelerator=False, model=None, **train):
    settings = Settings(data={"source": "x"}, model=model or {}, train=train)
    search = types.SimpleNamespace(
        space=plan_network(settings, None, PHOTOS).search, max_latency_ms=settings.model.max_latency_ms
    )
    job = types.SimpleNamespace(
        settings=TrainSettings(**train),
        class_ids="abcd",
        stored_size=448,
        is_balanced=False,
        train=types.SimpleNamespace(count=images),
    )
    ids = np.arange(images)
    budget = Budget(settings.train.effort, on_accelerator, images)
    running = race.Race(job, search, ChosenFeatures(distance), Examples(ids, ids % 4, ids, ids < 0), budget)
    return running.run(), running, budget


def better_with_cost(architecture):
    return 2 + np.log(gigaflops(architecture)) / 5


def test_the_cheapest_stays_unless_another_is_better():
    winner, running, _ = run(lambda architecture: 2.5)
    assert winner == running.tried[0] and winner.pooling == "mean"
    assert [gigaflops(architecture) for architecture in running.tried] == sorted(
        map(gigaflops, running.tried)
    )


def test_patches_are_tried_unless_those_of_all_images_would_take_over_20_gigabytes():
    def tries_patches(images):
        _, running, _ = run(
            lambda architecture: 2.5, images, model={"name": "dinov2_small", "image_size": 224}
        )
        return running._poolings(running.tried[0]) == ["mean", "peak"]

    assert tries_patches(95_000) and not tries_patches(100_000)


def test_more_effort_or_an_accelerator_goes_further():
    fast, usual, thorough = (run(better_with_cost, effort=it)[0] for it in ("fast", "auto", "thorough"))
    assert gigaflops(fast) < gigaflops(usual) < gigaflops(thorough)
    assert gigaflops(usual) < gigaflops(run(better_with_cost, on_accelerator=True)[0])
    assert gigaflops(run(better_with_cost, max_minutes=5)[0]) < gigaflops(usual)


@pytest.mark.parametrize(
    ("images", "base", "allowed"),
    [(300, 2, 48), (300, 3.5, 48), (1500, 3.5, 32), (3000, 2, 48), (3000, 3.5, 16), (30_000, 3.5, 16)],
)
def test_the_trials_and_the_winners_pass_keep_within_the_budget(images, base, allowed):
    winner, running, budget = run(lambda architecture: base + np.log(gigaflops(architecture)) / 10, images)
    rest = (images - running.trials[0].images) * gigaflops(winner)
    assert len(running.tried) > 1 and budget.spent + rest <= allowed * images


@pytest.mark.parametrize(
    ("has_tags", "error", "is_allowed"), [(False, 0.07, True), (True, 0.07, False), (True, 0.12, True)]
)
def test_tags_get_the_larger_budget_only_at_a_larger_error(has_tags, error, is_allowed):
    assert Budget("auto", False, 5000, has_tags=has_tags).allows(30 * 5000, error) == is_allowed


def test_a_backbone_that_falls_far_behind_is_not_tried_larger():
    _, running, _ = run(
        lambda architecture: 1 if architecture.name == "dinov2_small" else better_with_cost(architecture)
    )
    assert [
        architecture.image_size for architecture in running.tried if architecture.name == "dinov2_small"
    ] == [112]


def test_a_crop_must_clearly_win_and_then_holds_for_the_rest():
    assert run(lambda architecture: 2.5 + 0.0001 * (architecture.view == "crop"))[0].view == "whole"
    winner, running, _ = run(
        lambda architecture: better_with_cost(architecture) + (architecture.view == "crop")
    )
    assert winner.view == "crop" and {architecture.view for architecture in running.tried[1:]} == {"crop"}


def test_a_limit_on_latency_holds_or_is_explained(monkeypatch):
    monkeypatch.setattr(race, "latency_ms", lambda architecture, classes: 10 * gigaflops(architecture))
    winner, running, _ = run(better_with_cost, model={"max_latency_ms": 20})
    assert (winner.name, winner.image_size) == ("mobilenetv3_large", 320)
    assert {trial.model.split()[0] for trial in running.trials if not trial.images} >= {
        "convnext_tiny",
        "dinov2_small",
    }
    with pytest.raises(EverlensError, match="The quickest, mobilenetv3_large at 128 px .* takes 1.4 ms"):
        run(better_with_cost, model={"max_latency_ms": 1})


def test_a_resnet_is_raced_by_size_and_by_view():
    winner, running, _ = run(
        lambda architecture: better_with_cost(architecture) + (architecture.view == "crop"),
        model={"name": "resnet18"},
    )
    assert winner.describe() == "resnet18 at 224 px (central crop)"
    assert [architecture.image_size for architecture in running.tried] == [128, 128, 160, 224]


def test_patches_are_not_tried_where_there_is_only_one():
    _, running, _ = run(better_with_cost, model={"name": "convnext_tiny", "image_size": 32})
    assert running.trials and not any("patches" in trial.model for trial in running.trials)


def test_a_clear_loser_is_shown_only_a_heat_and_the_winner_is_the_same(monkeypatch):
    def distance(architecture):
        return 1 if architecture.name == "dinov2_small" else better_with_cost(architecture)

    winner, running, _ = run(distance)
    shown = {trial.model.split(" (")[0]: trial.images for trial in running.trials}
    assert shown["dinov2_small at 112 px"] == 125
    assert shown[winner.describe().split(" (")[0]] == 500
    monkeypatch.setattr(race, "_HEAT_SHARES", ())
    assert run(distance)[0] == winner


def test_heats_grow_and_hold_every_class_or_are_left_out():
    ids = np.arange(800)
    sample = Examples(ids, ids % 8, ids // 2, ids < 0)
    small, large = race._heats(sample, 8, seed=0)
    assert np.bincount(small.labels).tolist() == [25] * 8 and len(large) == 400
    assert set(small.ids) < set(large.ids) and (np.diff(large.ids) > 0).all()
    assert not race._heats(sample, 50, seed=0) and not race._heats(sample.where(ids < 150), 8, seed=0)


@pytest.mark.parametrize(("at_112", "at_168"), [(2.15, 2.2), (2.2, 2.25), (2.2, 2.3), (2.25, 2.3)])
def test_a_backbone_that_gains_with_size_outlasts_a_lost_heat(monkeypatch, at_112, at_168):
    def of(self, architecture, poolings, ids):
        noise = np.random.default_rng(sum(architecture.name.encode())).standard_normal((5000, 4))
        return {"mean": noise[ids] + self.distance(architecture) * np.eye(4)[ids % 4]}

    def distance(architecture):
        if architecture.name == "dinov2_small":
            return {112: at_112, 168: at_168}.get(architecture.image_size, 3.2)
        return 2.3 if architecture.name == "convnext_tiny" else 1

    monkeypatch.setattr(ChosenFeatures, "of", of)
    monkeypatch.setattr(race.Race, "_poolings", lambda *_: ["mean"])
    winner, _, _ = run(distance, on_accelerator=True)
    assert (winner.name, winner.image_size) == ("dinov2_small", 224)


def test_no_candidate_is_stopped_while_the_leader_is_poor():
    _, running, _ = run(lambda architecture: 0.2 if architecture.name == "dinov2_small" else 1.2)
    assert len(running.tried) > 2 and {trial.images for trial in running.trials} == {500}
