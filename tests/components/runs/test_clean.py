import datetime
import os
import pathlib
import shutil

import numpy as np
import pytest

from components.artifacts.model_card import WARM_UP_FILE
from components.artifacts.result import RESULT_FILE, RunResult
from components.artifacts.store import new_name
from components.io import ownership, record_files, storage
from components.io.arrays import save_arrays
from components.io.documents import now
from components.io.root import Root
from components.plan.planning import new_run_id, record_plan
from components.registry import publishing
from components.registry.serving import stored_versions
from components.runs import outcomes
from components.runs.clean import clean
from pipeline.engines.local.lock import run_lock
from tests.support import older_roots, own_files
from tests.support.made_up import LOSING, WINNING, results
from tests.support.own_files import run_key


def put(location):
    storage.write_bytes(storage.join(location, "file"), b"12345")
    return location


def test_it_keeps_the_newest_runs_and_their_artifacts_and_all_of_state(deployment, operate):
    root = deployment.root
    runs = [deployment.run().run for _ in range(4)]
    for run in runs:
        own_files.artifact(root, run)
    storage.write_bytes(root.tfx("metadata.sqlite"), b"")
    state = storage.list_files(root.state())
    everything = storage.list_files(root.location)

    _, planned = operate("clean", "--keep", "2", "--dry-run")
    assert storage.list_files(root.location) == everything
    _, done = operate("clean", "--keep", "2")
    assert (done["removed"], done["freed_bytes"] > 0) == (planned["removed"], True)
    assert storage.list_names(root.runs()) == runs[2:]
    assert storage.list_names(root.tfx()) == [*runs[2:], "metadata.sqlite"]
    assert (stored_versions(root), storage.list_files(root.state())) == ([3, 4], state)
    assert deployment.run().version == 5


def test_it_spares_the_served_model_the_anchor_and_the_rollback_target(deployment, operate):
    for scored in [results({"cat": (480, 7, 5, 8), "dog": (480, 5, 5, 10)})] * 5:
        deployment.run(scored)
    operate("clean", "--keep", "1")
    assert stored_versions(deployment.root) == [1, 4, 5]
    assert operate("rollback", "--reason", "bad")[1]["restored"] == 4


def test_idle_runs_do_not_push_out_the_refused_candidate(deployment, operate):
    deployment.run()
    refused = deployment.run(LOSING)
    for _ in range(3):
        outcomes.finish(deployment.root, deployment.begin().result("unchanged", "same"))
    operate("clean", "--keep", "1")
    assert operate("promote", refused.run, "--reason", "fine")[0] == 0


def test_only_checkpoints_that_can_be_resumed_stay(deployment):
    root = deployment.root
    outcomes.finish(root, deployment.begin(key="overtaken").result("failed", "killed"))
    deployment.end(deployment.begin(key="finished"))
    outcomes.finish(root, deployment.begin(key="broken").result("failed", "killed"))
    for key in ("overtaken", "finished", "broken"):
        own_files.checkpoint(root, f"{run_key(key)}-1")
    clean(root, 5, dry_run=False)
    assert storage.list_names(root.work()) == [f"{run_key('broken')}-1"]


def test_runs_that_never_trained_do_not_push_out_a_checkpoint(deployment):
    root = deployment.root
    outcomes.finish(root, deployment.begin(key="broken").result("failed", "killed"))
    checkpoint = own_files.checkpoint(root, f"{run_key('broken')}-0")
    for number in range(3):
        outcomes.finish(root, RunResult(outcome="invalid", reason="no source", run=f"lost-{number}"))
        clean(root, 1, dry_run=False)
    assert os.path.exists(checkpoint) and len(storage.list_names(root.runs())) == 2


def test_a_cluster_run_between_two_tries_or_still_in_plan_is_not_harmed(deployment):
    root = deployment.root
    retrying = deployment.begin()
    retrying.result("failed", "pre-empted").save(root.runs(retrying.run, RESULT_FILE))
    deployment.run(), deployment.run()
    planning = own_files.artifact(root, new_run_id())
    orphan = own_files.artifact(root, "20200101-000000-abcdef")
    assert clean(root, 1, dry_run=False).runs_in_progress == [retrying.run]
    assert (os.path.exists(planning), os.path.exists(orphan)) == (True, False)


