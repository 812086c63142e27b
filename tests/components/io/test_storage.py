import base64
import concurrent.futures
import gzip
import hashlib
import pathlib
import urllib.parse
from http import HTTPStatus

import pytest

from components.artifacts.result import RunResult
from components.errors import EverlensError, InvalidError
from components.io import storage
from components.io.documents import ConflictError
from components.io.root import Root
from components.runs import outcomes
from components.sources.detect import find_source
from tests.support.project import encoded, photo

pytestmark = pytest.mark.usefixtures("gcs")


@pytest.fixture(params=["disk", "gcs", "minio", "seaweedfs"])
def folder(request, tmp_path, gcs, bucket_in):
    if request.param in ("minio", "seaweedfs"):
        return f"{bucket_in(request.getfixturevalue(request.param))}/root"
    return str(tmp_path / "root") if request.param == "disk" else f"{gcs.url}/root"


def fill(folder, *names):
    for name in names:
        storage.write_bytes(f"{folder}/{name}", name.encode())


def test_a_file_is_written_replaced_and_read(folder):
    location = f"{folder}/a/b.bin"
    assert not storage.exists(location)
    storage.write_bytes(location, b"old")
    storage.write_bytes(location, bytes(range(256)))
    assert storage.read_bytes(location) == bytes(range(256))
    with storage.open_binary(location) as file:
        file.seek(250)
        assert file.read() == bytes(range(250, 256))
    assert [storage.is_folder(f"{folder}/{name}") for name in ("a", "a/b.bin", "c")] == [True, False, False]
    assert storage.exists(f"{folder}/a")


@pytest.mark.parametrize("read", [storage.read_bytes, storage.open_binary])
def test_a_missing_file_is_named(folder, read):
    with pytest.raises(FileNotFoundError, match="absent.json"):
        read(f"{folder}/absent.json")


def test_listings_cross_pages_and_stop_at_the_folder(folder):
    names = [f"1/{number:02d}/x" for number in range(7)] + [f"1/file-{number}" for number in range(4)]
    fill(folder, *names, "10/neighbour", "1.txt")
    assert storage.list_files(f"{folder}/1") == [name[2:] for name in names]
    assert storage.list_names(f"{folder}/1") == [name.split("/")[1] for name in names]
    assert storage.list_names(f"{folder}/2") == storage.list_files(f"{folder}/2") == []


def test_the_emulator_really_pages(gcs):
    fill(gcs.url, *map(str, range(7)))
    assert storage.list_names(gcs.url) == list(map(str, range(7)))
    assert sum("pageToken" in query for _, _, query in gcs.requests) == 2


@pytest.mark.parametrize("name", ["[ab]", "*", "a?", "a #1", "100%25", "划痕", "a?generation=1", "{x}"])
def test_names_are_never_patterns(folder, name):
    fill(folder, f"{name}/{name}", "a/a", "ab/a")
    assert storage.list_files(f"{folder}/{name}") == [name]
    assert storage.read_bytes(f"{folder}/{name}/{name}") == f"{name}/{name}".encode()
    storage.copy_folder(f"{folder}/{name}", f"{folder}-copy")
    assert storage.list_files(f"{folder}-copy") == [name]
    storage.remove(f"{folder}/{name}")
    assert storage.list_files(folder) == ["a/a", "ab/a"]


def test_removing_spares_neighbours_and_forgives_absence(folder):
    fill(folder, "1/a", "1/b/c", "10/a", "2")
    for name in ("1", "2", "3"):
        storage.remove(f"{folder}/{name}")
    assert storage.list_files(folder) == ["10/a"]


def test_of_eight_writers_one_wins(folder):
    def attempt(_):
        try:
            storage.create_if_absent(f"{folder}/entry", b"the same content")
        except FileExistsError:
            return False
        return True

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(8))) == 1


def test_a_lost_reply_does_not_turn_a_win_into_a_conflict(gcs):
    gcs.lost_replies = 1
    storage.create_if_absent(f"{gcs.url}/entry", b"mine")
    assert [method for method, _, _ in gcs.requests].count("POST") == 2
    assert storage.read_bytes(f"{gcs.url}/entry") == b"mine"


def test_the_journal_is_compare_and_swap_without_a_rename(gcs):
    root = Root(f"{gcs.url}/root")
    for number in range(5):
        outcomes.finish(root, RunResult(outcome="failed", reason="", run=f"run-{number}"))
    number, newest = outcomes.run_history(root).head()
    assert (number, newest.run) == (5, "run-4")
    with pytest.raises(ConflictError):
        outcomes.run_history(root).append(newest, after=4)
    assert not [path for method, path, _ in gcs.requests if method == "DELETE" or "To/" in path]


def test_a_replacement_of_the_same_size_has_a_new_generation(gcs):
    storage.write_bytes(f"{gcs.url}/photos/a", b"one")
    [before] = storage.walk(f"{gcs.url}/photos")
    storage.write_bytes(f"{gcs.url}/photos/a", b"two")
    [after] = storage.walk(f"{gcs.url}/photos")
    assert before[:2] == after[:2] == ("a", 3)
    assert before.stamp != after.stamp
    assert after.md5 == base64.b64encode(hashlib.md5(b"two").digest()).decode()


