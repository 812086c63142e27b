"""What `suggest` and `review` write, through a real Label Studio and back."""

import csv
import json
import pathlib
import shutil

import pytest

import everlens
from components.artifacts.task import MULTI, NO_TAGS, Task
from components.errors import InvalidError
from pipeline.labelling.handover import Handover, Item
from tests import support
from tests.support import label_studio
from tests.support.label_studio import FORMATS
from tests.support.project import Project, encoded, photo

pytestmark = pytest.mark.exhaustive
FLAT = [kind for kind in FORMATS if kind != "JSON"]


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    if not label_studio.PROGRAM.exists():
        pytest.skip("`make test-services` installs Label Studio")
    studio = label_studio.Studio(tmp_path_factory.mktemp("studio"))
    yield studio
    studio.stop()


def assert_images_show(labelling):
    for task in labelling.tasks():
        assert labelling.image(task) == pathlib.Path(task["data"]["path"]).read_bytes()


def listed(project, tmp_path):
    project.check(list_file=tmp_path / "files.csv")
    with open(tmp_path / "files.csv", newline="") as file:
        return {row["path"]: row["label"] for row in csv.DictReader(file)}


def test_picks_are_labelled_exported_in_each_format_and_learnt(studio, bands, call, tmp_path):
    drawn = support.write_class_folders(tmp_path / "drawn", per_class=3, seed=3)
    truth = {}
    (tmp_path / "unlabelled").mkdir()
    for number, file in enumerate(sorted(drawn.glob("*/*"))):
        truth[str(tmp_path / f"unlabelled/é #{number} a+b&c 50%.png")] = file.parent.name
        file.rename([*truth][-1])
    answer = call("suggest", "unlabelled/", "--count", 8, "-o", "studio/tasks.json")
    labelling = studio.follow(answer.stdout + answer.stderr, tmp_path / "studio/tasks.json")
    assert_images_show(labelling)
    tasks = labelling.tasks()
    paths = [task["data"]["path"] for task in tasks]
    project = everlens.Project(tmp_path / "everlens.yaml", data={"labels": tmp_path / "labels"})

    def new_labels():
        return {path: label for path, label in listed(project, tmp_path).items() if path not in before}

    before = listed(bands, tmp_path)
    for kind in FORMATS:
        labelling.export(kind, tmp_path / "labels", all_tasks=True)
        assert new_labels() == {}, kind
        labelling.export(kind, tmp_path / "labels")
        with pytest.raises(InvalidError, match="Export it again"):
            project.check()

    for task, path in zip(tasks[:5], paths, strict=False):
        labelling.annotate(task, truth[path])
    labelling.annotate(tasks[0], truth[paths[0]], account=1)
    # A skipped task keeps whatever was ticked.
    wrong = [next(name for name in support.CLASSES if name != truth[path]) for path in paths]
    labelling.annotate(tasks[5], wrong[5], was_cancelled=True)
    labelling.annotate(tasks[5], truth[paths[5]], account=1)
    labelling.annotate(tasks[6], wrong[6], was_cancelled=True)
    for kind in FORMATS:
        for all_tasks in (True, False):
            labelling.export(kind, tmp_path / "labels", all_tasks=all_tasks)
            assert new_labels() == {path: truth[path] for path in paths[:6]}, kind

    if shutil.which("chromium"):
        with labelling.page(tasks[7]) as page:
            page.wait_for_function("[...document.images].some(image => image.naturalWidth == 28)")
            page.get_by_text("middle", exact=False).first.wait_for()

    retrained = project.run()
    assert retrained.outcome == "promoted", retrained.reason
    card = json.loads(pathlib.Path(retrained.model_dir, "assets.extra/model.json").read_text())
    assert card["ledger_rows"] == len(before) + 6


def test_a_review_corrects_a_folder_and_a_dispute_needs_ground_truth(studio, bands, call, tmp_path):
    misfiled = [tmp_path / f"photos/top/stray {number}.png" for number in range(8)]
    for stray, file in zip(misfiled, (tmp_path / "new/bottom").iterdir(), strict=False):
        file.rename(stray)
    answer = call("review", "--count", 3, "-o", "studio/review.json")
    labelling = studio.follow(answer.stdout + answer.stderr, tmp_path / "studio/review.json")
    assert_images_show(labelling)
    corrected, kept, disputed = tasks = labelling.tasks()
    paths = [task["data"]["path"] for task in tasks]
    assert set(paths) <= set(map(str, misfiled))
    project = everlens.Project(tmp_path / "everlens.yaml", data={"labels": tmp_path / "labels"})

    labelling.annotate(corrected, "bottom")
    labelling.annotate(kept, "top")
    for kind in FORMATS:
        labelling.export(kind, tmp_path / "labels", all_tasks=True)
        assert list(map(listed(project, tmp_path).get, paths)) == ["bottom", "top", "top"], kind

    labelling.annotate(disputed, "middle")
    labelling.annotate(disputed, "top", account=1, ground_truth=True)
    labelling.export("JSON", tmp_path / "labels")
    assert list(map(listed(project, tmp_path).get, paths)) == ["bottom", "top", "top"]
    for kind in FLAT:
        labelling.export(kind, tmp_path / "labels")
        with pytest.raises(InvalidError, match="full JSON"):
            project.check()


