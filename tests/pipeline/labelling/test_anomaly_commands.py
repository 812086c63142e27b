"""`suggest` and `review` on a root for anomalies."""

import csv
import json
import pathlib
import shutil

import pytest
from label_studio_sdk.label_interface import LabelInterface
from PIL import Image

import everlens
from components.artifacts import suggested
from components.artifacts.head import load_head, save_head
from components.artifacts.model_card import ModelCard
from components.artifacts.task import Task
from components.io import tables
from components.io.root import Root
from pipeline.labelling.anomalies import doubts, inspector, pool
from pipeline.labelling.encoder import Encoder
from pipeline.labelling.handover import Handover, Item
from tests.pipeline.labelling.test_tag_round_trip import EXPORTS, exported, ticked
from tests.support.anomaly_model import anomaly_card, anomaly_network, embedded, export_anomaly_model
from tests.support.parts import SOUND, write_parts
from tests.support.tag_model import publish

SETTINGS = (
    "data: {source: photos, task: anomaly, group_related: false}\nmodel: {image_size: 112}\nroot: root\n"
)


class Factory:
    """A project of sound parts, and a pool beside it."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.root = Root(str(folder / "root"))
        self.embedded = []
        write_parts(folder / "photos/good", SOUND, range(30))
        write_parts(folder / "pool/good", SOUND, range(100, 120))
        write_parts(folder / "pool/stain", "stain", range(200, 212))
        write_parts(folder / "pool/hole", "hole", range(300, 302))
        (folder / "everlens.yaml").write_text(SETTINGS)
        embed = Encoder.embed

        def counted_embed(encoder, images, poolings):
            images = list(images)
            self.embedded += images
            return embed(encoder, images, poolings)

        monkeypatch.setattr(Encoder, "embed", counted_embed)

    def project(self, **data):
        return everlens.Project(self.folder / "everlens.yaml", data=data)

    def suggest(self, count, **data):
        """Returns the picks, and how many images they took to embed."""
        self.embedded.clear()
        return self.project(**data).suggest(self.folder / "pool", count, random_share=0), len(self.embedded)

    def splits(self, **data):
        self.project(**data).check(accept=True, list_file=self.folder / "files.csv")
        with open(self.folder / "files.csv", newline="") as file:
            return {row["path"]: row["split"] for row in csv.DictReader(file)}

    def stored(self, pattern):
        return list(self.folder.glob(f"root/store/embeddings/*/{pattern}/*"))


@pytest.fixture
def factory(tmp_path, monkeypatch):
    return Factory(tmp_path, monkeypatch)


def kinds_of(picks):
    return [pathlib.Path(pick.path).parent.name for pick in picks]


def test_a_served_model_picks_defects_of_each_kind_and_a_new_one_embeds_little(factory, call, monkeypatch):
    monkeypatch.setattr(inspector, "MOST_KEPT", 14)
    monkeypatch.setattr(pool, "MOST_KEPT", 10)
    factory.splits()
    first = export_anomaly_model(factory.folder / "first")
    publish(factory.root, first, generation=1)
    (factory.folder / "pool/broken.png").write_text("<html>")
    answer = call("suggest", "pool", "--count", 5, "--random-share", 0, "-o", "picks.csv", "--json")
    picks = [everlens.Suggestion(**pick) for pick in answer.json]
    assert set(kinds_of(picks)) == {"stain", "hole"} and "1 file" in answer.stderr
    assert {(pick.label, pick.reason) for pick in picks} == {("anomalous", "Probably a defect.")}
    [score] = load_head(first).logits(embedded([Image.open(picks[0].path)])["peak"])[:, 0]
    assert picks[0].anomaly_score == pytest.approx(score, rel=0.05)
    assert (factory.folder / "picks.html").read_text().count("data:image/jpeg") == 10
    assert len(suggested.picture_ids(factory.root)) == 5 and len(factory.stored("pool-patches")) == 14
    (factory.folder / "pool/broken.png").unlink()

    (factory.folder / "picks.json").write_text(json.dumps(answer.json))
    with pytest.raises(everlens.InvalidError, match="guesses"):
        factory.project(labels=factory.folder / "picks.json").check()

    call("clean")
    assert factory.suggest(5) == (picks, 0)
    # Only its head differs, and the graph is used for its backbone alone.
    second = str(shutil.copytree(first, factory.folder / "second"))
    kinds = ["stain", "hole"]
    save_head(anomaly_network(kinds).layers[-1].get_weights(), second)
    anomaly_card(kinds).save(ModelCard.location(second))
    publish(factory.root, second, generation=1)
    picks, count = factory.suggest(4)
    assert [pick.label for pick in picks] == kinds_of(picks) and count == 0
    assert len(factory.stored("scores-*")) == 1


def test_before_any_model_it_finds_defects_and_then_turns_to_what_has_no_labels(factory, colours):
    picks, count = factory.suggest(4)
    assert set(kinds_of(picks)) == {"stain", "hole"} and count > 34
    assert factory.suggest(4) == (picks, 0)

    write_parts(factory.folder / "photos/stain", "stain", range(400, 420))
    picks, _ = factory.suggest(3)
    assert [(pick.label, pick.reason.split()[0]) for pick in picks] == [
        ("anomalous", "Unlike"),
        ("anomalous", "Unlike"),
        ("stain", "Probably"),
    ]
    assert kinds_of(picks) == ["hole", "hole", "stain"]


def test_patches_in_the_store_are_not_computed_again(factory, colours):
    files = sorted(factory.folder.glob("pool/*/*"))
    (factory.folder / "all.csv").write_text("path,label\n" + "".join(f"{file},good\n" for file in files))
    factory.project(labels=factory.folder / "all.csv").review()
    picks, count = factory.suggest(3)
    assert SOUND not in kinds_of(picks) and count == 0 and not factory.stored("pool-patches")


def test_a_small_defect_on_a_labelled_part_is_picked_and_a_copy_is_not(factory, colours):
    original = next(path for path, split in factory.splits().items() if split == "train")
    for file in factory.folder.glob("pool/*/*"):
        file.unlink()
    picture = Image.open(original)
    picture.save(factory.folder / "pool/copy.bmp")
    # It has the metal's brightness, so the grey sketch hardly changes.
    picture.paste((255, 130, 60), (46, 46, 56, 56))
    picture.save(factory.folder / "pool/spot.bmp")
    with pytest.warns(UserWarning, match="Only 1 of the 2"):
        [pick], _ = factory.suggest(2)
    assert pick.path.endswith("spot.bmp")


def test_of_the_images_in_a_test_group_only_a_likely_defect_is_picked(factory, colours):
    pattern = r"part-(\w+)"
    paths = {split: path for path, split in factory.splits(group_pattern=pattern).items()}
    name = pathlib.Path(paths["test"]).name
    (factory.folder / "pool/hole/part-12c.png").rename(factory.folder / "pool/hole" / name)
    # In the colours of a learnt part, so that it is not flagged.
    Image.open(paths["train"]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        factory.folder / "pool/good" / name
    )
    with pytest.warns(UserWarning, match="Only 34 of the 35"):
        picks, _ = factory.suggest(35, group_pattern=pattern)
    assert kinds_of(pick for pick in picks if pick.path.endswith(name)) == ["hole"]


def test_without_sound_images_it_says_that_the_picks_are_only_typical(factory, colours, call):
    (factory.folder / "everlens.yaml").write_text("data: {task: anomaly}\nroot: root\n")
    answer = call("suggest", "pool", "--count", 3, "--json")
    assert [pick["label"] for pick in answer.json] == [None] * 3 and "typical images" in answer.stderr


def test_review_finds_defects_among_one_class_in_every_split(factory, colours, monkeypatch):
    # So few fit in memory that it takes two lots.
    monkeypatch.setattr(doubts, "most_images", lambda *_: 16)
    hidden = {}
    for kind, seed in (("stain", 500), ("hole", 501)):
        [file] = write_parts(factory.folder / "photos/good", kind, [seed])
        hidden[str(file)] = "test" if kind == "hole" else "train"
    files = sorted(map(str, factory.folder.glob("photos/good/*")))
    splits = dict.fromkeys(files[:3], "test") | hidden
    rows = "".join(f"{file},good,{splits.get(file, 'train')}\n" for file in files)
    (factory.folder / "photos.csv").write_text(f"path,label,split\n{rows}")
    data = {"source": factory.folder / "photos.csv"}
    sheet = factory.folder / "review.csv"
    listed = factory.project(**data).review(output=sheet)
    assert {doubt.path: doubt.suggested for doubt in listed} == dict.fromkeys(hidden, "anomalous")
    assert sheet.with_suffix(".html").read_text().count("data:image/jpeg") == 4

    sheet.write_text(sheet.read_text().replace("png,good,", "png,anomalous,"))
    assert factory.project(**data, labels=sheet).review() == []


def test_review_judges_a_stopped_batch_of_like_defects_by_the_images_before_it(factory, colours):
    stains = write_parts(factory.folder / "photos/stain", "stain", range(400, 440))
    factory.splits()
    # Each would be the others' nearest neighbour, and together they are most of the sound images.
    stains = [file.rename(factory.folder / "photos/good" / file.name) for file in stains]
    listed = factory.project().review()
    assert {doubt.path: doubt.suggested for doubt in listed} == dict.fromkeys(map(str, stains), "stain")


def typed(text):
    return {"from_name": "new_kind", "to_name": "image", "type": "textarea", "value": {"text": [text]}}


@pytest.mark.parametrize("kind", EXPORTS)
@pytest.mark.parametrize("has_choices", [True, False])
def test_label_studio_offers_every_label_and_a_typed_kind_comes_back(project, tmp_path, kind, has_choices):
    project.data |= {"task": "anomaly", "normal": "ok"}
    project.fill("ok", "crack")
    paths = list(map(str, write_parts(tmp_path / "pool/day", "stain", range(4))))
    items = [Item(path, "", "anomalous", {"reason": "Unsure."}, "Unsure.", None) for path in paths]
    tasks = tmp_path / "labels/tasks.json"
    handover = Handover.of("suggest", tasks, project.settings)
    handover.write(items, ["crack", "ok"], ["reason"], Task(name="anomaly", normal="ok"))
    interface = LabelInterface(tasks.with_suffix(".xml").read_text())
    interface.validate()
    assert interface.get_control("choice").labels == ["ok", "crack", "anomalous"]
    assert interface.validate_region(typed("burr"))

    answers = [[{"result": [typed("burr")]}], [], [], []]
    expected = {paths[0]: "burr"}
    if has_choices:
        answers[1:3] = [[{"result": [*ticked("anomalous")["result"], typed(" dent ")]}], [ticked("ok")]]
        expected |= {paths[1]: "dent", paths[2]: "ok"}
    project.data["labels"] = str(exported(tasks, answers, kind))
    labels = dict(tables.rows(project.run(accept=True).ingested.catalog, "path", "label"))
    assert {path: labels[path] for path in paths if path in labels} == expected
