"""The accuracy in production, from the labels of random images that a server kept."""

import pathlib

import pytest

from components.artifacts import ledger, sampled
from components.artifacts.sampled import DrawnImage
from components.sources import page_labels
from pipeline.production import production_of
from tests.support.captures import served


@pytest.fixture
def score(project):
    """Takes for each drawn image the served answer, its label or None, and fields of the draw."""

    def score(*images, **data):
        project.data |= data
        project.fill("cat", "dog", count=5)
        project.run()
        entry = ledger.load(project.root).entry
        drawn = []
        rows = []
        for turn, (answer, label, *more) in enumerate(images):
            fields = {"ledger": entry.ledger, "task": entry.task, **(more[0] if more else {})}
            had_label = fields.pop("had_label", False)
            name = f"{turn}.png"
            drawn.append(
                DrawnImage(
                    id=turn, name=name, turn=turn, had_label=had_label, served=served(answer, **fields)
                )
            )
            rows += [] if label is None else [(f"/captured/{name}", label)]
        sampled.record(project.root, drawn)
        table = pathlib.Path(page_labels.folder_in(project.root.location), "20260101-000000-abcdef-picks.csv")
        table.parent.mkdir()
        table.write_bytes(page_labels.table_bytes(str(table), rows, entry.task))
        return production_of(project.root, project.settings.data)

    return score


def test_it_is_the_share_that_was_right_with_wilsons_interval(score):
    found = score(*[("cat", "cat")] * 15, *[("cat", "dog")] * 5, ("cat", None))
    assert (found.accuracy, found.images) == (0.75, 20)
    assert found.interval == pytest.approx((0.5313, 0.8881), abs=1e-4)


@pytest.mark.parametrize("answer", ["", None], ids=["skipped", "passed over"])
def test_images_that_got_no_label_may_all_be_wrong(score, answer):
    found = score(*[("cat", answer)] * 5, *[("cat", "cat")] * 15)
    assert (found.accuracy, found.skipped) == (1, 5) and found.interval == pytest.approx(
        (0.5313, 1), abs=1e-4
    )


def test_only_the_last_weeks_of_this_roots_newest_checked_version_count(score):
    found = score(
        ("cat", "dog", {"version": 1}),
        ("cat", "dog", {"version": 2}),
        ("cat", "cat", {"version": 2, "minute": 60 * 24 * 30}),
        ("cat", None, {"version": 3}),
        ("cat", "dog", {"version": 9, "ledger": "another root's"}),
    )
    assert (found.version, found.images, found.accuracy) == (2, 1, 1)


def test_earlier_picks_count_only_as_far_as_the_person_got(score):
    known = ("cat", "dog", {"had_label": True})
    assert score(known, ("cat", "cat"), ("cat", None), known, known).accuracy == 0.5


def test_tags_must_all_be_right_under_todays_names(score):
    images = [("kitten|dog", "cat|dog"), ("cat", "cat|dog"), ("(no tags)", "(no tags)"), ("(no tags)", "dog")]
    assert score(*images, task="multi", rename={"kitten": "cat"}).accuracy == 0.5


def test_anomalies_have_false_alarms_and_defects_found(score):
    images = [*[("cat", "cat")] * 3, ("anomalous", "cat"), ("anomalous", "dog"), ("cat", "dog")]
    found = score(*images, normal="cat")
    assert (found.false_alarms.share, found.defects_found.share, found.accuracy) == (0.25, 0.5, 4 / 6)
