"""The probe of a root's store, on real ones that are safe and on a real one that is not."""

import threading

import pytest

from components.errors import EverlensError
from components.io import storage
from components.io.storage import conditional_writes
from components.io.storage import s3 as backend
from components.plan.planning import make_plan, record_plan
from components.settings import Settings

UNSAFE = pytest.mark.parametrize("s3_store", ["old_seaweedfs"], indirect=True)
SAFE = pytest.mark.parametrize("s3_store", ["minio", "seaweedfs"], indirect=True)


@pytest.fixture
def nameless(monkeypatch):
    """The store does not say what it is, as behind a proxy."""
    create = backend._create
    monkeypatch.setattr(backend, "_create", lambda *given, **named: create(*given, **named) and "envoy")


def assert_refused(bucket, words):
    with pytest.raises(EverlensError, match=f"{words}.*SeaweedFS 4.18 or later.*MinIO"):
        storage.create_if_absent(f"{bucket}/entry", b"")
    assert storage.list_files(bucket) == []


@UNSAFE
def test_kubeflows_seaweedfs_is_refused_by_name_and_can_still_hold_files(s3):
    assert_refused(s3, "is SeaweedFS 4.09")
    storage.write_bytes(f"{s3}/photos/a.png", b"a photo")
    assert storage.read_bytes(f"{s3}/photos/a.png") == b"a photo"


@UNSAFE
def test_a_run_is_refused_before_it_ingests(s3, project):
    project.fill("cat", "dog")
    plan = make_plan(Settings(root=f"{s3}/root", data=project.data), "run")
    with pytest.raises(EverlensError, match="is SeaweedFS 4.09"):
        record_plan(plan)


@UNSAFE
def test_without_its_name_it_is_refused_though_no_race_shows_the_fault(s3, nameless, monkeypatch):
    monkeypatch.setattr(conditional_writes, "race_winners", lambda *_: 1)
    # So that no slow moment of this machine ends the overlap early.
    monkeypatch.setattr(conditional_writes, "_HOLD_SECONDS", 30)
    for _ in range(20):
        assert_refused(s3, "when writes overlap")


@SAFE
def test_a_safe_store_passes_every_trial_without_its_name(s3, nameless):
    storage.create_if_absent(f"{s3}/entry", b"")
    assert storage.list_files(s3) == ["entry"]


def test_a_store_that_ignores_the_condition_is_refused(s3, monkeypatch):
    call = backend._call
    monkeypatch.setattr(backend, "_call", lambda *given, IfNoneMatch=None, **named: call(*given, **named))
    assert_refused(s3, "ignores If-None-Match")


def test_a_store_that_takes_neither_of_two_overlapping_writes_is_refused(s3, nameless, monkeypatch):
    call = backend._call

    def refusing_streams(method, location, **request):
        if not isinstance(request.get("Body", b""), bytes):
            raise EverlensError("Not implemented.")
        return call(method, location, **request)

    monkeypatch.setattr(backend, "_call", refusing_streams)
    assert_refused(s3, "cannot be shown to be safe")


def test_a_race_shows_a_store_that_tests_the_condition_and_writes_later(s3, monkeypatch):
    call = backend._call
    all_have_tested = threading.Barrier(conditional_writes.RACING_WRITERS, timeout=60)

    def in_two_steps(method, location, *, IfNoneMatch=None, **named):
        if IfNoneMatch and storage.exists(location):
            raise FileExistsError(location)
        if IfNoneMatch and threading.current_thread() is not threading.main_thread():
            all_have_tested.wait()
        return call(method, location, **named)

    monkeypatch.setattr(backend, "_call", in_two_steps)
    assert_refused(s3, "when writes overlap")