def test_a_cluster_run_in_progress_is_not_harmed_and_a_long_dead_one_does_not_block(deployment, monkeypatch):
    root = deployment.root
    running = deployment.begin()
    deployment.run(), deployment.run()
    its_own = [
        own_files.artifact(root, running.run),
        own_files.checkpoint(root, f"{running.key}-0"),
        root.runs(running.run),
    ]
    assert clean(root, 1, dry_run=False).runs_in_progress == [running.run]
    assert all(map(os.path.exists, its_own))

    later = now() + datetime.timedelta(days=9)
    monkeypatch.setattr("components.runs.clean.now", lambda: later)
    clean(root, 1, dry_run=False)
    assert not any(map(os.path.exists, its_own))


def test_it_leaves_a_root_alone_while_a_local_run_holds_the_lock(deployment, operate):
    deployment.run(), deployment.run()
    with run_lock(deployment.root, "busy"):
        status, answer = operate("clean", "--keep", "1")
    assert (status, "Run busy" in answer["reason"]) == (1, True)
    assert len(storage.list_names(deployment.root.runs())) == 2


def test_a_killed_local_run_is_closed_and_keeps_its_checkpoint(deployment, operate):
    deployment.run()
    killed = deployment.begin()
    checkpoint = own_files.checkpoint(deployment.root, f"{killed.key}-1")
    pathlib.Path(deployment.root.location, "run.lock").write_text(f'{{"run": "{killed.run}"}}')
    assert operate("clean")[1]["runs_in_progress"] == []
    assert (os.path.exists(checkpoint), operate("status")[1]["last_run"]["outcome"]) == (True, "failed")


def test_it_touches_nothing_outside_the_root(deployment, tmp_path):
    root = deployment.root
    old = deployment.run()
    deployment.run(), deployment.run()
    outside = tmp_path / "outside"
    outside.mkdir()
    os.symlink(outside, root.work())
    # It would go, if it lay in the root.
    own_files.checkpoint(root, f"{run_key('finished')}-1")
    os.symlink(outside, root.runs(old.run, "link"))
    shutil.move(root.serving(1), outside / "model")
    os.symlink(outside / "model", root.serving(1))
    before = storage.list_files(str(outside))
    clean(root, 1, dry_run=False)
    assert storage.list_names(root.runs(old.run)) == ["link"]
    assert storage.list_files(str(outside)) == before


def test_a_folder_in_which_no_run_has_ended_is_left_alone(deployment, operate):
    checkpoint = own_files.checkpoint(deployment.root, f"{run_key('over')}-1")
    put(deployment.root.state("of the art"))
    assert (operate("clean")[1]["removed"], os.path.exists(checkpoint)) == ([], True)
    deployment.run()
    assert not os.path.exists(checkpoint)


def test_it_can_follow_each_run(deployment):
    runs = [deployment.run(operations={"clean_after_run": True, "keep": 2}).run for _ in range(4)]
    assert (storage.list_names(deployment.root.runs()), stored_versions(deployment.root)) == (
        runs[2:],
        [3, 4],
    )


def test_idle_runs_clean_too_but_leave_records_that_the_next_may_want(deployment):
    operations = {"clean_after_run": True, "keep": 2}
    verdict = deployment.run(operations=operations)
    half_ingested = own_files.pack(deployment.root)
    stale = own_files.task(deployment.root)
    plans = []
    for _ in range(4):
        plans.append(deployment.begin(operations=operations).model_copy(update={"decision": "unchanged"}))
        record_plan(plans[-1])
    assert storage.list_names(deployment.root.runs()) == [verdict.run, plans[2].run, plans[3].run]
    assert (storage.exists(half_ingested), storage.exists(stale)) == (True, False)


@pytest.mark.parametrize("folder", ["work/photos", "store", "runs/2024", "serving/1"])
@pytest.mark.parametrize("key", ["data.source", "gate.must_pass"])
def test_images_may_not_lie_where_it_cleans(deployment, operate, key, folder):
    deployment.run()
    photos = put(storage.join(deployment.root.location, folder))
    status, answer = operate("clean", "--set", f"{key}={photos}")
    assert status == 2 and key in answer["reason"] and storage.exists(f"{photos}/file")


def test_by_default_old_artifacts_and_unused_records_go_and_every_report_and_version_stays(deployment):
    root = deployment.root
    runs = []
    for _ in range(4):
        unused = own_files.pack(root)
        embeddings = own_files.embeddings(root)
        runs.append(deployment.run(operations={"keep": 2}).run)
        own_files.artifact(root, runs[-1])
    assert (storage.list_names(root.tfx()), storage.exists(unused)) == (runs[2:], False)
    assert (storage.list_names(root.runs()), stored_versions(root)) == (runs, [1, 2, 3, 4])
    assert storage.exists(embeddings)


