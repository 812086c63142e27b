"""`data.labels`, and the splits of suggested images."""

import json

import pytest

from components.artifacts import suggested
from components.errors import InvalidError
from components.images.appearance import of_file
from components.io import record_files
from components.sources.formats import label_studio
from tests.support.project import encoded, photo
from tests.support.shapes import put_table


@pytest.fixture
def outside(project, tmp_path):
    """Three images beside a source of cats and dogs, whose `data.labels` is the folder `labels`."""
    project.fill("cat", "dog")
    for number in range(3):
        (tmp_path / f"new {number}.png").write_bytes(encoded(photo(100 + number)))
    (tmp_path / "labels").mkdir()
    project.data["labels"] = str(tmp_path / "labels")
    return [str(tmp_path / f"new {number}.png") for number in range(3)]


def test_labels_add_and_correct_and_move_no_file_or_split(project, outside, tmp_path):
    before = project.run()
    project.put("cat/copy.png", (project.photos / "cat/0.png").read_bytes())
    project.put("loose.png", photo(200))
    rows = [
        f"{outside[0]};Dog;cat",
        f"{outside[1]};;cat",
        f"{outside[2]};'+ve;",
        "../photos/cat/0.png;dog;",
        f"{project.photos}/loose.png;cat;",
        "gone.png;cat;",
    ]
    (tmp_path / "labels/1.csv").write_text("\r\n".join(["Week 1", "Path;Label;suggested", *rows]), "utf-16")
    (tmp_path / "labels/~$1.csv").write_text("Excel's lock")
    files = (run := project.run(accept=True)).files
    assert [files[path]["label"] for path in (outside[0], outside[2], "cat/0.png", "loose.png")] == [
        "dog",
        "+ve",
        "dog",
        "cat",
    ]
    assert outside[1] not in files and len(run.ingested.catalog) == 25
    assert (files["cat/copy.png"]["status"], files["cat/0.png"]["split"]) == (
        "duplicate",
        before.files["cat/0.png"]["split"],
    )
    assert files[str(tmp_path / "labels/gone.png")]["reason"] == "row 8: no such file"
    run.assert_records_match_catalog()

    (tmp_path / "labels/2.csv").write_text(f"path,label\n{outside[0]},cat\n")
    assert project.run(accept=True).files[outside[0]]["label"] == "cat"
    project.data["labels"] = []
    assert project.run(accept=True).files["cat/0.png"]["label"] == "cat"


def test_a_record_is_corrected_by_its_number_and_files_join_records(project, outside, tmp_path):
    examples = (
        {"image/encoded": encoded(photo(n)), "image/class/text": b"ab"[n % 2 : n % 2 + 1]} for n in range(20)
    )
    (source := tmp_path / "all.tfrecord").write_bytes(
        b"".join(record_files.frame(record_files.example(it)) for it in examples)
    )
    project.data["source"] = str(source)
    (file := tmp_path / "labels/1.csv").write_text(
        f"path,label\n{source}#4,b\n{outside[0]},a\n{source}#99,a\n"
    )
    files = (run := project.run()).files
    assert [files[path]["label"] for path in (f"{source}#4", f"{source}#6", outside[0])] == ["b", "a", "a"]
    assert "no such record" in files[f"{source}#99"]["reason"]
    run.assert_records_match_catalog()
    file.unlink()
    assert project.run(accept=True).files[f"{source}#4"]["label"] == "a"


def annotation(*choices, **fields):
    return {"result": [{"value": {"choices": list(choices)}}], **fields}


@pytest.mark.parametrize("flag", ["was_cancelled", "skipped"])
def test_only_what_was_annotated_comes_back_from_label_studio(project, outside, tmp_path, flag):
    annotations = [
        [annotation("cat"), annotation("dog", ground_truth=True)],
        [annotation("cat", **{flag: True})],
        [],
    ]
    tasks = [
        {"data": {"path": path}, "annotations": it, "predictions": [annotation("cat")]}
        for path, it in zip(outside, annotations, strict=True)
    ]
    (tmp_path / "labels/export.json").write_text(json.dumps(tasks))
    files = project.run().files
    assert [files.get(path, {}).get("label") for path in outside] == ["dog", None, None]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "path,label\nx.png,cat\nx.png,dog", "rows 2 and 3"),
        ("a.csv", 'path,choice\nx.png,"{""choices"": [""cat"", ""dog""]}"', "several labels"),
        (
            "a.json",
            json.dumps([{"data": {"path": "x.png"}, "annotations": [annotation("cat"), annotation("dog")]}]),
            "cat, dog",
        ),
        ("a.json", json.dumps([{"data": {"path": "x.png"}, "annotations": [1]}]), "no task"),
        ("a.csv", "path,label,class\nx.png,cat,cat\ny.png,cat,dog", "each be the label. Save it as a table"),
        ("a.xlsx", "PK\x03\x04", "Save it as CSV"),
    ],
)
def test_what_is_ambiguous_is_refused(project, outside, tmp_path, name, content, words):
    (tmp_path / "labels" / name).write_text(content)
    with pytest.raises(InvalidError, match=words):
        project.survey()


