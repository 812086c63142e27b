"""What the page writes is what a run reads."""

import pathlib

import pytest

from components.artifacts.task import MULTI, SINGLE, label_of_tags
from components.sources import page_labels
from tests.support.project import encoded, photo

NAMES = ["=1+1", "-x", "cat and dog", "a, b", "null", "007", "划痕", '"q"', "<b>x", "hot dog"]
FILES = ["=cmd.png", "a,b;c.png", 'q"uote.png', " é 划.png", "#1.png", "a?d=b.png", "100%25.png", "a\\b.png"]


def write(project, name, rows, task=SINGLE):
    table = pathlib.Path(page_labels.folder_in(project.root.location), name)
    table.parent.mkdir(parents=True, exist_ok=True)
    table.write_bytes(page_labels.table_bytes(str(table), rows, task))
    return str(table)


def outside(folder, count):
    paths = [folder / f"{number}/{FILES[number % len(FILES)]}" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        path.write_bytes(encoded(photo(500 + number)))
    return list(map(str, paths))


@pytest.mark.parametrize("task", [SINGLE, MULTI], ids=lambda task: task.name)
def test_any_class_and_any_file_comes_back_as_it_was_given(project, tmp_path, task):
    project.data |= {"task": task.name, "encoding": "shift_jis"}
    project.fill("cat", "dog", "hot", count=4)
    labels = [name for name in NAMES if task == SINGLE or name != "null"]
    if task.has_tags:
        labels += [label_of_tags(NAMES[:2]), label_of_tags(["cat", "hot dog"]), label_of_tags([])]
    answers = dict(zip(outside(tmp_path / "pool", len(labels) + 1), [*labels, ""], strict=True))
    table = write(project, "20260101-000000-abcdef-picks.csv", answers.items(), task)
    assert page_labels.read(table, task) == answers
    files = project.run().files
    assert {path: files[path]["label"] if path in files else "" for path in answers} == answers
    cells = [
        cell for line in pathlib.Path(table).read_text("utf-8-sig").splitlines() for cell in line.split(",")
    ]
    assert not [cell for cell in cells if cell.startswith(("=", "-", "+", "@"))]


def test_a_review_overrules_and_a_kept_label_says_nothing(project, tmp_path):
    wrong, right, *_ = project.fill("cat", "dog", count=10)
    [new] = outside(tmp_path / "pool", 1)
    write(project, "20260102-000000-abcdef-picks.csv", [(new, "cat")])
    rows = [(str(project.photos / wrong), "dog", "cat"), (str(project.photos / right), "cat", "cat")]
    write(project, "20260103-000000-abcdef-review.csv", [*rows, (new, "dog", "cat")])
    run = project.run()
    assert [run.files[path]["label"] for path in (wrong, right, new)] == ["dog", "cat", "dog"]
    assert "disagree" not in run.warnings
    (project.photos / right).unlink()
    assert not project.run().stops


def test_the_tables_alone_are_a_source_and_other_files_beside_them_are_not_read(project, tmp_path):
    paths = outside(tmp_path / "pool", 8)
    table = write(project, "20260101-000000-abcdef-picks.csv", zip(paths, ["cat", "dog"] * 4, strict=True))
    write(project, "20260102-000000-abcdef-picks.csv", [(str(tmp_path / "skipped.png"), "")])
    project.fill("cat", "dog", count=3)
    pathlib.Path(table).with_name("mine.csv").write_text(f"path,label\n{paths[0]},bird\n")
    assert project.survey().class_counts == {"cat": 7, "dog": 7}
    pathlib.Path(table).with_name("mine.csv").unlink()
    project.data["source"] = str(pathlib.Path(table).parent)
    assert project.survey().class_counts == {"cat": 4, "dog": 4}


@pytest.mark.parametrize(
    ("page", "sheet", "label", "warns"),
    [
        (("dog", "cat"), ("fox", "dog"), "fox", False),
        (("fox", "dog"), ("dog", "cat"), "fox", False),
        (("dog", "cat"), ("fox", "cat"), "dog", True),
        (("dog", "cat"), ("cat", "dog"), "dog", True),
    ],
)
def test_of_two_reviews_the_one_holds_that_saw_the_other(project, tmp_path, page, sheet, label, warns):
    image, *_ = project.fill("cat", "dog", "fox", count=10)
    write(project, "20260103-000000-abcdef-review.csv", [(str(project.photos / image), *page)])
    project.run()
    (tmp_path / "sheet.csv").write_text(f"path,label,filed_as\n{project.photos / image},{','.join(sheet)}\n")
    project.data["labels"] = [str(tmp_path / "sheet.csv")]
    run = project.run()
    assert (run.files[image]["label"], "disagree" in run.warnings) == (label, warns) and not run.stops
