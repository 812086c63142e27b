"""Sources that look like one shape and are another."""

import pytest
from PIL import Image

from components.errors import InvalidError
from tests.components.sources.test_manifest import read
from tests.support.project import photo
from tests.support.shapes import put_table


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["test1", "test2", "test3"], {"test1", "test2", "test3"}),
        (["figures", "tables/a", "tables/b"], {"figures", "tables"}),
        (["train/cat", "train/dog", "test/unknown"], {"cat", "dog"}),
    ],
)
def test_folders(project, folders, classes):
    project.fill(*folders, count=3)
    project.put("stats.parquet", b"torn")
    assert set(project.survey().class_counts) == classes


def test_data_sets_side_by_side_are_no_classes(project):
    project.fill(
        *(f"{a}/{b}" for a in ("bottle", "cable") for b in ("train/ok", "test/ok", "test/cut")), count=2
    )
    with pytest.raises(InvalidError, match="bottle holds splits.*data.source"):
        project.survey()
    project.data["source"] = str(project.photos / "bottle")
    assert project.survey().class_counts == {"cut": 2, "ok": 4}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}_mask/{}.jpg", "{}_mask/{}_mask.png"),
        ("Tumor Segmentation/{}/{}.jpg", "Tumor Segmentation/{}/{}.png"),
        ("gt_data/{}/{}.jpg", "gt_data/SegmentationClass/{}/{}.png"),
    ],
)
def test_masks_under_folders_that_speak_of_masks(project, image, mask):
    for number, label in enumerate(["with", "without"] * 4):
        project.put(image.format(label, number), photo(number))
        project.put(mask.format(label, number), Image.new("L", (32, 32), number))
    assert list(project.survey().class_counts.values()) == [4, 4]


@pytest.mark.parametrize(
    ("name", "column", "listed"), [("sizes.csv", "camera", 20), ("metadata.csv", "category", 24)]
)
def test_a_side_table_does_not_overrule_class_folders(project, name, column, listed):
    paths = project.fill("good", count=20) + project.fill("bad", count=4)
    put_table(project.photos / name, [["file_name", column], *zip(paths[:listed], "AB" * 12, strict=False)])
    with pytest.raises(InvalidError, match="give different labels"):
        project.survey()


def test_lists_beside_class_folders_give_their_splits(project):
    paths = project.fill("cat", "dog")
    for name, some in {"train.txt": paths[::2], "test.txt": paths[1::2]}.items():
        project.put(name, "".join(f"{it} {int('dog' in it)}\n" for it in some).encode())
    run = project.run()
    assert sorted(run.paths(split="test")) == sorted(paths[1::2]) and run.files[paths[0]]["label"] == "cat"
    project.put("test2.txt", f"{paths[0]} 0\n{paths[-1]} 1".encode())
    assert "in several" in " ".join(project.survey().warnings)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1.jpg golden retriever\n2.jpg border collie", [("golden retriever", ""), ("border collie", "")]),
        ("UNASSIGNED,1.jpg,cat\nUNASSIGNED,2.jpg,dog", [("cat", ""), ("dog", "")]),
        ("TEST,1.jpg,cat\n2.jpg,dog\n,3.jpg,cow", [("cat", "test"), ("dog", ""), ("cow", "")]),
    ],
)
def test_rows_without_a_header(tmp_path, content, rows):
    assert [row[1:] for row in read(tmp_path, content)] == rows


@pytest.mark.parametrize(
    ("header", "cells", "key"),
    [
        ("species,is_blurry,is_sharp", ["owl,0,1", "fox,1,0", "owl,1,0", "fox,0,1"], "label"),
        ("species,camera", ["owl,A", "fox,B", "elk,A", "owl,B"], "label"),
        ("label,Usage", ["a,Training", "b,PublicTest", "b,PrivateTest"], "split"),
        ("label,Data set", ["a,train", "b,test", "b,holdout"], "split"),
        ("label,test", ["a,0", "b,1"], "split"),
    ],
)
def test_unclear_columns_name_their_key(tmp_path, header, cells, key):
    with pytest.raises(InvalidError, match=f"data.columns.{key}"):
        read(tmp_path, "\n".join([f"file,{header}", *(f"{at}.jpg,{it}" for at, it in enumerate(cells))]))


def test_every_column_of_roboflows_table_is_a_class(project):
    marks = ["1,0,0", "0,1,0", "0,0,1", "1,1,0", "1,0,1", "0,1,1", "1,1,1"]
    rows = (f"{path},{it}" for path, it in zip(project.fill("all", count=7), marks, strict=True))
    project.put("_classes.csv", "\n".join(["filename, group, id, target", *rows]).encode())
    assert project.survey().class_counts == {"group": 1, "id": 1, "target": 1}


