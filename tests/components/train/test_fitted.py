"""How the best of several models is picked, and what is saved of it."""

import dataclasses
import types

import numpy as np
import pytest

from components.artifacts.model_card import Architecture, ModelCard, Normalisation
from components.artifacts.task import SINGLE
from components.artifacts.training import Trial
from components.train.fitted import Fitted, best, save
from components.train.held_out import HeldOut
from components.train.search.examples import Examples
from tests.support.training import summary_in

IDS = np.arange(400)
LABELS = IDS % 2


def job_in(folder, groups=IDS):
    Examples(IDS, LABELS, groups, IDS >= 200).save(str(folder / "examples.npz"))
    return types.SimpleNamespace(
        examples=str(folder / "examples.npz"), is_balanced=False, class_ids={"a": 1, "b": 2}, task=SINGLE
    )


def model(method, wrong, ids=IDS, **fields):
    """Returns a model that has held out these images, and gets the `wrong` ones wrong."""
    logits = 3.0 * np.eye(2)[LABELS[ids] ^ np.isin(ids, wrong)]
    return Fitted(
        pretrained=method != "scratch",
        method=method,
        architecture=Architecture(name="resnet18", image_size=128),
        normalisation=Normalisation.published("resnet18"),
        weights={"kernel": np.ones(1)},
        temperature=0.5,
        learnt_splits=("train", "validation") if method == "head" else ("train",),
        held_out=HeldOut(ids, LABELS[ids], logits, logits, ids, logits),
        **fields,
    )


HEAD = model("head", range(200, 240), trials=[Trial(model="the head in its folds", kept=True)])
# The loop gives its answers in the order of the records.
VALIDATION = np.random.default_rng(0).permutation(IDS[200:])


@pytest.mark.parametrize(
    ("wrong", "is_asked_for", "winner"),
    [
        (range(200, 210), False, "fine-tuned"),
        (range(260, 296), False, "head"),
        (range(260, 296), True, "fine-tuned"),
        (range(260, 304), True, "head"),
    ],
)
def test_a_later_method_must_clearly_win_unless_it_was_asked_for(tmp_path, wrong, is_asked_for, winner):
    tuned = model("fine-tuned", wrong, VALIDATION, is_asked_for=is_asked_for)
    chosen = best([HEAD, tuned], job_in(tmp_path))
    assert chosen.method == winner
    assert [trial.kept for trial in chosen.trials] == [False, winner == "head", winner != "head"]
    assert [trial.images for trial in chosen.trials[1:]] == [200, 200]


def test_a_lead_within_one_group_does_not_replace_the_head(tmp_path):
    groups = np.where((IDS >= 210) & (IDS < 240), 210, IDS)
    tuned = model("fine-tuned", range(200, 210), VALIDATION)
    assert best([HEAD, tuned], job_in(tmp_path, groups)).method == "head"


@pytest.mark.parametrize(("is_asked_for", "winner"), [(False, "head"), (True, "fine-tuned")])
def test_without_shared_images_only_a_request_replaces_the_head(tmp_path, is_asked_for, winner):
    tuned = dataclasses.replace(model("fine-tuned", [], is_asked_for=is_asked_for), held_out=None)
    assert best([HEAD, tuned], job_in(tmp_path)).method == winner


def test_the_card_says_how_the_model_was_made_and_nothing_stays_of_an_earlier_try(tmp_path):
    location = str(tmp_path / "job.json")
    save(HEAD, job_in(tmp_path), location)
    card = ModelCard.load(str(tmp_path / "model.json"))
    assert (card.method, card.learnt_splits, card.temperature) == ("head", ["train", "validation"], 0.5)
    assert card.pretrained and summary_in(tmp_path).loop is None and (tmp_path / "held-out.npz").exists()

    save(dataclasses.replace(model("scratch", []), held_out=None), job_in(tmp_path), location)
    card = ModelCard.load(str(tmp_path / "model.json"))
    assert (card.method, card.learnt_splits, card.pretrained) == ("scratch", ["train"], False)
    assert not (tmp_path / "held-out.npz").exists()
