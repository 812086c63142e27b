import pathlib
import shutil

import numpy as np
import pytest

from components.artifacts import acceptance
from components.io.root import Root
from components.validate.contradictions import CONTRADICTED, Answers, contradicted
from components.validate.findings import Finding
from components.validate.verdict import vouches_for_labels
from tests.support.chosen_models import Insects, add_images

CLASSES = 6


def answers(seed, per_class, *, errors=0.04, lead=6):
    """A model that is right and sure as a rule, and unsure where it is wrong."""
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(CLASSES), per_class)
    is_wrong = rng.random(len(truth)) < errors
    predicted = (truth + is_wrong * rng.integers(1, CLASSES, len(truth))) % CLASSES
    return Answers(truth, predicted, np.abs(rng.normal(np.where(is_wrong, 1.5, lead), 1.5)))


def every_other_zero(labels):
    return (labels == 0) & (np.arange(len(labels)) % 2 == 0)


FAULTS = {
    "two swapped": lambda labels: np.array([1, 0, 2, 3, 4, 5])[labels],
    "three rotated": lambda labels: np.array([1, 2, 0, 3, 4, 5])[labels],
    "half misfiled": lambda labels: np.where(every_other_zero(labels), 1, labels),
    "half scattered": lambda labels: np.where(
        every_other_zero(labels), 1 + np.arange(len(labels)) % 5, labels
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("known", "new"), [(100, 30), (30, 100)])
def test_misfiled_images_are_found_and_hardly_any_others(fault, known, new):
    for seed in range(5):
        clean = answers(100 + seed, new)
        filed = Answers(FAULTS[fault](clean.labels), clean.predicted, clean.lead)
        flagged, is_misfiled = contradicted(answers(seed, known), filed), filed.labels != clean.labels
        assert flagged[is_misfiled].mean() > 0.4 and flagged[~is_misfiled].sum() <= 2


@pytest.mark.parametrize("batch", [{}, {"errors": 0.7, "lead": 3}], ids=["ordinary", "drifted"])
@pytest.mark.parametrize(("known", "new"), [(100, 10), (10, 100), (100, 100)])
def test_honest_batches_pass(batch, known, new):
    assert not any(
        contradicted(answers(it, known), answers(100 + it, new, **batch)).any() for it in range(20)
    )


@pytest.mark.parametrize("left", [0, 50])
def test_a_rare_class_that_is_filed_under_the_common_one_is_found(left):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], [900, 100])
    known = Answers(truth[::3], truth[::3], rng.normal(6, 1.5, len(truth[::3])))
    filed = np.repeat([0, 1], [1000 - left, left])
    assert contradicted(known, Answers(filed, truth, rng.normal(6, 1.5, 1000))).sum() > 30


def test_a_confusion_that_the_model_always_had_is_no_news():
    def confused(seed):
        clean = answers(seed, 60)
        return Answers(clean.labels, np.where(every_other_zero(clean.labels), 1, clean.predicted), clean.lead)

    assert not contradicted(confused(0), confused(1)).any()
    assert contradicted(answers(0, 60), confused(1)).any()


def test_a_swapped_batch_is_shown_and_stays_stopped_until_it_is_mended_or_accepted(call, tmp_path):
    insects = Insects(tmp_path, ant=60, bee=60, cow=60)
    assert insects.run().outcome == "promoted"
    # TensorFlow would read this root's name as a pattern.
    root = shutil.move(insects.root.location, tmp_path / "root [1]")
    options = ["--set", f"root={root}", "--set", f"data.source={insects.source}", "--json"]

    def deliver(**folders):
        for name, folder in folders.items():
            shutil.rmtree(target := insects.source / "train" / folder / "new", ignore_errors=True)
            add_images(tmp_path / "delivery", name, 12)
            shutil.move(tmp_path / "delivery" / name, target)

    deliver(ant="bee", bee="ant")
    stopped = call("check", *options)
    assert stopped["outcome"] == "bad-data" and "12 of 12 in 'ant' look like 'bee'" in stopped["reason"]
    assert pathlib.Path(stopped["report"]).read_text().count("taken for") == 14
    deliver(ant="ant", bee="bee")
    assert call("check", *options)["outcome"] == "ok"
    deliver(ant="bee", bee="ant")
    assert call("check", "--accept", *options)["outcome"] == "accepted"
    assert call("check", *options)["outcome"] == "ok"
    assert acceptance.latest(Root(str(root))).generation == 2


def test_only_a_doubt_about_labels_is_answered_by_accepting():
    mix, labels = Finding("class-mix-shifted", ""), Finding(CONTRADICTED, "")
    assert list(map(vouches_for_labels, ([], [mix], [mix, labels]))) == [True, False, True]


def test_a_batch_that_was_refused_can_be_mended_or_removed_unattended(project, tmp_path):
    Insects(tmp_path, ant=20, bee=20, cow=20).run()
    for name, folder in (("ant", "bee"), ("bee", "ant"), ("cow", "cow")):
        add_images(tmp_path / "delivery", name, 300)
        shutil.move(tmp_path / "delivery" / name, project.photos / "train" / folder / "new")

    def swap():
        for old, new in (("ant", "x"), ("bee", "ant"), ("x", "bee")):
            project.move(f"train/{old}/new", f"train/{new}/new")

    # It enters the ledger as if only the gate had caught it.
    assert CONTRADICTED in project.run(accept=True).stops
    swap()
    assert not project.run().stops
    for name in ("ant", "bee", "cow"):
        shutil.move(project.photos / "train" / name / "new", tmp_path / "delivery" / name)
    assert not project.run().stops

    for name in ("ant", "bee", "cow"):
        shutil.move(tmp_path / "delivery" / name, project.photos / "train" / name / "new")
    acceptance.record(project.root, project.run().ingested.account.proposed.entry.generation)
    swap()
    assert "labels-changed" in project.run().stops
