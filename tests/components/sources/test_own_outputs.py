"""What Everlens writes never comes back as labels, wherever it lies and whatever saved it."""

import csv
import io
import json

import pytest

from components.errors import InvalidError
from components.io.spreadsheets import write_csv
from pipeline.check import page
from pipeline.cli import predict


def as_csv(header, rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *rows])
    return text.getvalue()


def answers(paths):
    """Every guess is `dog`, but the first."""
    return [
        {
            "path": path,
            "label": "dog" if number else "cat",
            "confidence": 0.5 + number / 47,
            "needs_review": number < 2,
            "unfamiliar": False,
            "probabilities": {"cat": 0.5 - number / 47, "dog": 0.5 + number / 47},
        }
        for number, path in enumerate(paths)
    ]


def predicted_csv(paths):
    text = io.StringIO()
    write_csv(text, predict.CSV_COLUMNS, (map(row.get, predict.CSV_COLUMNS) for row in answers(paths)))
    return text.getvalue()


def saved_in_german(paths):
    rows = [
        [it["path"], it["label"], f"{it['confidence']:.1f}".replace(".", ","), "FALSCH"]
        for it in answers(paths)
    ]
    return "Antworten\r\n" + as_csv(["Path", "Label", "Confidence", "Needs review"], rows, ";")


def three_columns(paths):
    header = ["path", "label", "confidence"]
    return as_csv(header, [[row[name] for name in header] for row in answers(paths)])


def file_list(paths):
    rows = [{"path": path, "status": "used", "label": "dog", "split": "train"} for path in paths]
    rows[0]["label"] = "cat"
    return as_csv(page.LIST_COLUMNS, [map(row.get, page.LIST_COLUMNS) for row in rows])


OUTPUTS = {
    "predict.csv": predicted_csv,
    "german.csv": saved_in_german,
    "trimmed.csv": three_columns,
    "unlabelled.csv": lambda paths: as_csv(
        ["path", "needs_review", "unfamiliar"],
        [[it["path"], it["needs_review"], False] for it in answers(paths)],
    ),
    "predict.json": lambda paths: json.dumps(answers(paths)),
    "predict.jsonl": lambda paths: "\n".join(map(json.dumps, answers(paths))),
    "printed.tsv": lambda paths: "\n".join(map(predict._line, answers(paths))),
    "suggest.json": lambda paths: json.dumps(
        [{"path": it["path"], "label": it["label"], "reason": "Unsure."} for it in answers(paths)]
    ),
    "guesses.csv": lambda paths: as_csv(
        ["path", "suggested"], [[it["path"], it["label"]] for it in answers(paths)]
    ),
    "files.csv": file_list,
}


@pytest.fixture
def paths(project):
    return [str(project.photos / path) for path in project.fill("cat", "dog", count=4)]


@pytest.mark.parametrize("key", ["labels", "source"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_is_refused_with_the_way_to_use_it(project, paths, tmp_path, name, key):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / name).write_text(OUTPUTS[name](paths))
    project.data[key] = str(tmp_path / "labels" / (name if key == "source" else ""))
    with pytest.raises(InvalidError, match=f"{name} gives no labels.*`label`"):
        project.survey()


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_inside_the_source_is_passed_over(project, paths, name):
    project.put(name, OUTPUTS[name](paths).encode())
    survey = project.survey()
    assert survey.class_counts == {"cat": 4, "dog": 4} and not survey.warnings


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ([], []),
        (["confidence"], ["high"]),
        (["confidence"], ["0.8"]),
        (["needs_review"], ["yes"]),
        (["status", "reason"], ["scrapped", "too deep"]),
    ],
)
def test_a_persons_table_with_such_columns_gives_labels(project, paths, tmp_path, header, cells):
    (tmp_path / "mine.csv").write_text(as_csv(["path", "label", *header], [[paths[0], "dog", *cells]]))
    project.data["labels"] = str(tmp_path / "mine.csv")
    assert project.survey().class_counts == {"cat": 3, "dog": 5}


def test_a_persons_own_column_beside_the_guesses_can_be_chosen(project, paths, tmp_path):
    header = [*predict.CSV_COLUMNS, "checked"]
    rows = [[*map(row.get, predict.CSV_COLUMNS), row["path"].split("/")[-2]] for row in answers(paths)]
    (tmp_path / "checked.csv").write_text(as_csv(header, rows))
    project.data = {"source": str(tmp_path / "checked.csv"), "columns": {"label": "checked"}}
    assert project.survey().class_counts == {"cat": 4, "dog": 4}
