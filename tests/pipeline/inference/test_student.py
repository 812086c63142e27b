"""`export --small`, on the real training job and runtimes."""

import dataclasses
import hashlib
import pathlib
import shutil
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import everlens
from components.artifacts import ledger
from components.artifacts.model_card import Architecture
from components.artifacts.records import StoredImage
from components.images import decoding
from components.io import tables
from components.io.arrays import load_arrays
from components.train.input.builder import DatasetBuilder
from components.train.input.config import DatasetConfig
from components.train.search.examples import Examples
from pipeline.inference.edge.client import EdgeModel
from pipeline.inference.predictor import open_model
from pipeline.inference.student import choice, evidence, export, jobs, kept, teaching
from pipeline.inference.student import lesson as lesson_module
from pipeline.inference.student.invariance import Invariance, invariance_of
from pipeline.inference.student.lesson import write_lesson, write_split
from pipeline.inference.student.pool import PoolFiles, clear_pool, read_pool_files, require_known_subjects
from pipeline.inference.student.root_images import root_images
from pipeline.inference.student.teacher import Teacher, TeacherAnswers
from tests import support
from tests.support import guide
from tests.support.made_up import card
from tests.support.project import encoded, photo

pytestmark = pytest.mark.slow


@pytest.fixture
def large_teacher(monkeypatch):
    """The bands' model would otherwise be small enough to be its own student."""
    monkeypatch.setattr(export, "_LARGEST_OWN_MODEL", 0)
    monkeypatch.setattr("pipeline.inference.edge.latency._TURNS", 1)


def teacher_and_images(project):
    model = open_model(project._root.serving(2))
    return Teacher(model, project._root), root_images(project._root, model.card, project._settings.data)


