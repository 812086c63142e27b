"""Whatever is run, in whatever order, the owner's files in and beside a root stay as they are."""

import json
import pathlib
import shutil

import httpx
import pytest
import typer

import everlens
from benchmarks.loop.processes import label_all
from benchmarks.servers import free_port
from components.io import ownership, storage
from components.io.root import Root
from components.registry import serving
from pipeline.cli import build_app, environment
from tests import support
from tests.pipeline.conftest import CONFIGURATION, DECIDE
from tests.support import cloud, own_files, server
from tests.support.made_up import LOSING, WINNING
from tests.support.owner import Owner
from tests.support.processes import Background

CLUSTER = [word for key in cloud.overrides(cloud.PROJECT) for word in ("--set", key)]
# Each is given a new file, one that Everlens wrote, or one of the owner's.
WRITERS = {
    ".csv": (["check", "--list"], ["predict", "new", "-o"], ["suggest", "new", "--count", 2, "-o"]),
    ".json": (["review", "--count", 2, "-o"],),
    ".onnx": (["export", "--format", "onnx", "-o"],),
    ".html": (["evaluate", "new", "-o"],),
    ".yaml": (["compile", "--engine", "vertex", *CLUSTER, "-o"], ["init", "photos", "--force", "-c"]),
}
OTHERS = (
    ["check", "--accept"],
    ["evaluate", "new"],
    ["predict", "new/top", "--explain", "why"],
    ["suggest", "new", "--count", 2],
    ["status"],
    ["models"],
    ["report"],
    ["rollback", "--reason", "worse"],
    ["release"],
    ["clean", "--keep", 1],
    ["doctor", "--repair"],
    ["schedule", "apply", "--cron", "0 3 * * 1"],
    ["run"],
    ["setup"],
    ["bench", "input", "--seconds", 0.1],
)
# These are run in their own ways.
APART = {"promote", "demo", "serve", "label", "data-service"}


def test_the_property_test_knows_every_command():
    named = {words[0] for words in (*OTHERS, *sum(WRITERS.values(), ()))}
    assert set(typer.main.get_command(build_app()).commands) == named | APART


@pytest.mark.parametrize("seed", range(4))
def test_runs_and_operations_in_any_order_leave_the_owners_files(
    deployment, operate, tmp_path, monkeypatch, seed
):
    """Its runs start at the Pusher, so it can afford many more of them than the next test."""
    monkeypatch.setattr(environment, "_devices", lambda: ([], None))
    root = deployment.root
    owner = Owner(tmp_path, pathlib.Path(root.location), seed)
    runs = []
    caches = []

    def run(scored=WINNING):
        plan = deployment.begin(operations={"clean_after_run": owner.random.random() < 0.5, "keep": 1})
        caches.extend([own_files.pack(root), own_files.task(root), own_files.artifact(root, plan.run)])
        caches.append(own_files.checkpoint(root, pathlib.Path(plan.work).name))
        owner.plant(4)
        runs.append(deployment.end(plan, scored).run)

    def repair():
        pathlib.Path(serving.served_model(root).model_dir, "saved_model.pb").write_text("torn")
        assert operate("doctor", "--repair")[1]["repaired"]
        run()

    steps = [
        run,
        lambda: run(LOSING),
        repair,
        lambda: operate("rollback", "--reason", "worse"),
        lambda: operate("release"),
        lambda: operate("promote", runs[-1], "--reason", "fine"),
        lambda: operate("clean", "--keep", "1"),
    ]
    for step in [run, *owner.random.sample(steps * 2, 2 * len(steps)), steps[-1]]:
        step()
        assert owner.losses() == []
        owner.plant(2)
    # Only the artifacts of the served model and of the last verdict are still wanted.
    assert len(list(filter(storage.exists, caches))) <= 2


