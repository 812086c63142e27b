"""One labelled set of pictures, written in each shape in which people export such sets.

A writer takes a folder and the samples, and gives the `data` settings that read them back.
"""

import csv
import io
import json
import pathlib
import xml.etree.ElementTree as xml
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from components.io import record_files
from tests.support.project import encoded, photo

SHAPES = {}


class Sample(NamedTuple):
    number: int
    label: str
    split: str

    @property
    def stem(self):
        return f"shot{self.number:03d}"

    @property
    def name(self):
        return f"{self.stem}.jpg"

    @property
    def content(self):
        return encoded(photo(self.number), "JPEG")


def samples_of(classes, count=10):
    splits = ["train", "valid", "train", "test", "train"]
    return [
        Sample(n, classes[n % len(classes)], splits[n // len(classes) % 5])
        for n in range(count * len(classes))
    ]


def shape(*, has_splits=False):
    def register(writer):
        SHAPES[writer.__name__] = (writer, has_splits)
        return writer

    return register


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return {"source": str(file)}


def put_table(file, rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return put(file, text.getvalue())


def put_photos(folder, samples, pattern):
    for it in samples:
        put(folder / pattern.format(it=it), it.content)
    return {"source": str(folder)}


def mask(number):
    return encoded(Image.fromarray(np.asarray(photo(number).convert("L")) > 128).convert("L"))


def by_split(samples):
    return {
        split: [it for it in samples if it.split == split] for split in {it.split for it in samples}
    }.items()


def classes_of(samples):
    return sorted({it.label for it in samples})


FOLDERS = {
    "class_folders": "{it.label}/{it.name}",
    "wrappers": "archive/parts/v2/{it.label}/{it.name}",
    "split_folders": "{it.split}/{it.label}/{it.name}",
    "wrappers_inside_splits": "download/{it.split}/images/{it.label}/{it.name}",
    "doubled_suffixed_splits": "{it.split}_set/{it.split}_set/{it.label}/{it.name}",
    "prefixed_splits": "seg_{it.split}/{it.label}/{it.name}",
    "dated_splits": "{it.split}2017/{it.label}/{it.name}",
    "splits_inside_classes": "{it.label}/{it.split}/{it.name}",
}
for _name, _pattern in FOLDERS.items():
    SHAPES[_name] = (
        lambda folder, samples, at=_pattern: put_photos(folder, samples, at),
        "split" in _pattern,
    )


@shape()
def archive_that_holds_itself(folder, samples):
    put_photos(folder, samples, "cells/{it.label}/{it.name}")
    return put_photos(folder, samples, "{it.label}/{it.name}")


@shape()
def wrapper_beside_documentation(folder, samples):
    put(folder / "docs/overview.png", encoded(photo(999)))
    return put_photos(folder, samples, "data/{it.label}/{it.name}")


@shape()
def cvat_imagenet(folder, samples):
    put(folder / "no_label/other.jpg", encoded(photo(999), "JPEG"))
    return put_photos(folder, samples, "{it.label}/{it.label}_{it.name}")


def _with_masks(pattern):
    def write(folder, samples):
        for it in samples:
            put(folder / pattern.format(it=it), mask(it.number))
        return put_photos(folder, samples, "images/{it.label}/{it.name}")

    return write, False


SHAPES["suffixed_masks"] = _with_masks("images/{it.label}/{it.stem}_mask.png")
SHAPES["masks_of_the_same_name"] = _with_masks("images/{it.label}/{it.stem}.png")
SHAPES["masks_in_a_parallel_tree"] = _with_masks("ground_truth/{it.label}/{it.stem}.png")


@shape(has_splits=True)
def labels_in_names(folder, samples):
    return put_photos(folder, samples, "{it.split}/{it.label}.{it.name}") | {"label_pattern": r"^(.+)\.shot"}


def _uploaded(it):
    return f"/data/upload/7/{it.number * 104729:08x}-{it.name}"


def _put_uploads(folder, samples):
    for it in samples:
        put(folder / _uploaded(it).removeprefix("/data/"), it.content)


def _flat_tasks(samples, control):
    return [
        {
            "image": _uploaded(it),
            "id": it.number,
            control: it.label,
            "annotator": it.number % 2,
            "lead_time": 1.5,
        }
        for it in samples
    ]


@shape()
def label_studio_csv(folder, samples):
    _put_uploads(folder, samples)
    tasks = _flat_tasks(samples, "choice")
    return put_table(folder / "export.csv", [list(tasks[0]), *(task.values() for task in tasks)])


@shape()
def label_studio_json_min_beside_the_originals(folder, samples):
    put_photos(folder, samples, "originals/{it.name}")
    return put(folder / "export.json", json.dumps(_flat_tasks(samples, "defect")))


@shape()
def label_studio_json_with_local_files(folder, samples):
    put_photos(folder, samples, "my photos/{it.name}")
    tasks = [
        {
            "data": {"img": f"/data/local-files/?d=line/my%20photos/{it.name}", "label": "imported"},
            "annotations": [{"result": [{"from_name": "kind", "value": {"choices": [it.label]}}]}],
        }
        for it in samples
    ]
    return put(folder / "export.json", json.dumps(tasks))


@shape(has_splits=True)
def cvat_project(folder, samples):
    document = xml.Element("annotations")
    for it in samples:
        image = xml.SubElement(document, "image", name=it.name, subset=it.split.title())
        xml.SubElement(image, "tag", label=it.label)
        put(folder / "images" / it.split.title() / it.name, it.content)
    put(folder / "annotations.xml", xml.tostring(document, "utf-8"))
    return {"source": str(folder)}


@shape(has_splits=True)
def numbered_lists(folder, samples):
    classes = classes_of(samples)
    put(folder / "synsets.txt", "\n".join(classes))
    for split, some in by_split(samples):
        put(folder / f"{split}.txt", "".join(f"{it.name} {classes.index(it.label)}\n" for it in some))
    return put_photos(folder, samples, "images/{it.name}")


@shape()
def list_with_spaces(folder, samples):
    put_photos(folder, samples, "all of them/{it.name}")
    return put(folder / "list.txt", "".join(f"all of them/{it.name}  {it.label}\n" for it in samples))


@shape(has_splits=True)
def roboflow(folder, samples):
    classes = [*classes_of(samples), "Unlabeled"]
    for split, some in by_split(samples):
        rows = ([it.name, *(f" {int(name == it.label)}" for name in classes)] for it in some)
        put_table(folder / split / "_classes.csv", [["filename", *classes], *rows])
    put(folder / "README.roboflow.txt", "Exported today.")
    return put_photos(folder, samples, "{it.split}/{it.name}")


@shape(has_splits=True)
def hub_metadata_csv(folder, samples):
    for split, some in by_split(samples):
        put_table(
            folder / split / "metadata.csv", [["file_name", "label"], *([it.name, it.label] for it in some)]
        )
    return put_photos(folder, samples, "{it.split}/{it.name}")


@shape()
def hub_metadata_jsonl_over_batch_folders(folder, samples):
    for it in samples:
        put(folder / f"batch {it.number // 7}" / it.name, it.content)
    rows = ({"file_name": f"batch {it.number // 7}/{it.name}", "label": it.label} for it in samples)
    put(folder / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    return {"source": str(folder)}


def put_parquet(file, rows, features):
    file.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), file)
    return {"source": str(file)}


@shape(has_splits=True)
def hub_parquet(folder, samples):
    classes = classes_of(samples)
    for split, some in by_split(samples):
        rows = [{"img": {"bytes": it.content, "path": None}, "kind": classes.index(it.label)} for it in some]
        features = {"img": {"_type": "Image"}, "kind": {"names": classes, "_type": "ClassLabel"}}
        put_parquet(folder / f"data/{split}-00000-of-00001.parquet", rows, features)
    return {"source": str(folder)}


@shape()
def tfrecords(folder, samples):
    examples = ({"image/encoded": it.content, "image/class/text": it.label.encode()} for it in samples)
    return put(
        folder / "all.tfrecord", b"".join(record_files.frame(record_files.example(it)) for it in examples)
    )


@shape()
def competition_table(folder, samples):
    put_photos(folder, samples, "train/{it.name}")
    # The test images count from the same start.
    put_photos(folder, samples[:3], "test/{it.name}")
    return put_table(folder / "train.csv", [["id", "breed"], *([it.stem, it.label] for it in samples)])


@shape()
def competition_folder(folder, samples):
    competition_table(folder, samples)
    put_table(folder / "sample_submission.csv", [["id", "breed"], *([it.stem, "x"] for it in samples[:3])])
    return {"source": str(folder)}


@shape(has_splits=True)
def another_machines_paths(folder, samples):
    put_photos(folder / "elsewhere", samples, "{it.split}/{it.name}")
    rows = ([f"C:\\Users\\me\\{it.split}\\{it.name.upper()}", it.label, it.split] for it in samples)
    data = put_table(folder / "lists/all.csv", [["Photo", "Verdict", "Data split"], *rows])
    return data | {"images": str(folder / "elsewhere"), "columns": {"label": "verdict"}}


@shape()
def repository_with_a_label_file(folder, samples):
    put(folder / "doc/overview.jpg", encoded(photo(999), "JPEG"))
    put_photos(folder, samples, "src/cells/images/{it.name}")
    put_table(folder / "src/cells/labels.csv", ([f"images/{it.name}", it.label] for it in samples))
    return {"source": str(folder)}


def write(name, folder, samples):
    return SHAPES[name][0](pathlib.Path(folder), samples)