def test_a_gzip_encoded_image_is_read_though_its_listed_md5_is_not_its_contents(gcs, project):
    project.data = {"source": f"{gcs.url}/photos"}
    for seed in range(4):
        storage.write_bytes(f"{gcs.url}/photos/{seed % 2}/{seed}.png", encoded(photo(seed)))
    storage.write_bytes(location := f"{gcs.url}/photos/0/packed.png", gzip.compress(encoded(photo(9))))
    gcs.storage.objects["everlens-test"]["photos/0/packed.png"]["contentEncoding"] = "gzip"
    with storage.open_binary(location) as file:
        assert file.read() == encoded(photo(9))
    assert project.run().stored(location).tobytes() == photo(9).tobytes()


def test_folder_markers_are_not_files(gcs):
    fill(gcs.url, "model/variables/data")
    listed = gcs.storage.objects["everlens-test"]
    for marker in ("model/", "model/variables/", "model/assets/"):
        listed[marker] = {**listed["model/variables/data"], "name": marker, "size": "0"}
    assert storage.list_names(f"{gcs.url}/model") == ["assets", "variables"]
    with storage.local_folder(f"{gcs.url}/model") as copy:
        assert storage.list_files(copy) == ["variables/data"]


def test_only_the_markers_of_empty_folders_are_removed(gcs):
    fill(gcs.url, "kept/full/data")
    listed = gcs.storage.objects["everlens-test"]
    for marker in ("kept/", "kept/full/", "kept/empty/", "gone/", "gone/empty/"):
        listed[marker] = {**listed["kept/full/data"], "name": marker, "size": "0"}
    for folder in ("kept", "gone"):
        storage.remove_empty_folders(f"{gcs.url}/{folder}")
    assert sorted(listed) == ["kept/", "kept/full/", "kept/full/data"]


def test_a_large_file_goes_up_and_comes_down(gcs, tmp_path):
    content = bytes(range(256)) * 25_000
    (tmp_path / "up").write_bytes(content)
    storage.copy_file(str(tmp_path / "up"), f"{gcs.url}/model/weights")
    with storage.local_folder(f"{gcs.url}/model") as copy:
        assert pathlib.Path(copy, "weights").read_bytes() == content


def test_a_missing_source_is_named_and_leaves_no_target(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        storage.copy_file(str(tmp_path / "absent"), f"{folder}/target")
    assert not storage.exists(f"{folder}/target")


@pytest.mark.parametrize("status", [HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN])
@pytest.mark.parametrize("call", [storage.exists, storage.is_folder, storage.list_names, storage.read_bytes])
def test_no_access_is_never_taken_for_an_empty_root(gcs, status, call):
    gcs.refuse_with = status
    with pytest.raises(EverlensError, match=f"No access to {gcs.url}/root"):
        call(f"{gcs.url}/root")


@pytest.mark.parametrize("folder", ["gcs", "minio", "seaweedfs"], indirect=True)
def test_a_missing_bucket_is_named_and_never_taken_for_an_empty_root(folder, request):
    location = f"{folder[:2]}://absent/root"
    reads = (storage.exists, storage.is_folder, storage.list_names, storage.walk, storage.read_bytes)
    for call in (*reads, storage.remove):
        with pytest.raises(InvalidError, match="There is no bucket absent"):
            call(location)
    if request.node.callspec.id == "seaweedfs":
        # There, an administrator's write creates the bucket. Every command reads first.
        return
    for write in (storage.write_bytes, storage.create_if_absent):
        with pytest.raises(InvalidError, match="There is no bucket absent"):
            write(location, b"content")


@pytest.mark.parametrize("key", ["root", "data.source", "model.weights", "gate.must_pass"])
@pytest.mark.parametrize("address", ["s3:/x/y", "s3a://x/y", "ftp://x/y", "GS://x/y", "gs:/x/y"])
def test_an_unknown_scheme_is_invalid_and_makes_no_folder(call, workdir, key, address):
    answer = call("run", "--set", f"{key}={address}", "--json")
    assert (answer.status, answer["outcome"]) == (2, "invalid")
    assert answer["reason"].startswith(f"{key}: Everlens cannot reach")
    assert sorted(path.name for path in workdir.iterdir()) == ["everlens.yaml", "photos"]


def test_a_manifest_finds_a_key_with_two_slashes_and_forgives_a_slash_too_many(gcs, project):
    keys = ["photos//a.png", "photos/a.png", "photos//cat/b.png", "photos/dog//c.png", "photos/dog/d.png"]
    for seed, key in enumerate(keys):
        storage.write_bytes(f"{gcs.url}/{key}", encoded(photo(seed)))
    written = [*keys[:4], "photos/dog//d.png"]
    rows = [f"{gcs.url}/{key},class {number % 2}" for number, key in enumerate(written)]
    project.data["source"] = str(project.put("list.csv", "\n".join(["path,label", *rows]).encode()))
    found = find_source(project.settings.data, project.root.location).files
    assert [(file.path, file.problem) for file in found] == [(f"{gcs.url}/{key}", "") for key in keys]
    assert storage.read_bytes(found[2].path) == encoded(photo(2))
    assert "photos//cat/b.png" in urllib.parse.unquote(gcs.requests[-1][1])