def files_of(project, split):
    project.check(list_file=(listed := pathlib.Path(project._root.location).parent / "files.csv"))
    rows = (line.split(",") for line in listed.read_text("utf-8-sig").splitlines())
    return [pathlib.Path(row[0]) for row in rows if split in row[1:]]


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_the_guides_page_from_a_first_student_to_the_next(
    bands, large_teacher, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree("new", "unlabelled")
    # Of the training images' size. At another its noise is unfamiliar, and its label a guess.
    support.draw(2, np.random.default_rng(0)).save("photo.jpg", quality=100)
    served = digests(tmp_path / "everlens-out/serving")
    quick = ("--set", "train.effort=fast")
    with guide.following("small-models", capsys) as page:
        # No student can gain a point on a teacher that is always right.
        with monkeypatch.context() as strict:
            strict.setattr(evidence, "MOST_LOSS", -0.01)
            refusal = page.run("export --small -o", *quick, status=1)
            assert "falls short" in refusal["reason"] and not pathlib.Path("small.onnx").exists()
            first = kept.last_student(bands._root)
            accepted = everlens.Project(train={"effort": "fast"}).export(
                "small.onnx", small=True, accept_loss=True
            )
            assert len(accepted.student.faults) == 1
        # It was not taught again.
        assert all(
            np.array_equal(values, first.weights[name])
            for name, values in kept.last_student(bands._root).weights.items()
        )
        student = accepted.student
        assert (student.network, student.image_size, student.images) == ("mobilenetv4_small", 64, 420)
        assert student.score > 0.97 and student.interval[0] < student.difference < student.interval[1]
        assert student.classes.keys() == set(support.CLASSES) and accepted.bytes < 20e6
        # It has its teacher's costs and target, and its own thresholds.
        decisions = first.record.card.decisions
        assert decisions.costs == {"top": 5}
        assert any("Every answer is marked" in warning for warning in accepted.warnings)
        [program] = page.blocks("python")
        monkeypatch.syspath_prepend(tmp_path)
        exec(program, {})
        assert capsys.readouterr().out.split()[0] == "middle"
        client = EdgeModel("small.onnx")
        assert client.predict(photo(0))["unfamiliar"]
        unseen = support.write_class_folders(tmp_path / "unseen", per_class=100, seed=10).glob("*/*")
        assert np.mean([client.predict(file)["unfamiliar"] for file in unseen]) <= 0.1

        starts = []
        run = teaching.run_locally
        monkeypatch.setattr(
            teaching, "run_locally", lambda job: starts.append(pathlib.Path(job).read_text()) or run(job)
        )
        # As if the version before had taught it.
        earlier = first.record.model_copy(update={"version": 1})
        kept.keep(dataclasses.replace(first, record=earlier), bands._root)
        second = page.run("export --small --pool", *quick, replace=("ms 5", "ms 500"))
        assert second["student"]["pool_images"] >= 25 and second["student"]["score"] > 0.97
        assert '"served"' in starts[0]
        small = page.run("export --small --pool", *quick, "--max-latency-ms", "500")
        assert (small["format"], small["int8"], len(starts)) == ("litert", True, 1)
        assert small["bytes"] < second["bytes"] / 2 and small["student"]["score"] > 0.97
    assert digests(tmp_path / "everlens-out/serving") == served and bands.status().version == 2


def test_a_transformer_student_is_written_in_int8(bands, large_teacher, tmp_path, monkeypatch):
    # A teacher of such small images would otherwise get none.
    monkeypatch.setattr(choice, "_TRANSFORMERS", (("vit_tiny", 64),))
    monkeypatch.setattr(choice, "SPEED_UP", 0.001)
    result = bands.export(tmp_path / "small.onnx", small=True)
    assert (result.student.network, result.int8) == ("vit_tiny", True)
    assert result.student.score > 0.97 and result.bytes < 10e6


def test_a_transformer_starts_from_one_of_another_size(tmp_path):
    before, after = (Architecture(name="vit_tiny", image_size=size, view="whole") for size in (96, 64))
    first = jobs._start(before, None, list("ab"), str(tmp_path))
    record = kept.StudentRecord(card=card("ab", architecture=before), version=1, key="")
    earlier = kept.Student(record, load_arrays(first.weights), None, np.zeros(0))
    carried = load_arrays(jobs._start(after, earlier, list("ab"), str(tmp_path)).weights)
    published = load_arrays(jobs._start(after, None, list("ab"), str(tmp_path)).weights)
    positions = [weights["tokens/positions#0"] for weights in (carried, published)]
    assert np.corrcoef(*(values.ravel() for values in positions))[0, 1] > 0.95


def test_no_test_image_or_relative_of_one_is_learnt_from(bands, tmp_path):
    teacher, images = teacher_and_images(bands)
    pool = shutil.copytree(tmp_path / "new", tmp_path / "pool")
    for split in ("test", "validation", "train"):
        first, second, *_ = files_of(bands, split)
        shutil.copy(first, pool / f"copy-{split}.png")
        Image.open(second).save(pool / f"saved-again-{split}.jpg", quality=98)
    photo(0).save(pool / "other-product.png")
    (pool / "torn.jpg").write_bytes(b"\xff\xd8\xff")
    files = read_pool_files(str(pool), images.accepted, teacher.card)
    assert (len(files.images), files.known, files.unreadable) == (34, 3, 1)
    clear = clear_pool(files, images, teacher, bands._settings.data)
    name_of = {
        image.id: pathlib.Path(path).name for image, path in zip(files.images, files.paths, strict=True)
    }
    names = [name_of[image.id] for image in clear.images]
    assert [name for name in names if name[0].isalpha()] == ["saved-again-train.jpg"] and len(names) >= 26

    lesson = write_lesson(teacher, images, clear, str(tmp_path))
    width = 3 + lesson.embedding_width
    shards = [shard.location for shard in lesson.train.shards]
    config = DatasetConfig(files=shards, num_classes=3, targets=width, batch_size=1000, image_size=8)
    [batch] = DatasetBuilder(config).single_pass()
    pictures = images.accepted.pictures
    training_ids = tables.column(pictures, "id")[tables.equals(pictures, "split", ledger.TRAIN)]
    assert set(batch["id"].numpy()) == {*training_ids, *(image.id for image in clear.images)}
    label_of = dict(zip(images.examples.ids, images.examples.labels, strict=True))
    targets = dict(zip(batch["id"].numpy(), batch["label"].numpy(), strict=True))
    assert all(targets[image][:3].argmax() == label_of[image] for image in training_ids)
    assert np.var(batch["label"][:, 3:], axis=0).sum() == pytest.approx(1, abs=0.01)


def test_a_pool_that_may_show_a_test_images_subject_is_refused(project, tmp_path):
    for number in range(60):
        project.put(f"{'cat' if number % 2 else 'dog'}/patient{number % 10}_{number}.png", photo(number))
    project.run()
    accepted = ledger.load(project.root)
    files = PoolFiles("/pool", ["/pool/patient3_70.png", "/pool/other.png"], [], known=0, unreadable=0)
    with pytest.raises(everlens.InvalidError, match="nothing says.*--unrelated-pool"):
        require_known_subjects(files, accepted, project.settings.data)
    project.data["group_pattern"] = r"patient\d"
    with pytest.raises(everlens.InvalidError, match="1 file of the pool, such as /pool/other.png"):
        require_known_subjects(files, accepted, project.settings.data)
    require_known_subjects(dataclasses.replace(files, paths=files.paths[:1]), accepted, project.settings.data)


def test_a_student_is_built_on_only_if_all_that_it_learnt_may_still_be_learnt(bands, call, tmp_path):
    teacher, images = teacher_and_images(bands)
    course = teaching.Course(bands._root, 2, teacher, images, None, bands._settings.train, str(tmp_path))
    record = kept.StudentRecord(card=teacher.card, version=1, key="", settings=course._shared_settings)
    student = kept.Student(record, {"kernel": np.ones(2)}, None, images.training.ids)

    def objection(**changes):
        kept.keep(dataclasses.replace(student, **changes), bands._root)
        return course.why_not_to_start_from(kept.last_student(bands._root), teacher.card.architecture)

    assert "held out" in objection(learnt_ids=np.append(student.learnt_ids, images.tests.ids[0]))
    # An image of an earlier pool, which today's test images have not been compared with.
    assert "no pool" in objection(learnt_ids=np.append(student.learnt_ids, 7))
    # Another try on the same version gets the whole course.
    assert "no earlier version" in objection(record=record.model_copy(update={"version": 2}))
    assert "other keys" in objection(record=record.model_copy(update={"settings": "a quick trial's"}))
    assert objection() is None
    bands.rollback(reason="night shots")
    assert "rollback" in objection()
    assert call("clean").status == 0
    assert kept.last_student(bands._root)
    (tmp_path / "everlens-out/store/student.npz").write_bytes(b"torn")
    assert kept.last_student(bands._root) is None


def test_a_student_for_a_limit_or_an_accelerator_is_not_used_without_one(bands, tmp_path):
    teacher, images = teacher_and_images(bands)
    course = teaching.Course(bands._root, 2, teacher, images, None, bands._settings.train, str(tmp_path))
    larger = teacher.card.architecture.model_copy(update={"image_size": 256})
    for chosen_for, is_used in (("", True), ("1 ms on onnx", False), ("an accelerator", False)):
        record = kept.StudentRecord(card=teacher.card, version=2, key=course._key(), chosen_for=chosen_for)
        assert course._is_up_to_date(kept.Student(record, {}, None, images.training.ids), larger) == is_used


def test_a_student_that_may_not_learn_from_crops_is_served_whole_frames(bands, tmp_path, monkeypatch):
    teacher, images = teacher_and_images(bands)
    course = teaching.Course(bands._root, 2, teacher, images, None, bands._settings.train, str(tmp_path))
    monkeypatch.setattr(lesson_module, "invariance_of", lambda *_: Invariance(False, None))
    job = course._job(Architecture(name="mobilenetv4_small", image_size=64, view="crop"), None)
    assert (job.lesson.view, job.start.architecture.view) == ("shift", "whole")


def test_weights_that_cannot_be_downloaded_stop_the_student_before_its_lesson(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=OSError))
    course = teaching.Course(*[None] * 7)
    with pytest.raises(everlens.EverlensError, match="timm/vit_tiny.*copy its folder"):
        course._taught(Architecture(name="vit_tiny", image_size=64), None)