def test_suggested_images_are_held_out_only_for_a_class_that_has_no_others(project):
    project.fill("cat", "dog")
    project.run()
    picked = project.fill("cat", count=30)
    unpicked = project.fill("dog", count=30)
    new_class = project.fill("cow")
    ids = [of_file((project.photos / path).read_bytes(), 256).id for path in (*picked, *new_class)]
    suggested.record(project.root, ids)
    files = project.run().files
    splits = [{files[path]["split"] for path in paths} for paths in (picked, unpicked, new_class)]
    assert splits == [{"train"}, *[{"train", "validation", "test"}] * 2]


def test_suggested_images_stay_out_of_the_first_test_set_too(project):
    project.fill("cat", "dog")
    picked = project.fill("cat", count=30)
    suggested.record(project.root, [of_file((project.photos / it).read_bytes(), 256).id for it in picked])
    files = project.run().files
    assert {files[path]["split"] for path in picked} == {"train"}


def test_a_review_overrules_other_files_but_only_where_it_was_changed(project, outside, tmp_path):
    (tmp_path / "labels/to-label.csv").write_text(f"path,label\n{outside[0]},cat\n{outside[1]},dog")
    (tmp_path / "labels/review.csv").write_text(
        f"path,label,filed_as\n{outside[0]},dog,cat\n{outside[1]},cat,cat\nmoved.png,cat,cat"
    )
    run = project.run()
    assert [run.files[path]["label"] for path in outside[:2]] == ["dog", "dog"]
    assert not run.paths(status="rejected") and "disagree on 1 image" in run.warnings


def test_a_suggestion_is_never_taken_for_a_label(project, outside, tmp_path):
    (tmp_path / "labels/1.csv").write_text("path,mine,suggested\n1.png,dog,cat\n2.png,dog,dog")
    with pytest.raises(InvalidError, match="column called `label`"):
        project.survey()


def test_a_labelled_row_keeps_its_split_its_spelling_and_its_exclusion(project, outside, tmp_path):
    blank, junk, *paths = project.fill("all", count=12)
    rows = [f"{blank},,test", f"{junk},01,", *(f"{it},0{at % 2 + 1}," for at, it in enumerate(paths))]
    project.data["source"] = str(project.put("list.csv", "\n".join(["path,label,split", *rows]).encode()))
    project.data["exclude"] = [junk]
    (tmp_path / "labels/1.csv").write_text(f"path,label\n../photos/{blank},1\n../photos/{junk},2")
    run = project.run()
    files = {path.removeprefix(f"{project.photos}/"): row for path, row in run.files.items()}
    assert (files[blank]["label"], files[blank]["split"], files[junk]["status"]) == ("01", "test", "ignored")


def test_a_class_that_comes_back_is_not_renamed_again(project, outside, tmp_path):
    project.data["rename"] = {"cat": "dog", "dog": "cat"}
    (tmp_path / "labels/1.csv").write_text(f"path,label\n{outside[0]},cat")
    assert project.run().files[outside[0]]["label"] == "cat"


def test_a_title_with_empty_cells_is_no_header(project, outside, tmp_path):
    (tmp_path / "labels/1.csv").write_text(f"Details,,Values\npath,label,score,note\n{outside[0]},dog,1,a")
    assert project.run().files[outside[0]]["label"] == "dog"


@pytest.mark.parametrize("document_root", ["/", "the project", "the source"])
@pytest.mark.parametrize("has_path", [True, False])
def test_label_studios_exports_resolve_from_any_document_root(
    project, outside, tmp_path, document_root, has_path
):
    root = {"the project": tmp_path, "the source": project.photos}.get(document_root, "/")
    task = label_studio.task(str(project.photos / "cat/0.png"), str(root), {}, "cat")
    if not has_path:
        del task["data"]["path"]
    (tmp_path / "labels/export.json").write_text(json.dumps([task | {"annotations": [annotation("dog")]}]))
    assert project.survey().class_counts == {"cat": 9, "dog": 11}


def test_cvats_export_in_the_folder_is_read_and_a_labelling_interface_is_not(project, outside, tmp_path):
    image = f'<image name="{outside[0]}"><tag label="dog"/></image>'
    (tmp_path / "labels/annotations.xml").write_text(f"<annotations>{image}</annotations>")
    (tmp_path / "labels/tasks.xml").write_text(label_studio.labelling_config(["cat", "dog"]))
    assert project.survey().class_counts == {"cat": 10, "dog": 11}


def test_a_filled_sheet_in_a_subfolder_stops_until_it_is_named(project, outside, tmp_path):
    sheet = tmp_path / "labels/2025/w.csv"
    put_table(sheet, [["path", "label", "suggested"], [outside[0], "", "cat"]])
    (sheet.parent / "notes.txt").write_text("Ask about the blurred ones.")
    assert project.survey().images == 20
    put_table(sheet, [["path", "label", "suggested"], [outside[0], "dog", "cat"]])
    with pytest.raises(InvalidError, match="2025/w.csv holds labels.*add .*labels/2025 to data.labels"):
        project.survey()
    (sheet.parent / "notes.txt").unlink()
    project.data["labels"] = [str(tmp_path / "labels"), str(sheet.parent)]
    assert project.survey().class_counts == {"cat": 10, "dog": 11}


