"""The files of miniatures: what a run reads and writes of them, and what their damage comes to."""

import pathlib
import shutil

import numpy as np
import pytest

from components.artifacts import ledger, ledger_copy, miniatures, store
from components.artifacts.miniatures import MiniatureFile, Miniatures
from components.errors import EverlensError
from components.images import appearance
from components.io import arrays, storage, tables
from components.runs.caches import unused_in_store
from pipeline.repair import faults
from tests.support.project import encoded, photo


def assert_every_picture_has_its_own(project):
    files = sorted(project.photos.rglob("*.png"))
    images = [appearance.of_file(file.read_bytes(), 256) for file in files]
    stored = ledger.load(project.root).miniatures.of(
        np.array([image.id for image in images]), *miniatures.NAMES
    )
    for name, array in zip(miniatures.NAMES, stored, strict=True):
        assert [row.tobytes() for row in array] == [getattr(image, name) for image in images]


def stamps(folder):
    return {file.name: file.stat().st_ino for file in pathlib.Path(folder).glob("*miniatures.parquet")}


def flip_a_bit(file):
    content = bytearray(pathlib.Path(file).read_bytes())
    content[len(content) // 2] ^= 1
    pathlib.Path(file).write_bytes(content)


@pytest.mark.parametrize("most_in_memory", [0, 1 << 20])
def test_rows_follow_the_ids_and_a_later_source_wins(tmp_path, monkeypatch, most_in_memory):
    monkeypatch.setattr(arrays, "_MOST_BYTES_IN_MEMORY", most_in_memory)
    monkeypatch.setattr(miniatures, "_ROWS_A_GROUP", 2)
    images = [appearance.of_file(encoded(photo(seed)), 256)._replace(id=seed) for seed in range(6)]
    renewed = images[5]._replace(id=1)
    sources = Miniatures(tuple(map(miniatures.table_of, (images[:1], images[1:5], [renewed]))))
    location = str(tmp_path / "all.parquet")
    sources.write(location)
    for source in (sources, Miniatures((MiniatureFile(location, EverlensError),))):
        [sketches] = source.detached(np.arange(5)).of(np.array([4, 1, 0]), "sketch")
        assert [row.tobytes() for row in sketches] == [images[4].sketch, renewed.sketch, images[0].sketch]
        with pytest.raises(EverlensError, match="lacks the miniatures of 1 picture"):
            source.of(np.array([4, 99]), "sketch")


def test_no_flipped_bit_in_the_footer_gives_other_miniatures(tmp_path):
    images = [appearance.of_file(encoded(photo(seed)), 256) for seed in range(3)]
    ids = np.array([image.id for image in images])
    file = tmp_path / "all.parquet"
    Miniatures((miniatures.table_of(images),)).write(str(file))
    stored = Miniatures((MiniatureFile(str(file), EverlensError),))
    expected = stored.of(ids, *miniatures.NAMES)
    content = file.read_bytes()
    footer = int.from_bytes(content[-8:-4], "little") + 8
    refused = 0
    for place in range(len(content) - footer, len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            np.testing.assert_equal(stored.of(ids, *miniatures.NAMES), expected)
        except EverlensError:
            refused += 1
    assert refused


def test_a_run_writes_the_miniatures_of_its_new_pictures_only(project):
    project.fill("cat", "dog", count=40)
    project.run()
    folders = (project.root.state("ledger"), ledger_copy.folder(project.root))
    before = list(map(stamps, folders))
    project.fill("cat", "dog", count=2)
    project.run()
    entry = ledger.load(project.root).entry
    assert list(entry.miniature_files.values()) == [80, 4]
    assert len(tables.read(entry.file(project.root, "miniatures.parquet"))) == 4
    assert all(stamps(folder).items() > old.items() for folder, old in zip(folders, before, strict=True))
    # A picture's three miniatures take 1,568 bytes.
    assert storage.total_size(entry.file(project.root, "ledger.parquet")) < 84 * 200
    assert_every_picture_has_its_own(project)


def test_a_run_without_new_pictures_neither_reads_nor_writes_any(project, monkeypatch):
    [path, *_] = project.fill("cat", "dog")
    project.run()
    before = stamps(project.root.state("ledger"))
    project.move(path, "dog/moved.png")
    monkeypatch.setattr(MiniatureFile, "parts", lambda *_: pytest.fail("it read miniatures"))
    project.run(accept=True)
    assert stamps(project.root.state("ledger")) == before


def test_many_small_runs_leave_few_files_and_lose_nothing(project):
    project.fill("cat", "dog")
    for _ in range(16):
        project.fill("cat", count=1)
        project.run(accept=True)
        assert len(ledger.load(project.root).entry.miniature_files) <= 5
    assert len(stamps(project.root.state("ledger"))) <= 8
    shutil.rmtree(project.root.store())
    assert_every_picture_has_its_own(project)


def test_a_flipped_bit_in_the_ledger_stops_the_run_and_is_repaired(project):
    project.fill("cat", "dog")
    project.run()
    flip_a_bit(ledger.load(project.root).entry.file(project.root, "miniatures.parquet"))
    project.fill("cat", count=1)
    with pytest.raises(EverlensError, match="doctor --repair"):
        project.run()
    [fault] = faults(project.root)
    fault.mend()
    project.run()
    assert_every_picture_has_its_own(project)


@pytest.mark.parametrize("damage", ["gone", "torn", "flipped"])
def test_damaged_miniatures_in_the_store_are_decoded_again(project, damage):
    project.fill("cat", "dog")
    project.run()
    assert not any(f"/{store.MINIATURES}/" in file for file in unused_in_store(project.root))
    shutil.rmtree(project.root.state())
    shutil.rmtree(ledger_copy.folder(project.root))
    [file] = pathlib.Path(project.root.store(store.MINIATURES)).iterdir()
    if damage == "gone":
        file.unlink()
    elif damage == "torn":
        file.write_bytes(file.read_bytes()[:50])
    else:
        flip_a_bit(file)
        with pytest.raises(EverlensError, match="Run again to rebuild it"):
            project.run()
    assert project.run().ingested.decoded == 20
    assert_every_picture_has_its_own(project)


def test_each_file_is_restored_from_where_it_is_whole(project):
    project.fill("cat", "dog")
    project.run()
    entry = ledger.load(project.root).entry
    flip_a_bit(storage.join(ledger_copy.folder(project.root), *entry.miniature_files))
    storage.write_bytes(entry.file(project.root, "ledger.parquet"), b"torn")
    for remedy in ("takes its place", "copied again"):
        [fault] = faults(project.root)
        assert remedy in fault.remedy
        fault.mend()
    assert not list(faults(project.root))
    assert_every_picture_has_its_own(project)


def test_a_damaged_original_never_replaces_its_copy(project):
    [path, *_] = project.fill("cat", "dog")
    project.run()
    file = pathlib.Path(ledger.load(project.root).entry.file(project.root, "miniatures.parquet"))
    file.write_bytes(file.read_bytes()[:1000] + file.read_bytes()[5000:])
    project.move(path, "dog/moved.png")
    project.run(accept=True)
    [fault] = faults(project.root)
    fault.mend()
    assert_every_picture_has_its_own(project)


def test_a_reader_that_later_runs_overtake_is_told_to_try_again(project):
    project.fill("cat", "dog")
    project.run()
    early = ledger.load(project.root)
    for _ in range(2):
        project.fill("cat", "dog")
        project.run()
    with pytest.raises(EverlensError, match="Give the command again"):
        early.miniatures.verify()