@pytest.mark.parametrize("caches_only", [False, True])
def test_embeddings_of_images_that_are_gone_go_unless_they_are_spared(project, deployment, caches_only):
    root = project.root
    project.fill("cat", "dog", count=4)
    [row, *_] = project.run().files.values()
    deployment.card_fields = {"method": "head", "embeddings": own_files.EMBEDDING_KEY}
    deployment.run()
    files = []
    for image_id in (row["id"], 12345):
        files.append(own_files.embeddings(root))
        save_arrays(files[-1], {"ids": np.array([image_id]), "features": np.zeros((1, 4))})
    clean(root, 1, dry_run=False, spare=[root.store("embeddings")], caches_only=caches_only)
    assert all(map(storage.exists, files))
    clean(root, 1, dry_run=False, caches_only=caches_only)
    assert list(filter(storage.exists, files)) == files[:1]


@pytest.fixture
def anywhere(request, deployment):
    """The deployment, with its root on the kind of storage that the test names."""
    if request.param == "bucket":
        deployment.root = Root(f"{request.getfixturevalue('gcs').url}/root")
    return deployment


@pytest.mark.parametrize(
    ("anywhere", "clean_after_run"),
    [("disk", False), ("disk", True), ("bucket", True)],
    indirect=["anywhere"],
)
def test_the_owners_files_stay_and_everlenss_own_beside_them_go(anywhere, clean_after_run):
    root = anywhere.root
    operations = {"clean_after_run": clean_after_run, "keep": 1}
    old = anywhere.run().run
    own = [
        own_files.pack(root),
        own_files.checkpoint(root, f"{run_key('over')}-1"),
        own_files.artifact(root, old),
    ]
    owners = [
        root.store("invoice.txt"),
        root.store("listings", "flat.txt"),
        root.store("listings", f"{new_name()}.json"),
        root.store("shards", f"{new_name()}-train.tfrecord"),
        root.work("thesis-2024", "chapter.tex"),
        root.work("thesis-2024", "logs", "error.txt"),
        root.work(f"{run_key('over')}-1", "notes.txt"),
        root.runs(old, "notes.txt"),
        root.tfx("20200101-000000-abcdef", "notes.txt"),
        storage.join(root.serving(1), "approval.txt"),
        storage.join(root.serving(), ".incoming-1-notes", "saved_model.pb"),
        *(f"{file}.bak" for file in own),
    ]
    for file in owners:
        storage.write_bytes(file, b"The owner's own words.")
    # Copies have the right content, and the first two have the right names too.
    storage.copy_folder(root.runs(old), root.runs("best-so-far"))
    storage.copy_folder(root.store("packs"), root.store("backup", "store", "packs"))
    storage.copy_folder(root.serving(1), root.runs(old, "model"))
    owners += [
        own_files.checkpoint(root, "thesis-2024"),
        own_files.arrays(root.work("thesis-2024", "exp1", "weights.npz")),
    ]
    for folder in (root.runs("best-so-far"), root.store("backup"), root.runs(old, "model")):
        owners += [storage.join(folder, name) for name in storage.list_files(folder)]

    for _ in range(2):
        anywhere.run(operations=operations)
    assert [file for file in owners if not storage.exists(file)] == []
    assert list(filter(storage.exists, own)) == []
    gone = [root.runs(old, "report.html"), storage.join(root.serving(1), "saved_model.pb")]
    assert list(filter(storage.exists, gone)) == ([] if clean_after_run else gone)


def test_own_files_that_someone_has_changed_stay(deployment):
    root = deployment.root
    plan = deployment.begin()
    storage.write_bytes(f"{deployment.export(plan)}/{WARM_UP_FILE}", b"requests")
    old = deployment.end(plan).run
    changed = [
        own_files.artifact(root, old),
        root.runs(old, "report.html"),
        storage.join(root.serving(1), "variables", "variables.data"),
        storage.join(root.serving(1), WARM_UP_FILE),
    ]
    ownership.record_folder(root.runs(old))
    ownership.record_folder(root.tfx(old))
    deployment.run(), deployment.run()
    changed.append(own_files.checkpoint(root, f"{run_key('over')}-1"))
    for file in changed:
        storage.write_bytes(file, storage.read_bytes(file) + b" and a note")
    for _ in range(2):
        clean(root, 1, dry_run=False)
        assert all(map(storage.exists, changed))
    assert not storage.exists(root.runs(old, "evaluation.json"))


