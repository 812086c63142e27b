"""A root's fixed names replace nothing of the owner's."""

import pathlib

import pytest

from components.errors import InvalidError
from components.io import storage
from components.io.arrays import save_arrays
from pipeline.engines.local.lock import run_lock


def take_the_lock(root):
    with run_lock(root):
        pass


@pytest.mark.parametrize(
    "name",
    [
        "store/latest.json",
        "store/predictions.npz",
        "store",
        "tfx/metadata.sqlite",
        "serving/1/saved_model.pb",
        "state/runs/00000001.json",
        "run.lock",
    ],
)
def test_a_folder_is_refused_as_a_new_root_if_a_run_would_replace_or_adopt_its_file(project, name):
    file = storage.join(project.root.location, name)
    save_arrays(file, {})
    content = storage.read_bytes(file)
    with pytest.raises(InvalidError, match=name.removesuffix("/saved_model.pb")):
        take_the_lock(project.root)
    assert storage.read_bytes(file) == content


def test_a_folder_with_other_files_is_a_good_root_and_ingest_leaves_them(project):
    names = ("store/invoice.txt", "store/decoded/a.parquet", "store/ledger-copy/notes", "serving/2/menu.pdf")
    names += ("state/ledger/00000000-notes.txt", "state/data/20240101.json", "state/suggested/notes.json")
    files = [storage.join(project.root.location, name) for name in names]
    for file in files:
        storage.write_bytes(file, b"mine")
    for _ in range(2):
        take_the_lock(project.root)
        project.fill("cat", "dog", count=4)
        project.run(accept=True)
    assert all(map(storage.exists, files))


def test_in_a_root_that_is_in_use_a_file_in_a_caches_place_is_set_aside(project):
    project.fill("cat", "dog", count=4)
    project.survey()
    storage.write_bytes(project.root.store("ties.npz"), b"mine")
    take_the_lock(project.root)
    [kept] = pathlib.Path(project.root.location).glob("damaged/*/store/*")
    assert (kept.name, kept.read_bytes()) == ("ties.npz", b"mine")
