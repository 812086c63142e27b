"""Three runs of the compiled spec on one root, submitted by the real clients and executed by the harness.

Each task is a process that sees a copy of the packages, not the checkout. The engines share one
story: Kubeflow serves the first model, and Vertex AI compares with it.
"""

import glob
import os
import shutil
import threading
import types

import pytest

from components.artifacts.result import RESULT_FILE, RunResult
from components.artifacts.training import TrainingSummary
from components.io import ownership, storage
from components.io.root import Root
from components.registry.serving import served_model
from components.runs import vertex_artifacts
from pipeline.engines.cluster.compiler import compile_spec
from tests.support import REPOSITORY, forked, write_class_folders
from tests.support.cloud import project, settings_of
from tests.support.harness import Harness
from tests.support.loopback import Webhook
from tests.support.parts import SOUND, write_parts
from tests.support.tagged import PLACES, tagged_images, write_voc

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600), pytest.mark.usefixtures("gcs")]

TRAIN = {"epochs": 6, "batch_size": 16, "checkpoint_seconds": 0, "patience": 0}
COMMON = {"gate": {"margin": 0.3}, "cloud": {"retries": 0, "webhook_secret": "hook"}}
MULTI_PROCESS = "[--direct_running_mode=multi_processing, --direct_num_workers=2]"


class ForkingHarness(Harness):
    def run_process(self, name, command, variables, pod, log):
        return forked.run(command, variables, pod, log)


class ClusterStory:
    def __init__(self, folder, cli, hook):
        self.folder = folder
        self.cli = cli
        self.hook = hook
        self.root = Root(str(folder / "shared/root"))
        self.source = folder / "shared/photos"
        for package in ("pipeline", "components"):
            shutil.copytree(REPOSITORY / package, folder / "image" / package)
        self.variables = {**os.environ, "PYTHONPATH": str(folder / "image")}
        self._runs = 0

    def run(self, server, sections, edit=lambda pipeline: None, harness_type=ForkingHarness):
        """The harness takes what the server received. Its run parameters lead to local folders."""
        received = []
        server.on_run = lambda *job: received.extend(job)
        answer = self.cli("run", "--engine", server.engine, settings=project(server, **sections))
        assert answer["outcome"] == "submitted", answer
        pipeline, platform, parameters = received
        edit(pipeline)
        self._runs += 1
        secrets = {"hook": {"url": f"{self.hook.url}/hook"}}
        harness = harness_type(server.engine, self.folder / f"pods-{self._runs}", self.variables, secrets)
        harness.run(pipeline, platform, parameters | {"root": self.root.location, "source": str(self.source)})
        return harness, RunResult.load(self.root.runs(answer["run"], RESULT_FILE))


def preempt_at_first_checkpoint(vertex, root, over):
    while not glob.glob(root.work("*", "checkpoints", "*", "step-*")):
        if over.wait(0.02):
            return
    with vertex.lock:
        [replicas] = vertex.replicas.values()
        replicas.stop()
        replicas.start()


def with_beam_in_many_processes(pipeline):
    """For ingest and evaluation only: in the other tasks it would show nothing about our code."""
    other = compile_spec(settings_of(beam_args=MULTI_PROCESS, **COMMON), "kubeflow").pipeline
    for label in ("ExampleGen_executor", "Evaluator_executor"):
        pipeline["deploymentSpec"]["executors"][label] = other["deploymentSpec"]["executors"][label]


