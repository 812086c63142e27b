"""`suggest` and `review` on a root with tags."""

import csv
import json
import pathlib

import pytest

import everlens
from components.artifacts.task import MULTI, SINGLE
from components.io.root import Root
from components.train.export import export_model
from tests.support import made_up, tagged
from tests.support.tag_model import export_tag_model, publish, tag_network

OLD = tagged.tagged_images(150)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """One network, as a model of tags and as a model of single labels."""
    folder = tmp_path_factory.mktemp("exports")
    export_model(tag_network(), made_up.card(tagged.TAGS), str(folder / "single"), None)
    return {MULTI: export_tag_model(folder / "multi"), SINGLE: str(folder / "single")}


def project_of(folder, images):
    tagged.write_table(folder / "photos", images)
    (folder / "everlens.yaml").write_text("data: {source: photos, task: multi}\nroot: root\n")
    return everlens.Project(folder / "everlens.yaml")


def serve(project, folder, export):
    """Accepts the data as it is, and serves the export as if it had learnt that."""
    assert project.check(accept=True, list_file=folder / "files.csv").outcome == "accepted"
    publish(Root(str(folder / "root")), export, generation=1)


def by_name(doubts):
    return {pathlib.Path(doubt.path).name: doubt for doubt in doubts}


def test_picks_have_tags_and_their_guesses_are_no_labels(exports, call, tmp_path):
    serve(project_of(tmp_path, OLD), tmp_path, exports[MULTI])
    pool = {image.name: image for image in tagged.tagged_images(60, seed=1)}
    tagged.write_table(tmp_path / "pool", pool.values())
    picks = call("suggest", "pool", "--count", 8, "-o", "picks.csv", "--json").json
    truth = [pool[pathlib.Path(pick["path"]).name] for pick in picks[:7]]
    assert [pick["tags"] for pick in picks] == [*(list(image.tags) for image in truth), None]
    assert all(pick["label"] in (pick["tags"] or [None]) for pick in picks) and picks[7]["random"]
    with open(tmp_path / "picks.csv", newline="") as file:
        cells = [(row["label"], row["suggested"]) for row in csv.DictReader(file)]
    assert cells == [*(("", image.label) for image in truth), ("", "")]
    lines = call("suggest", "pool", "--count", 8).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == [*(image.label for image in truth), ""]

    (tmp_path / "picks.json").write_text(json.dumps(picks))
    with pytest.raises(everlens.InvalidError, match="guesses"):
        everlens.Project(tmp_path / "everlens.yaml", data={"labels": tmp_path / "picks.json"}).check()


def test_review_says_which_tag_and_which_way_and_its_sheet_mends_them(exports, call, tmp_path):
    serve(project_of(tmp_path, OLD), tmp_path, exports[MULTI])
    with open(tmp_path / "files.csv", newline="") as file:
        names = {pathlib.Path(row["path"]).name for row in csv.DictReader(file) if row["split"] == "train"}
    lacking = next(image for image in OLD if image.name in names and image.tags == ("crack", "dent"))
    plain = next(image for image in OLD if image.name in names and not image.tags)
    mistakes = {lacking.name: ("crack",), plain.name: ("rust",)}
    project = project_of(
        tmp_path, [image._replace(tags=mistakes.get(image.name, image.tags)) for image in OLD]
    )

    doubts = by_name(project.review(output=tmp_path / "review.csv"))
    assert {
        name: list(doubt.model_dump(exclude={"path", "score"}).values()) for name, doubt in doubts.items()
    } == {
        lacking.name: ["crack", "crack|dent", ["crack"], ["crack", "dent"], ["dent"], []],
        plain.name: ["rust", "(no tags)", ["rust"], [], [], ["rust"]],
    }
    assert "Suggested: add dent." in (tmp_path / "review.html").read_text()
    *lines, third = (line.split("\t") for line in call("review", "--count", 3).stdout.splitlines())
    assert sorted(cells[4] for cells in lines) == ["add dent", "remove rust"] and float(third[3]) < 0.5

    sheet = (tmp_path / "review.csv").read_text()
    (tmp_path / "review.csv").write_text(
        sheet.replace("png,crack,", 'png,"dent, crack",').replace("png,rust,", "png,(no tags),")
    )
    assert (
        everlens.Project(tmp_path / "everlens.yaml", data={"labels": tmp_path / "review.csv"}).review() == []
    )


@pytest.mark.parametrize("served", [MULTI, SINGLE], ids=["tags", "single labels"])
def test_a_stopped_batch_with_swapped_columns_is_listed_whole(exports, tmp_path, served):
    project = project_of(tmp_path, OLD)
    if served == SINGLE:
        rows = [f"images/{image.name},{min(image.tags, default='crack')}\n" for image in OLD]
        (tmp_path / "photos/labels.csv").write_text("".join(["path,label\n", *rows]))
        project = everlens.Project(tmp_path / "everlens.yaml", data={"task": "single"})
    serve(project, tmp_path, exports[served])
    assert project_of(tmp_path, OLD).check(accept=True).outcome == "accepted"
    batch = tagged.tagged_images(80, seed=2)
    other = {"crack": "dent", "dent": "crack", "rust": "rust"}
    swapped = [image._replace(tags=tuple(map(other.get, image.tags))) for image in batch]
    project = project_of(tmp_path, OLD + swapped)
    assert "`everlens review`" in project.check().reason
    wrong = {
        image.name: image.label
        for image, filed in zip(batch, swapped, strict=True)
        if image.label != filed.label
    }
    assert {name: doubt.suggested for name, doubt in by_name(project.review()).items()} == wrong


def test_too_few_images_of_every_tag_are_refused(exports, tmp_path):
    images = [image._replace(tags=image.tags if number < 5 else ()) for number, image in enumerate(OLD[:40])]
    project = project_of(tmp_path, images)
    serve(project, tmp_path, exports[MULTI])
    with pytest.raises(everlens.InvalidError, match="Add images to each tag"):
        project.review()