@pytest.mark.parametrize(
    "folders",
    [
        ["line1/good", "line1/crack", "line2/good", "line2/crack"],
        ["line1/good", "line1/crack", "line2/good"],
        ["all/line1/mon/good", "all/line1/mon/crack", "all/line2/tue/good", "all/line2/tue/crack"],
        [
            f"{split}/line{line}/{name}"
            for split in ("train", "test")
            for line in "12"
            for name in ("good", "crack")
        ],
    ],
)
def test_folders_that_repeat_inside_the_classes_stop_until_a_pattern_chooses(project, folders):
    project.fill(*folders, count=2)
    with pytest.raises(InvalidError, match="line1, line2 hold the same folders") as error:
        project.survey()
    inner, outer = str(error.value).split("'")[1::2]
    project.data["label_pattern"] = inner
    assert set(project.survey().class_counts) == {"good", "crack"}
    project.data["label_pattern"] = outer
    assert set(project.survey().class_counts) == {"line1", "line2"}


@pytest.mark.parametrize(
    "folders",
    [
        ["cat/images", "dog/images"],
        ["cat/tom", "cat/felix", "dog/rex", "dog/lassie"],
        ["cat", "cat", "cat", "cat/old", "cat/new", "dog", "dog", "dog", "dog/old", "dog/new"],
        ["cat/train", "cat/test", "dog/train", "dog/test"],
    ],
)
def test_folders_inside_the_classes_that_could_not_be_classes_pass(project, folders):
    project.fill(*folders, count=2)
    assert set(project.survey().class_counts) == {"cat", "dog"}


def test_only_a_group_pattern_for_the_inner_folders_settles_them(project):
    project.fill("sick/patient1", "sick/patient2", "well/patient1", "well/patient2", count=2)
    for pattern in ("^([^/]+)/", r"(\d+)\.png"):
        project.data["group_pattern"] = pattern
        with pytest.raises(InvalidError, match="hold the same folders"):
            project.survey()
    project.data["group_pattern"] = r"/(patient\d)/"
    assert project.survey().class_counts == {"sick": 4, "well": 4}


def test_a_table_that_agrees_with_the_outer_folders_settles_them(project):
    paths = project.fill("cat/2023", "cat/2024", "dog/2023", "dog/2024", count=2)
    put_table(project.photos / "labels.csv", [["path", "label"], *([path, path[:3]] for path in paths)])
    assert project.survey().class_counts == {"cat": 4, "dog": 4}


def test_files_that_may_be_masks_stop_until_something_settles_them(project):
    drawings = []
    for number, label in enumerate(["ring", "bar"] * 4):
        drawings.append([f"{label}/{number}.png", label])
        project.put(f"{label}/{number}.png", Image.new("L", (32, 32), number))
        project.put(f"{label}/{number}_mask.png", Image.new("L", (32, 32), 100 + number))
    with pytest.raises(InvalidError, match="8 files, such as bar/1_mask.png, may be masks.*data.find_masks"):
        project.survey()
    source = dict(project.data)
    project.data = source | {"exclude": ["*_mask.png"]}
    assert project.survey().images == 8
    project.data = source | {"find_masks": False}
    assert project.survey().images == 16
    project.data = source
    put_table(project.photos / "metadata.csv", [["file_name", "label"], *drawings])
    assert project.survey().images == 8


def test_a_table_that_agrees_with_class_folders_gives_its_groups(project):
    paths = project.fill("cat", "dog", count=15)
    rows = ([path, path[:3], number // 3] for number, path in enumerate(paths))
    put_table(project.photos / "labels.csv", [["path", "label", "group"], *rows])
    files = project.run().files
    assert len({(number // 3, files[path]["split"]) for number, path in enumerate(paths)}) == 10


def test_a_table_for_only_the_test_images_does_not_drop_the_class_folders(project):
    project.fill("train/cat", "train/dog", count=3)
    tested = project.fill("test", count=2)
    put_table(project.photos / "test.csv", [["path", "label"], *zip(tested, ["cat", "dog"], strict=True)])
    with pytest.raises(
        InvalidError, match="test.csv gives labels, and folders such as train/cat.*data.labels"
    ):
        project.survey()
    project.data["labels"] = str(project.photos / "test.csv")
    survey = project.survey()
    assert (survey.class_counts, survey.given_test_counts) == ({"cat": 4, "dog": 4}, {"cat": 1, "dog": 1})
