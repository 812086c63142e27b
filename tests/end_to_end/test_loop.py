"""Follows the guide from unlabelled photos to the third retrain, with real servers."""

import pathlib
import shlex
import subprocess

import httpx
import numpy as np
import pytest

import everlens
from benchmarks.loop.processes import label_all, listening
from components.runs import webhook
from pipeline.inference.capture import folder as layout
from tests import support
from tests.support.guide import following
from tests.support.loopback import Webhook
from tests.support.processes import wait_for
from tests.support.project import encoded
from tests.support.server import b64, figures

pytestmark = pytest.mark.slow
BANDS = {"top": 0, "middle": 2, "bottom": 3, "upper": 1}
RUN = "20260412-030000-9f2c1a"
QUICKLY = ("--set", "train.epochs=8", "--set", "train.batch_size=16")


class World:
    """Draws photos, and knows their classes."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.truth = {}
        self.listed = []

    def photos(self, count, classes=support.CLASSES):
        contents = []
        for number in range(count):
            name = classes[number % len(classes)]
            contents.append(encoded(support.draw(BANDS[name], self.random)))
            self.truth[contents[-1]] = name
        return contents

    def write(self, folder, count, classes=support.CLASSES):
        pathlib.Path(folder).mkdir()
        for number, content in enumerate(self.photos(count, classes)):
            pathlib.Path(folder, f"{number}.png").write_bytes(content)

    def label_of(self, image):
        return self.truth[pathlib.Path(image["path"]).read_bytes()]


def started(page, start, run=RUN, **options):
    _, *words = shlex.split(page.take(f"everlens {start}").replace(RUN, run))
    return listening(pathlib.Path.cwd(), *words, "--port", 0, **options)


@pytest.fixture
def world(monkeypatch):
    """Answers each page as soon as it opens. That spares the loading of TensorFlow in another process."""
    world = World()
    label = everlens.Project.label

    def answer_all(address):
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            world.listed = label_all(client, world.label_of)

    def label_at_once(project, pool, **options):
        return label(project, pool, **options | {"on_open": answer_all})

    monkeypatch.setattr(everlens.Project, "label", label_at_once)
    return world


def label(page, world):
    assert page.run("label", "--port", "0")["labelled"] == len(world.listed)
    return world.listed


def send(server, contents):
    reply = server.client.post("v1/models/everlens:predict", json={"instances": list(map(b64, contents))})
    return [answer["labels"] for answer in reply.json()["predictions"]]


def wait_for_captures(server, count):
    wait_for(lambda: figures(server.client)["everlens_capture_files",] >= count)


def splits_of(images):
    everlens.Project().check(list_file="files.csv")
    rows = [line.split(",") for line in pathlib.Path("files.csv").read_text().splitlines()]
    split_of = {row[0]: row[3] for row in rows}
    return {
        kind: {split_of[it["path"]] for it in images if it["kind"] == kind} for kind in ("random", "pick")
    }


def capture_and_retrain(page, world, server):
    world.write("new-photos", 150)
    [loop] = (block for block in page.blocks("sh") if block.startswith("for "))
    loop = loop.replace("http://127.0.0.1:8501/", server.address).replace("curl ", "curl --noproxy '*' ")
    subprocess.run(["sh", "-c", loop], check=True)
    wait_for_captures(server, 20)
    images = label(page, world)
    assert [image["guess"] for image in images if image["kind"] == "random"] == [None] * 20
    production = page.run("status")["production"]
    assert (production["version"], production["images"], production["accuracy"]) == (2, 20, 1)
    assert page.run("run", *QUICKLY)["version"] == 3


def meet_a_new_class(page, world, server, hook):
    wait_for(lambda: server.client.get("healthz").json()["version"] == 3)
    assert "drift" not in hook.outcomes
    send(server, world.photos(240, list(BANDS)))
    wait_for(lambda: "drift" in hook.outcomes)
    page.configure()
    label(page, world)
    held = page.run("run", *QUICKLY, status=4)
    status = page.run("status")
    assert (held["outcome"], status["version"], status["candidate"]["run"]) == ("held", 3, held["run"])
    assert status["traffic"]["unfamiliar"]["has_risen"] and status["production"]["interval"][0] < 0.75
    return held["run"]


def try_and_approve(page, world, run):
    assert "upper" in page.run("predict", replace=(RUN, run))[0]["probabilities"]
    labelled = support.write_class_folders(
        "last-week", classes=[*support.CLASSES, "upper"], per_class=5, seed=7
    )
    evaluation = everlens.Project().evaluate(labelled, run=run, against=3)
    assert (evaluation.version, evaluation.run, evaluation.recall["upper"]) == (None, run, 1)
    with started(page, "serve", run) as server:
        contents = world.photos(20, list(BANDS))
        assert "upper" not in send(server, contents)
        wait_for(lambda: figures(server.client).get(("everlens_captured_total", "disputed")) == 5)
        assert f'everlens_shadow_agreement{{run="{run}"}} 0.75' in page.request("curl", server.address)
        disputed = [note.image for note in layout.notes_in("captured") if note.reason == "disputed"]
        assert {pathlib.Path("captured", name).read_bytes() for name in disputed} == set(contents[3::4])
        picks = everlens.Project().suggest("captured", 10)
        assert "a candidate upper" in picks[0].reason
        assert [pick.random for pick in picks[-3:]] == [False, True, True]

        assert page.run("promote", replace=(RUN, run))["version"] == 4
        wait_for(lambda: server.client.get("healthz").json()["version"] == 4)
        assert "upper" in send(server, contents)
        wait_for(lambda: "everlens_shadow_waiting 0.0" in server.client.get("metrics").text)
        assert figures(server.client)["everlens_shadow_images_total", "agreed"] == 15
        assert server.end()["outcome"] == "stopped" and "Traceback" not in server.said()
        assert f"candidate of run {run}" in server.said()


@pytest.mark.usefixtures("colours")
def test_the_loop_goes_as_the_guide_says(world, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    world.write("photos", 320)
    with following("loop", capsys) as page, Webhook().running() as hook:
        assert {(image["kind"], image["guess"]) for image in label(page, world)} == {("pick", None)}
        first = page.run("run", *QUICKLY)
        images = label(page, world)
        second = page.run("run", *QUICKLY)
        assert (first["version"], second["version"], second["test_images"] - first["test_images"]) == (
            1,
            2,
            20,
        )
        assert splits_of(images) == {"random": {"test"}, "pick": {"train"}}
        with started(page, "serve", variables={webhook.URL_VARIABLE: f"{hook.url}/hook"}) as server:
            capture_and_retrain(page, world, server)
            run = meet_a_new_class(page, world, server, hook)
        try_and_approve(page, world, run)
    assert len(list(tmp_path.glob("photos/*"))) == 320
