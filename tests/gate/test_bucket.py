"""A root in a bucket, which has no atomic rename."""

import itertools

import pytest

from components import storage
from components.push import publishing
from components.push.serving import served_model, stored_versions
from components.push.version_record import damage, has_graph
from components.root import Root
from tests.cloud.gcs import Emulator
from tests.gate.made_up import LOSING, Project


@pytest.fixture
def project(tmp_path):
    with Emulator().running() as emulator:
        yield Project(Root(f"{emulator.url}/root"), tmp_path)


def test_every_operation_works(project, cli):
    first, _, refused = project.run(), project.run(), project.run(LOSING)
    assert cli("rollback", "--reason", "bad")[1]["version"] == 3
    assert (project.served_weights(), cli("status")[1]["held"]) == (first.run, True)
    assert cli("promote", refused.run, "--reason", "fine")[1]["version"] == 4
    assert project.run(operations={"clean_after_run": True, "keep": 1}).version == 5
    assert storage.list_names(project.root.serving()) == ["4", "5"]
    assert len(storage.list_names(project.root.runs())) == 1
    assert storage.exists(cli("report")[1]["report"])


def test_the_graph_is_written_last_and_a_copy_that_broke_off_is_completed(project, monkeypatch):
    root, first = project.root, project.run()
    for files in range(3):
        project.run()
        target, copies = root.serving(stored_versions(root)[-1] + 1), itertools.count()

        def copy_file(source, to, real=storage.copy_file, target=target, copies=copies, files=files):
            if to.startswith(f"{target}/") and next(copies) == files:
                raise KeyboardInterrupt
            real(source, to)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(storage, "copy_file", copy_file)
            publishing.rollback(root, 1, "bad")
        assert not has_graph(target)
        assert (served_model(root).model_dir, project.served_weights()) == (target, first.run)
        assert damage(target, read_content=True) is None
        publishing.release(root, "next")
