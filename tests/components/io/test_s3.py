"""What is particular to S3, on a real MinIO and SeaweedFS. `test_storage.py` has what all stores share."""

import concurrent.futures
import gzip
import pathlib

import pytest
from s3fs import S3FileSystem

from components.errors import EverlensError
from components.io import storage
from components.io.storage import s3 as backend
from tests.support.project import Project, encoded, photo


@pytest.fixture(params=["minio", "seaweedfs"])
def s3_store(request):
    return request.getfixturevalue(request.param)


def put(location, content, **request):
    bucket, _, key = location.removeprefix("s3://").partition("/")
    S3FileSystem().call_s3("put_object", Bucket=bucket, Key=key, Body=content, **request)


def put_in_parts(location, content):
    bucket, _, key = location.removeprefix("s3://").partition("/")
    call = S3FileSystem().call_s3
    place = {"Bucket": bucket, "Key": key}
    place["UploadId"] = call("create_multipart_upload", **place)["UploadId"]
    part = {"PartNumber": 1, "ETag": call("upload_part", **place, PartNumber=1, Body=content)["ETag"]}
    call("complete_multipart_upload", **place, MultipartUpload={"Parts": [part]})


def test_a_listing_goes_past_a_thousand_objects(s3):
    names = [f"{number:04d}" for number in range(1005)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: put(f"{s3}/many/{name}", b""), names))
    assert storage.list_names(f"{s3}/many") == storage.list_files(f"{s3}/many") == names


def test_a_large_file_goes_from_one_kind_of_bucket_to_the_other(s3, gcs):
    content = bytes(range(256)) * 40_000
    storage.write_bytes(f"{gcs.url}/weights", content)
    storage.copy_file(f"{gcs.url}/weights", f"{s3}/model/weights")
    with storage.local_folder(f"{s3}/model") as copy:
        assert pathlib.Path(copy, "weights").read_bytes() == content


def test_images_that_were_uploaded_in_parts_or_gzipped_are_read(s3, tmp_path):
    project = Project(tmp_path, f"{s3}/root")
    project.data = {"source": f"{s3}/photos"}
    for seed in range(20):
        put(f"{s3}/photos/{seed % 2}/{seed}.png", encoded(photo(seed)))
    put_in_parts(f"{s3}/photos/0/parts.png", encoded(photo(20)))
    put(f"{s3}/photos/1/gzipped.png", gzip.compress(encoded(photo(21))), ContentEncoding="gzip")
    put(f"{s3}/photos/1/torn.png", gzip.compress(encoded(photo(22)))[:200], ContentEncoding="gzip")
    assert [file.path for file in storage.walk(f"{s3}/photos") if not file.md5] == ["0/parts.png"]

    run = project.run()
    assert len(run.paths(status="used")) == 22
    assert run.stored(f"{s3}/photos/0/parts.png").tobytes() == photo(20).tobytes()
    assert run.stored(f"{s3}/photos/1/gzipped.png").tobytes() == photo(21).tobytes()
    assert run.paths(status="rejected") == [f"{s3}/photos/1/torn.png"]
    assert project.run().ingested.decoded == 0


def test_only_an_object_that_is_marked_as_gzipped_is_unzipped_and_only_up_to_a_limit(s3, monkeypatch):
    table = b"path,label\n" * 1000
    packed = gzip.compress(table)
    put(f"{s3}/labels.csv", packed, ContentEncoding="gzip")
    put(f"{s3}/labels.csv.gz", packed)
    for name, content in (("labels.csv", table), ("labels.csv.gz", packed)):
        with storage.open_binary(f"{s3}/{name}") as file:
            assert file.read() == storage.read_bytes(f"{s3}/{name}") == content
    monkeypatch.setattr(backend, "_MOST_UNZIPPED_BLOCKS", 0)
    assert storage.read_bytes(f"{s3}/labels.csv") == packed


def test_a_lost_reply_does_not_turn_a_win_into_a_conflict(s3, monkeypatch):
    storage.create_if_absent(f"{s3}/first", b"")
    create = backend._create
    monkeypatch.setattr(
        backend, "_create", lambda *given, **named: [create(*given, **named) for _ in range(2)]
    )
    storage.create_if_absent(f"{s3}/entry", b"mine")
    with pytest.raises(FileExistsError):
        storage.create_if_absent(f"{s3}/entry", b"another's")
    assert (storage.read_bytes(f"{s3}/entry"), storage.list_names(s3)) == (b"mine", ["entry", "first"])


@pytest.mark.parametrize("call", [storage.exists, storage.is_folder, storage.list_names, storage.read_bytes])
@pytest.mark.parametrize(("key", "cause"), [("hunter2", "No access to"), ("", "No credentials for")])
def test_a_wrong_key_is_never_taken_for_an_empty_root(s3, monkeypatch, call, key, cause):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key)
    with pytest.raises(EverlensError, match=f"{cause} {s3}/root") as caught:
        call(f"{s3}/root")
    assert "hunter2" not in str(caught.value)


def test_an_object_that_vanishes_after_opening_is_named(s3):
    storage.write_bytes(f"{s3}/file", b"content")
    with storage.open_binary(f"{s3}/file") as file:
        storage.remove(f"{s3}/file")
        with pytest.raises(FileNotFoundError, match=f"{s3}/file"):
            file.read()


@pytest.mark.parametrize("key", ["root", "data.source"])
def test_a_password_in_an_address_is_refused_and_not_repeated(call, workdir, key):
    answer = call("run", "--set", f"{key}=s3://me:hunter2@127.0.0.1:9/bucket", "--json")
    assert (answer["outcome"], "AWS_SECRET_ACCESS_KEY" in answer["reason"]) == ("invalid", True)
    assert "hunter2" not in answer.stdout + answer.stderr
