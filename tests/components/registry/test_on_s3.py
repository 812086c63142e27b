"""Publishing on real S3 stores, by processes that race and are killed."""

import subprocess
import sys

import pytest

from components.io import storage
from components.io.root import Root
from components.registry import publishing
from components.registry.serving import history, served_model, stored_versions
from components.registry.versions import damage, has_graph
from tests.support import environment
from tests.support.made_up import Deployment

pytestmark = pytest.mark.parametrize("s3_store", ["minio", "seaweedfs"], indirect=True)

# It publishes a copy of version 1 in place of a version, and says when it is about to take a step.
PUBLISHER = """
import os
import sys
from components.io import storage
from components.io.root import Root
from components.registry import publishing
from components.registry.versions import VersionRecord

root, replaces, step, place = Root(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
take = getattr(storage, step)

def pause_first(*arguments):
    if any(place in str(argument) for argument in arguments):
        print("ready", flush=True)
        sys.stdin.read()
    take(*arguments)

# This probes the store, so that no probe comes between the pause and the write.
storage.create_if_absent(root.work(str(os.getpid())), b"")
setattr(storage, step, pause_first)
source = root.serving(1)
try:
    publishing.publish(root, source, VersionRecord.of(source), replaces=replaces, anchor=None, reason="")
except publishing.OutdatedError:
    sys.exit(3)
"""


@pytest.fixture
def root(s3, tmp_path):
    deployment = Deployment(Root(f"{s3}/root"), tmp_path)
    deployment.run()
    return deployment.root


def paused_publishers(count, root, replaces, step, place):
    command = [sys.executable, "-c", PUBLISHER, root.location, str(replaces), step, place]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    publishers = [subprocess.Popen(command, env=environment(), **pipes) for _ in range(count)]
    assert [publisher.stdout.readline() for publisher in publishers] == [b"ready\n"] * count
    return publishers


def test_of_three_processes_exactly_one_publishes(root):
    publishers = paused_publishers(3, root, 1, "create_if_absent", "state/serving")
    for publisher in publishers:
        publisher.stdin.close()
    assert sorted(publisher.wait() for publisher in publishers) == [0, 3, 3]
    assert (history(root).numbers(), stored_versions(root)) == ([1, 2], [1, 2])
    assert damage(served_model(root).model_dir, read_content=True) is None


def test_a_kill_before_or_after_the_history_names_a_version_leaves_a_whole_model(root):
    for step, place, version in (
        ("create_if_absent", "state/serving", 1),
        ("copy_file", "/2/saved_model", 2),
    ):
        [publisher] = paused_publishers(1, root, 1, step, place)
        publisher.kill()
        publisher.wait()
        served = served_model(root)
        assert (served.version, damage(served.model_dir, read_content=True)) == (version, None)
        assert not has_graph(root.serving(2))
    assert publishing.finish_interrupted(root)
    assert (served_model(root).model_dir, damage(root.serving(2), read_content=True)) == (
        root.serving(2),
        None,
    )
    assert publishing.rollback(root, None, "It was a test.").version == 3
    assert {path.partition("/")[0] for path in storage.list_files(root.serving())} == {"1", "2", "3"}