def test_a_first_releases_version_is_known_by_its_record_and_a_replaced_warm_up_by_its_time(tmp_path):
    model_dir = Root(str(older_roots.unpack("first", tmp_path))).serving(1)
    assert len(ownership.own_files(model_dir)) == len(storage.list_files(model_dir))
    warm_up = storage.join(model_dir, WARM_UP_FILE)
    storage.write_bytes(warm_up, record_files.frame(b"the owner's request"))
    assert warm_up not in ownership.own_files(model_dir)


def test_a_promotion_replaces_no_edited_report_and_its_own_can_be_cleaned(deployment, operate):
    deployment.run()
    refused = deployment.run(LOSING)
    ownership.record_folder(deployment.root.runs(refused.run))
    report = pathlib.Path(refused.report)
    page = report.read_bytes()
    report.write_bytes(page + b"Looks fine to me.")
    status, answer = operate("promote", refused.run, "--reason", "fine")
    assert status == 2 and "report.html" in answer["reason"] and report.read_bytes() != page
    report.write_bytes(page)
    assert operate("promote", refused.run, "--reason", "fine")[0] == 0
    last = deployment.run(operations={"clean_after_run": True, "keep": 1})
    assert storage.list_names(deployment.root.runs()) == [last.run]


@pytest.mark.parametrize("clean_after_run", [False, True])
def test_every_model_that_can_be_served_keeps_its_per_image_results(deployment, clean_after_run):
    root = deployment.root
    operations = {"clean_after_run": clean_after_run, "keep": 1}

    def run(scored):
        plan = deployment.begin(operations=operations)
        files = own_files.per_image(root, plan.run), own_files.artifact(root, plan.run)
        deployment.end(plan, scored)
        return files

    earlier = run(WINNING)
    served = run(WINNING)
    publishing.hold(root, "Such an entry names no run.")
    refused = run(LOSING)
    run(LOSING)
    assert list(filter(storage.exists, [*earlier, *served, *refused])) == [earlier[0], *served]
    publishing.rollback(root, None, "bad")
    run(LOSING)
    assert storage.exists(earlier[0])


def test_by_default_the_served_models_artifacts_stay_and_idle_runs_push_out_none(deployment):
    root = deployment.root
    operations = {"keep": 2}
    runs = [deployment.run().run, deployment.run(LOSING).run, deployment.run(LOSING).run]
    for run in runs:
        own_files.artifact(root, run)
    for _ in range(3):
        record_plan(deployment.begin(operations=operations).model_copy(update={"decision": "unchanged"}))
    deployment.run(LOSING, operations=operations)
    assert set(storage.list_names(root.tfx())) == {runs[0], runs[2]}


def vertex_job(root, run, job):
    """Writes some of a run's artifacts where Vertex AI has them, and returns their folder."""
    folder = root.tfx("vertex", "123456789", job)
    storage.copy_file(root.runs(run, "plan.json"), f"{folder}/Plan_-81/plan/plan.json")
    storage.write_bytes(f"{folder}/Plan_-81/executor_output.json", b'{"artifacts": {}}')
    storage.write_bytes(f"{folder}/Trainer_52/model/Format-Serving/saved_model.pb", b"graph")
    own_files.arrays(f"{folder}/Evaluator_7/evaluation/per_image.npz")
    return folder


def test_vertex_ais_artifacts_are_trimmed_like_any_others(deployment):
    root = deployment.root
    keep = {"operations": {"keep": 1}}
    jobs = {}
    for name, scored in (("stored", WINNING), ("served", WINNING), ("refused", LOSING), ("mine", LOSING)):
        jobs[name] = vertex_job(root, deployment.run(scored, **keep).run, name)
        if name == "mine":
            put(jobs[name])
    jobs["running"] = vertex_job(root, deployment.begin().run, "running")
    jobs["newest"] = vertex_job(root, (plan := deployment.begin(**keep)).run, "newest")
    deployment.end(plan, LOSING)

    left = {name: storage.list_files(folder) for name, folder in jobs.items()}
    assert [len(left[name]) for name in ("served", "running", "newest")] == [4, 4, 4]
    assert left["stored"] == ["Evaluator_7/evaluation/per_image.npz", "Plan_-81/plan/plan.json"]
    assert (left["refused"], left["mine"]) == ([], ["file"])


def test_a_folder_of_vertex_ais_that_holds_two_runs_is_left_alone(deployment):
    root = deployment.root
    old = deployment.run(LOSING)
    folder = vertex_job(root, old.run, "job")
    storage.copy_file(root.runs(deployment.begin().run, "plan.json"), f"{folder}/Plan_9/plan/plan.json")
    for _ in range(3):
        deployment.run(operations={"keep": 1})
    assert len(storage.list_files(folder)) == 5
