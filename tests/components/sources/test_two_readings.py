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