@pytest.mark.slow
def test_every_command_in_any_order_leaves_the_owners_files(two_versions, call, tmp_path, monkeypatch):
    """Its `run` has nothing to do. A whole one among the owner's files is in test_stored_formats.py."""
    trained, first, _ = two_versions
    root = tmp_path
    shutil.copytree(trained / "everlens-out", root, dirs_exist_ok=True)
    shutil.copytree(trained / "photos", tmp_path / "photos")
    support.write_class_folders(tmp_path / "new", per_class=2, seed=9)
    monkeypatch.setattr(environment, "_devices", lambda: ([], None))
    owner = Owner(tmp_path, root, seed=0)
    settings = f"root: .\noperations: {{clean_after_run: true, keep: 1}}\ndecide: {json.dumps(DECIDE)}\n"
    owner.put(tmp_path / "everlens.yaml", (CONFIGURATION + settings).encode())
    owner.put(tmp_path / "everlens-demo" / "run.lock")
    owner.edit(root / "runs" / first.run / "config.yaml")
    owner.edit(next((root / "tfx" / first.run).glob("SchemaGen/schema/*/schema.pbtxt")))
    owner.plant(60)

    def succeeds(*words):
        answer = call(*words)
        # A rollback may find no earlier model.
        allowed = (0, 2) if words[0] == "rollback" else (0,)
        assert answer.status in allowed, (words, answer)

    def is_refused(*words):
        assert call(*words).status == 2, words

    def writes(extension, *words):
        is_refused(*words, owner.output(extension))
        output = tmp_path / f"{words[0]}{extension}"
        succeeds(*words, output)
        # The others take long, and share the rule.
        if words[0] in ("check", "predict", "init"):
            succeeds(*words, output)
        owner.edit(output)
        is_refused(*words, output)

    def serves():
        with server.serving(tmp_path) as client:
            assert client.get("/").status_code == 200

    def labels():
        def answer_all(address):
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as page:
                label_all(page, lambda image: pathlib.Path(image["path"]).parent.name)

        pool = support.write_class_folders(tmp_path / "pool", per_class=1, seed=10)
        project = everlens.Project(tmp_path / "everlens.yaml")
        [table] = project.label(pool, count=2, port=0, on_open=answer_all).tables
        # So that the `run` still has nothing to do.
        pathlib.Path(table).unlink()

    def dispatches():
        port = free_port()
        command = support.command_line(
            "data-service", "dispatcher", "--work-dir", "work", "--port", port, "--json"
        )
        dispatcher = Background(command, tmp_path, {})
        try:
            dispatcher.wait_until((tmp_path / "work" / "tf_data_dispatcher_journal").exists)
        finally:
            dispatcher.process.terminate()
            dispatcher.process.wait()

    steps = [(succeeds, words) for words in OTHERS]
    steps += [(writes, [extension, *words]) for extension, some in WRITERS.items() for words in some]
    steps += [
        (serves, []),
        (labels, []),
        (dispatches, []),
        (is_refused, ["promote", first.run, "--reason", "again"]),
        (is_refused, ["demo"]),
    ]
    owner.random.shuffle(steps)
    for step, words in [*steps, (succeeds, ["clean", "--keep", 1])]:
        owner.plant(3)
        step(*words)
        assert owner.losses() == [], words
    # Meanwhile Everlens's own old files did go.
    assert not (root / "runs" / first.run / "plan.json").exists()


@pytest.mark.slow
def test_all_that_real_runs_leave_in_a_root_is_known_to_be_everlenss(two_versions):
    """A file that `own_names` lacks would stay for ever."""
    root = Root(str(two_versions[0] / "everlens-out"))
    for folder in (root.store(), root.runs(), root.tfx(), root.serving()):
        files = {storage.join(folder, name) for name in storage.list_files(folder)}
        assert files - set(ownership.own_files(folder)) <= {root.tfx("metadata.sqlite")}
    assert storage.list_names(root.work()) == []
    assert list(pathlib.Path(root.tfx()).glob("*/.everlens-receipt"))