def test_a_model_is_served_then_replaced_then_left_alone(tmp_path, cli, kubeflow, vertex):
    with Webhook().running() as hook:
        story = ClusterStory(tmp_path, cli, hook)
        vertex.secrets["projects/my-project/secrets/hook/versions/latest"] = f"{hook.url}/hook"
        (tmp_path / "machines").mkdir()
        vertex.machines = tmp_path / "machines", story.variables
        on_kubeflow = COMMON | {"train": TRAIN}
        on_vertex = COMMON | {
            "train": TRAIN | {"tf_data_service": "managed", "service_workers": 1},
            "cloud": COMMON["cloud"] | {"training.machine_type": "n1-standard-8", "training.nodes": 2},
        }

        write_class_folders(story.source, per_class=80)
        harness, first = story.run(kubeflow, on_kubeflow, with_beam_in_many_processes)
        assert (first.outcome, first.version, served_model(story.root).version) == ("promoted", 1, 1)
        verdict = harness.verdict("Pusher")
        assert (verdict["outcome"], verdict["accuracy"]) == ("promoted", first.accuracy)

        write_class_folders(story.source, per_class=20, seed=1)
        over = threading.Event()
        threading.Thread(target=preempt_at_first_checkpoint, args=(vertex, story.root, over)).start()
        try:
            harness, second = story.run(vertex, on_vertex)
        finally:
            over.set()
        assert (second.outcome, second.version, served_model(story.root).version) == ("promoted", 2, 2)
        assert "version 1" in harness.verdict("Pusher")["reason"]
        logs = {path.stem for path in (tmp_path / "machines").glob("*.log")}
        assert logs == {"workerpool0-0", "workerpool1-0", "workerpool3-0", "workerpool3-1"}
        [model_run] = harness.outputs["Trainer"]["model_run"].artifacts
        assert TrainingSummary.load(f"{model_run.uri}/training.json").loop.resumed_from_step > 0

        # To train without the service would be a change.
        on_kubeflow["train"] = on_vertex["train"]
        for server, sections in ((kubeflow, on_kubeflow), (vertex, on_vertex)):
            # These start a new interpreter, as a container does.
            harness, third = story.run(server, sections, harness_type=Harness)
            assert (third.outcome, third.version, list(harness.outputs)) == ("unchanged", 2, ["Plan"])
            assert harness.verdict("Plan")["outcome"] == "unchanged"
        assert len(vertex.jobs) == 1
        assert hook.outcomes == ["promoted", "promoted", "unchanged", "unchanged"]

        # Every file that the tasks left in Vertex AI's folders can be cleaned, and no sign of life is left.
        for job in vertex_artifacts.by_job(story.root):
            assert len(ownership.own_files(job.folder)) == len(storage.list_files(job.folder))
        assert {job.run for job in vertex_artifacts.by_job(story.root)} == {second.run, third.run}
        assert storage.list_names(story.root.work()) == []


@pytest.mark.exhaustive
def test_tags_are_learnt_on_kubeflow_and_gain_one_on_vertex(tmp_path, cli, kubeflow, vertex):
    story = ClusterStory(tmp_path, cli, types.SimpleNamespace(url=""))
    sections = {"cloud": {"retries": 0}}
    write_voc(story.source, tagged_images(400))
    _, first = story.run(kubeflow, sections)
    assert (first.outcome, first.task) == ("promoted", "multi")

    write_voc(story.source, tagged_images(200, tags=PLACES, seed=1))
    harness, second = story.run(vertex, sections)
    assert (second.outcome, second.version, set(second.recall)) == ("promoted", 2, set(PLACES))
    assert harness.verdict("Pusher")["mean_average_precision"] == second.mean_average_precision


@pytest.mark.exhaustive
def test_sound_images_are_learnt_on_kubeflow_and_a_defect_on_vertex(tmp_path, cli, kubeflow, vertex):
    story = ClusterStory(tmp_path, cli, types.SimpleNamespace(url=""))
    sections = {"cloud": {"retries": 0}, "model": {"image_size": 112}}
    write_parts(story.source / SOUND, SOUND, range(60))
    _, first = story.run(kubeflow, sections)
    assert (first.outcome, first.task, first.auroc) == ("promoted", "anomaly", None)

    write_parts(story.source / "stain", "stain", range(100, 120))
    harness, second = story.run(vertex, sections)
    assert (second.outcome, second.version, second.defects_found) == ("promoted", 2, 1)
    assert harness.verdict("Pusher")["auroc"] == second.auroc