def test_whole_frames_are_cropped_in_the_proportions_in_which_they_are_served(tmp_path):
    frame = StoredImage(1, "a", encoded(photo(0, (96, 54))))
    examples = Examples(np.array([1]), np.array([0]), np.array([0]), np.array([False]))
    split = write_split("train", [frame], examples, card("ab"), str(tmp_path), as_squares=True)
    [record] = tf.data.TFRecordDataset(split.shards[0].location).as_numpy_iterator()
    [content] = tf.train.Example.FromString(record).features.feature["image/encoded"].bytes_list.value
    assert decoding.read(content).image.size == (54, 54)


def test_only_changes_that_leave_the_teachers_answer_augment():
    class SideTeacher:
        """Says on which side the image is brighter."""

        card = card("ab")

        def of_files(self, contents, count):
            halves = [np.hsplit(np.asarray(decoding.read(content).image), 2) for content in contents]
            is_left = np.array([left.mean() > right.mean() for left, right in halves])
            return TeacherAnswers(np.column_stack([is_left, ~is_left]) * 1.0, None, None)

    ramp = Image.linear_gradient("L").rotate(90).resize((40, 40))
    sample = [encoded(ramp), encoded(ImageOps.mirror(ramp))] * 5
    teacher = SideTeacher()
    assert invariance_of(teacher, sample, teacher.of_files(sample, 10).probabilities) == (False, 0.35)