@pytest.fixture(params=["csv", "json"])
def export(request, tmp_path):
    """Writes rows into `data.labels` as Label Studio's CSV or JSON-MIN."""

    def write(rows):
        rows = [{"id": 1, "annotation_id": 1, "annotator": 1, "lead_time": 2.5, **row} for row in rows]
        file = tmp_path / f"labels/export.{request.param}"
        if request.param == "json":
            file.write_text(json.dumps(rows))
            return
        cells = ([json.dumps(it) if isinstance(it, list) else it for it in row.values()] for row in rows)
        put_table(file, [list(rows[0]), *cells])

    return write


def test_annotators_who_disagree_on_a_review_are_refused(project, outside, export):
    task = {"path": str(project.photos / "cat/0.png"), "note": "Doubted.", "filed_as": "cat"}
    export([task | {"choice": "dog"}, task | {"choice": "cat"}])
    with pytest.raises(InvalidError, match="give one image the labels.*full JSON"):
        project.survey()


@pytest.mark.parametrize("annotation_id", ["", 1])
def test_our_notes_on_a_task_are_no_labels(project, outside, export, annotation_id):
    notes = ["Unsure between cat and dog.", "Unsure between cat and dog.", "Unlike any labelled image."]
    tasks = zip(outside, notes, strict=True)
    export(
        {"path": path, "note": note, "reason": note, "annotation_id": annotation_id} for path, note in tasks
    )
    assert project.survey().class_counts == {"cat": 10, "dog": 10}


def test_the_choice_wins_over_a_tasks_own_label(project, outside, export):
    export({"path": path, "label": f"imported {path}", "choice": "dog"} for path in outside)
    assert project.survey().class_counts == {"cat": 10, "dog": 13}


def test_an_imported_label_is_never_taken_for_a_control_of_another_name(project, outside, export):
    rows = [
        {"path": path, "label": "cat", "q1": answer}
        for path, answer in zip(outside, ("dog", "dog", "cat"), strict=True)
    ]
    export(rows)
    with pytest.raises(InvalidError, match="`label`, `q1` could each be the label. Save it"):
        project.survey()
    # A task that nobody has answered shows which is the control.
    rows[2] |= {"annotation_id": "", "q1": ""}
    export(rows)
    assert project.survey().class_counts == {"cat": 10, "dog": 12}
    # A label that was typed into the export afterwards is not dropped in silence.
    rows[2]["q1"] = "dog"
    export(rows)
    with pytest.raises(InvalidError, match="may be imported fields. Save it"):
        project.survey()


def test_an_empty_imported_label_does_not_hide_the_controls_answers(project, outside, export):
    export({"path": path, "label": "", "q1": "dog"} for path in outside)
    with pytest.raises(InvalidError, match="`label`, `q1` could each be the label"):
        project.survey()


def test_a_control_called_label_is_read_beside_other_fields(project, outside, export):
    export({"path": path, "label": "dog", "site": site} for path, site in zip(outside, "aab", strict=True))
    assert project.survey().class_counts == {"cat": 10, "dog": 13}


def test_a_taxonomy_gives_the_same_class_as_in_full_json(project, outside, export):
    export({"path": path, "choice": [{"taxonomy": [["wild", "fox"]]}]} for path in outside)
    assert project.survey().class_counts == {"cat": 10, "dog": 10, "wild/fox": 3}


def test_an_upload_to_label_studio_is_found_by_name_unless_that_is_shared(project, outside, export, tmp_path):
    project.put("cat/my cat (1).png", photo(200))
    (tmp_path / "labels/new.png").write_bytes(encoded(photo(201)))
    names = ["0a1b2c3d-my_cat_1.png", "4e5f6a7b-new.png", "8c9d0e1f-gone.png"]
    export({"image": f"/data/upload/3/{name}", "choice": "dog"} for name in names)
    surveyed = project.survey()
    assert surveyed.class_counts == {"cat": 10, "dog": 12}
    assert "2 uploads to Label Studio, known only by name" in " ".join(surveyed.warnings)

    project.put("dog/new.png", photo(202))
    with pytest.raises(InvalidError, match="name is shared.*media/upload"):
        project.survey()
    (tmp_path / "labels/new.png").rename(tmp_path / "labels" / names[1])
    assert project.survey().class_counts == {"cat": 10, "dog": 13}


def test_two_uploads_of_one_name_never_label_one_image(project, outside, export):
    export({"image": f"/data/upload/3/{digit * 8}-0.png", "choice": "dog"} for digit in "12")
    with pytest.raises(InvalidError, match="name is shared"):
        project.survey()


@pytest.mark.parametrize(
    ("name", "content"),
    [("export.json", "[\n\n]"), ("export.csv", '"annotation_id","annotator","lead_time"\r\n')],
)
def test_an_export_without_a_task_says_so(project, outside, tmp_path, name, content):
    (tmp_path / "labels" / name).write_text(content)
    with pytest.raises(InvalidError, match="has no rows.*once something is labelled"):
        project.survey()
