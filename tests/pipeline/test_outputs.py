"""Where a command may write, and what it may replace."""

import os
import pathlib
import tempfile

import pytest

import everlens
from components.errors import InvalidError
from components.io import ownership, storage
from components.settings import Settings
from pipeline.inference.explain import explanations_folder
from pipeline.labelling.handover import Handover, Item
from pipeline.outputs import output_location

FIRST_RELEASES_PAGE = """<!doctype html>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Data check</title>
</html>"""  # noqa: E501


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"{request.getfixturevalue('gcs').url}/out"


def settings_of(tmp_path, **data):
    return Settings(root=str(tmp_path / "root"), data={"source": str(tmp_path / "photos"), **data})


def test_an_output_is_replaced_only_while_it_is_as_everlens_wrote_it(folder, tmp_path):
    location = f"{folder}/answers.csv"
    for night in (b"monday", b"tuesday"):
        ownership.write(output_location(location, "-o", settings_of(tmp_path)), night)
    # The edit may come while the command works, after the path was checked.
    storage.write_bytes(location, b"Tuesday")
    with pytest.raises(InvalidError, match="has changed since"):
        ownership.write(location, b"wednesday")
    with pytest.raises(InvalidError, match=r"-o: .* has changed since"):
        output_location(location, "-o", settings_of(tmp_path))
    assert storage.read_bytes(location) == b"Tuesday"
    storage.remove(location)
    ownership.write(location, b"wednesday")


@pytest.mark.parametrize("name", ["answers.csv", ".answers.csv.everlens-receipt"])
def test_the_owners_file_is_replaced_by_neither_an_output_nor_its_receipt(folder, tmp_path, name):
    storage.write_bytes(f"{folder}/{name}", b"mine")
    (tmp_path / "draft").write_text("answers")
    with pytest.raises(InvalidError, match="would overwrite"):
        ownership.copy_file(str(tmp_path / "draft"), f"{folder}/answers.csv")
    assert storage.read_bytes(f"{folder}/{name}") == b"mine"


def test_an_output_may_take_the_place_of_an_empty_file(folder, tmp_path):
    location = f"{folder}/answers.csv"
    for night in (b"monday", b"tuesday"):
        storage.write_bytes(location, b"")
        ownership.write(output_location(location, "-o", settings_of(tmp_path)), night)
        assert storage.read_bytes(location) == night


def test_an_output_in_a_scripts_temporary_file_stays_private(tmp_path):
    (tmp_path / "draft").write_text("answers")
    with tempfile.NamedTemporaryFile(dir=tmp_path, suffix=".csv") as reserved:
        location = output_location(reserved.name, "-o", settings_of(tmp_path))
        ownership.copy_file(str(tmp_path / "draft"), location)
        assert pathlib.Path(location).read_text() == "answers"
        assert os.stat(location).st_mode & 0o777 == 0o600


def test_a_kill_between_the_receipt_and_the_file_does_not_stop_the_next_night(tmp_path, monkeypatch):
    location = str(tmp_path / ("long" * 60))
    ownership.write(location, b"monday")
    real = storage.write_bytes
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "write_bytes", lambda path, data: 1 / (path != location) and real(path, data))
        ownership.write(location, b"tuesday")
    ownership.write(location, b"wednesday")
    assert storage.read_bytes(location) == b"wednesday"


def test_a_link_and_a_configuration_stay(tmp_path):
    ownership.write(str(tmp_path / "everlens.yaml"), b"data: {source: photos}")
    os.symlink(tmp_path / "nowhere", tmp_path / "link.csv")
    for name in ("everlens.yaml", "link.csv"):
        with pytest.raises(InvalidError, match=name):
            output_location(tmp_path / name, "-o", settings_of(tmp_path))


def test_what_is_read_as_labels_is_not_replaced_although_everlens_wrote_it(tmp_path):
    files = [tmp_path / name for name in ("labels/week-1.csv", "named.csv", "linked.csv", "source.csv")]
    for file in files:
        ownership.write(str(file), b"path,label,suggested\n")
    os.symlink(files[2], tmp_path / "labels" / "link.csv")
    settings = settings_of(tmp_path, source=str(files[3]), labels=[tmp_path / "labels", files[1]])
    for file in files:
        assert output_location(file, "-o", settings_of(tmp_path), "sheet") == str(file)
        with pytest.raises(InvalidError, match="data"):
            output_location(file, "-o", settings, "sheet")


@pytest.mark.parametrize(
    ("name", "kind", "is_allowed"),
    [
        ("labels/guesses.csv", "table", False),
        ("shortcut/guesses.csv", "table", False),
        ("labels/week-2.csv", "sheet", True),
        ("labels/report.html", "other", True),
        ("photos/tasks.json", "sheet", False),
        ("photos/report.csv", "other", False),
        ("photos/guesses.csv", "table", True),
    ],
)
def test_no_new_output_becomes_labels(tmp_path, name, kind, is_allowed):
    (tmp_path / "labels").mkdir()
    os.symlink(tmp_path / "labels", tmp_path / "shortcut")
    settings = settings_of(tmp_path, labels=tmp_path / "labels")
    if is_allowed:
        assert output_location(tmp_path / name, "-o", settings, kind) == str(tmp_path / name)
    else:
        with pytest.raises(InvalidError, match="labels"):
            output_location(tmp_path / name, "-o", settings, kind)


def test_a_source_passes_over_the_tables_that_may_be_written_into_it(project):
    paths = project.fill("cat", "dog", count=3)
    before = project.survey()
    photos = everlens.Project(source=project.photos, root=project.root.location)
    for _ in range(2):
        photos.check(list_file=project.photos / "labels.csv")
    items = [Item(str(project.photos / path), "dog", "cat", {"filed_as": "dog"}, "", None) for path in paths]
    Handover.of("review", project.photos / "train.csv", project.settings).write(items, [], ["filed_as"])
    after = project.survey()
    assert (after.fingerprint, after.reading) == (before.fingerprint, before.reading)


def test_heat_maps_stay_out_of_a_source_that_is_the_current_folder(project, monkeypatch):
    project.fill("cat", "dog", count=3)
    project.survey()
    monkeypatch.chdir(project.photos)
    with pytest.raises(InvalidError, match="among the images"):
        explanations_folder("why", project.settings, [])


def test_a_page_in_the_root_is_replaced_if_a_release_wrote_it_and_not_once_it_is_edited(project):
    project.fill("cat", "dog", count=3)
    photos = everlens.Project(source=project.photos, root=project.root.location)
    page = pathlib.Path(photos.check().report)
    for earlier_page in (page.read_text(), FIRST_RELEASES_PAGE):
        page.write_text(earlier_page)
        page.with_name(".check.html.everlens-receipt").unlink()
        photos.check()
    page.write_text(page.read_text() + "Ask Ana about these.")
    with pytest.raises(InvalidError, match=r"check\.html"):
        photos.check()
    assert page.read_text().endswith("these.")


@pytest.mark.parametrize("name", ["tasks.json", "tasks.xml", "tasks.html"])
def test_each_file_of_a_handover_is_the_owners_once_it_is_edited(tmp_path, name):
    for _ in range(2):
        Handover.of("suggest", tmp_path / "tasks.json", settings_of(tmp_path)).write([], [], [])
    (tmp_path / name).write_text((tmp_path / name).read_text() + " ")
    with pytest.raises(InvalidError, match=name):
        Handover.of("suggest", tmp_path / "tasks.json", settings_of(tmp_path))