def test_a_model_that_is_small_already_is_written_itself(bands, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_LARGEST_OWN_MODEL", 30e6)
    result = bands.export(tmp_path / "small.onnx", small=True, max_latency_ms=10_000)
    assert result.student is None and result.agreement == 1 and "small and fast already" in result.warnings[0]


def test_the_best_student_under_the_limits_is_chosen(monkeypatch, tmp_path):
    sizes = {"vit_tiny": 8_500_000, "mobilenetv3_large": 19_400_000, "mobilenetv4_small": 12_000_000}
    times_at_224 = {"vit_tiny": 8, "mobilenetv3_large": 4, "mobilenetv4_small": 2}

    @dataclasses.dataclass
    class Stopwatch:
        is_for_accelerator: bool
        int8: bool

        def student_file(self, portable):
            with open(tmp_path / "model", "wb") as file:
                file.truncate(sizes[portable.card.architecture.name] + 5_000 * len(portable.card.classes))
            return file.name

        def latency_ms(self, file, card):
            return 0.5 + times_at_224[card.architecture.name] * (card.architecture.image_size / 224) ** 2

    def untrained(architecture, teacher):
        return choice.Portable(None, card(teacher.classes, architecture=architecture))

    def chosen(teacher_ms, limit=None, classes=2, size=224, accelerator=False, pooling="mean"):
        teacher = card(
            map(str, range(classes)),
            architecture=Architecture(name="convnext_tiny", image_size=size, pooling=pooling),
        )
        architecture = choice.choose(
            teacher, lambda: teacher_ms, limit, Stopwatch(accelerator, accelerator)
        ).architecture
        return f"{architecture.name} {architecture.image_size}"

    monkeypatch.setattr(choice, "_untrained", untrained)
    assert [chosen(100), chosen(62), chosen(100, size=168)] == [
        "vit_tiny 224",
        "vit_tiny 176",
        "vit_tiny 192",
    ]
    assert [chosen(30), chosen(2)] == ["mobilenetv3_large 160", "mobilenetv4_small 128"]
    assert [chosen(100, limit=1), chosen(100, size=28)] == ["mobilenetv4_small 96", "mobilenetv4_small 64"]
    assert chosen(100, accelerator=True) == chosen(100, pooling="peak") == "mobilenetv3_large 256"
    assert chosen(100, accelerator=True, classes=300) == "mobilenetv3_large 256"
    assert chosen(100, pooling="peak", classes=300) == "mobilenetv4_small 256"
    with monkeypatch.context() as busy:
        # The first timing falls into a moment when the machine is busy.
        slowdowns = iter([5])
        usual = Stopwatch.latency_ms
        busy.setattr(Stopwatch, "latency_ms", lambda *given: usual(*given) * next(slowdowns, 1))
        assert chosen(62) == "vit_tiny 176"
    with pytest.raises(everlens.InvalidError, match="no student takes under 0.5 ms.*at 64 px.*0.66 ms"):
        chosen(100, limit=0.5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--pool", "new"], "Add --small"),
        (["--small", "--unrelated-pool"], "Name one with --pool"),
        (["--small", "--pool", "nowhere"], "is no folder"),
        (["--small", "--pool", ""], "name is empty"),
        (["--small", "--pool", "everlens-out/state"], "no readable image"),
        (["--small", "--max-latency-ms", "nan"], "above 0"),
        (["-o", "everlens_client.py"], "name of the client"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(bands, call, options, reason):
    answer = call("export", *options, "--json")
    assert answer["outcome"] == "invalid" and reason in answer["reason"]