class Desk:
    """A source with a pool beside it, whose tasks come from the writer that both commands use."""

    def __init__(self, studio, pool, folder):
        self.studio = studio
        self.pool = pool
        self.folder = folder
        self.project = Project(folder / "photos", folder / "root")
        self.project.data["labels"] = str(folder / "labels")

    def hand_over(self, classes, task, guess):
        handover = Handover.of("suggest", self.folder / "tasks.json", self.project.settings)
        items = [Item(path, "", guess, {"reason": "Unsure."}, "Unsure.", None) for path in self.pool]
        handover.write(items, classes, ["reason"], task)
        labelling = self.studio.follow(handover.label_studio_steps(self.pool), self.folder / "tasks.json")
        assert_images_show(labelling)
        return labelling

    def labels(self, labelling, kind):
        labelling.export(kind, self.folder / "labels", all_tasks=True)
        files = self.project.run().files
        return [files.get(path, {}).get("label") for path in self.pool]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """One for all tests, so that the server keeps its document root."""
    folder = tmp_path_factory.mktemp("shared") / "pool"
    folder.mkdir()
    files = [folder / f"my photo ({number}).png" for number in range(5)]
    for number, file in enumerate(files):
        file.write_bytes(encoded(photo(500 + number)))
    return list(map(str, files))


@pytest.fixture
def desk(studio, pool, tmp_path):
    return Desk(studio, pool, tmp_path)


def test_several_choices_are_tags(desk):
    desk.project.fill("crack", "dent")
    desk.project.data["task"] = "multi"
    labelling = desk.hand_over(["crack", "dent"], MULTI, "crack|dent")
    both, one, none, skipped, untouched = labelling.tasks()
    labelling.annotate(both, "crack", "dent")
    labelling.annotate(both, "dent", "crack", account=1)
    labelling.annotate(one, "dent")
    labelling.annotate(none, NO_TAGS)
    labelling.annotate(skipped, "crack", was_cancelled=True)
    for kind in FORMATS:
        assert desk.labels(labelling, kind) == ["crack|dent", "dent", NO_TAGS, None, None], kind
    labelling.annotate(one, "crack", account=1)
    for kind in FORMATS:
        with pytest.raises(InvalidError, match="contradict"):
            desk.labels(labelling, kind)


def test_several_choices_are_refused_where_an_image_has_one_label(desk):
    desk.project.fill("cat", "dog")
    labelling = desk.hand_over(["cat", "dog"], MULTI, None)
    labelling.annotate(labelling.tasks()[0], "cat", "dog")
    for kind in FORMATS:
        with pytest.raises(InvalidError, match="several labels"):
            desk.labels(labelling, kind)


def test_a_typed_kind_of_defect_overrules_the_choice(desk):
    desk.project.fill("good", count=20)
    labelling = desk.hand_over(["good"], Task(name="anomaly", normal="good"), "anomalous")
    sound, typed, only_typed, *_ = labelling.tasks()
    box = {"from_name": "new_kind", "to_name": "image", "type": "textarea", "value": {"text": ["oil stain"]}}
    labelling.annotate(sound, "good")
    labelling.annotate(typed, "anomalous", results=[box])
    labelling.annotate(only_typed, results=[box])
    for kind in FORMATS:
        assert desk.labels(labelling, kind) == ["good", "oil stain", "oil stain", None, None], kind


def test_uploaded_images_are_found_under_labels_and_as_a_source(desk):
    desk.project.fill("cat", "dog")
    for path in desk.pool:
        desk.project.put(f"cat/{pathlib.Path(path).name}", pathlib.Path(path).read_bytes())
    taxonomy = '<Choice value="wild"><Choice value="fox"/></Choice><Choice value="dog"/>'
    interface = (
        f'<Image name="image" value="$image"/><Taxonomy name="kind" toName="image">{taxonomy}</Taxonomy>'
    )
    labelling = desk.studio.new_project(f"<View>{interface}</View>")
    labelling.upload(*map(pathlib.Path, desk.pool))
    for task, branch in zip(labelling.tasks(), [["wild", "fox"]] * 3 + [["dog"]] * 2, strict=True):
        result = {
            "from_name": "kind",
            "to_name": "image",
            "type": "taxonomy",
            "value": {"taxonomy": [branch]},
        }
        labelling.annotate(task, results=[result])
    for kind in FORMATS:
        export = labelling.export(kind, desk.folder / "labels")
        assert desk.project.survey().class_counts == {"cat": 10, "dog": 12, "wild/fox": 3}, kind
        as_source = Project(export, desk.folder / f"root-{kind}")
        as_source.data["images"] = str(desk.project.photos)
        assert as_source.survey().class_counts == {"dog": 2, "wild/fox": 3}, kind
