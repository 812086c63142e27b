"""The real command, on loopback."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import shutil
import socket
import threading

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

import everlens
from components.io import record_files
from components.io.root import Root
from components.registry import publishing
from pipeline.inference.inputs import Upload
from pipeline.inference.server import request_parser
from pipeline.inference.server.batcher import Batcher
from tests import support
from tests.support.processes import has_unread_input, wait_for
from tests.support.project import encoded
from tests.support.server import b64, figures, page_of, serving

pytestmark = pytest.mark.slow
TOP, MIDDLE = (support.draw(band, np.random.default_rng(5)) for band in (0, 2))
V1 = "/v1/models/bands"


@pytest.fixture(scope="module")
def folder(two_versions, tmp_path_factory):
    """It serves the first model again, as version 3."""
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(two_versions[0], folder, dirs_exist_ok=True)
    everlens.Project(folder / "everlens.yaml").rollback("for the test")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in (folder / "everlens-out").rglob("*")}

    before = snapshot()
    with serving(folder, "--max-body-mb", 1, "--max-megapixels", 1, "--max-queue", 4) as client:
        yield client
    assert snapshot() == before


def test_it_listens_on_loopback_and_is_ready(client):
    assert client.base_url.host == "127.0.0.1" and client.get("/healthz").json() == {
        "status": "ok",
        "version": 3,
    }


def test_a_bare_image_in_any_format_is_answered_as_predict_does(client, folder):
    expected = everlens.load(folder / "everlens-out").predict(TOP)[0]
    for kind in ("PNG", "TIFF", "BMP"):
        [row] = client.post("/predict", content=encoded(TOP, kind)).json()
        assert (row["label"], row["needs_review"], row["unfamiliar"]) == ("top", False, False)
        assert row["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)


def test_one_bad_image_fails_only_its_own_item(client):
    contents = {"a.png": encoded(TOP), "b.png": encoded(TOP)[:-30], "c.tif": encoded(MIDDLE, "TIFF")}
    rows = client.post("/predict", files=[("image", item) for item in contents.items()]).json()
    assert [(it["path"], it.get("label")) for it in rows] == [
        ("a.png", "top"),
        ("b.png", None),
        ("c.tif", "middle"),
    ]
    values = [*map(b64, contents.values()), {"b64": "not base 64!"}]
    rows = client.post(f"{V1}:predict", json={"instances": values}).json()["predictions"]
    assert [it.get("labels") or list(it) for it in rows] == ["top", ["error"], "middle", ["error"]]
    columns = client.post(f"{V1}:predict", json={"inputs": values}).json()["outputs"]
    assert columns["labels"] == ["top", None, "middle", None] and "cut short" in columns["error"][1]


def test_each_form_of_tf_servings_protocol_gives_the_signatures_own_outputs(client, folder):
    import tensorflow as tf

    model = tf.saved_model.load(str(folder / "everlens-out/serving/3"))
    own = {
        name: it.numpy()[0]
        for name, it in model.signatures["serving_default"](tf.constant([encoded(TOP)])).items()
    }
    expected = {name: pytest.approx(np.asarray(it).tolist(), abs=1e-5) for name, it in own.items()} | {
        "labels": "top"
    }
    for signature, name, value in (
        ("", "image_bytes", b64(encoded(TOP))),
        ("examples", "examples", b64(record_files.example({"image/encoded": encoded(TOP)}))),
        ("classify", "image", (np.asarray(TOP) / 255).tolist()),
    ):
        for path, given in zip((V1, "/v1/models/everlens/versions/3"), (value, {name: value}), strict=True):
            reply = client.post(f"{path}:predict", json={"signature_name": signature, "instances": [given]})
            assert reply.json() == {"predictions": [expected]}
        reply = client.post(f"{V1}:predict", json={"signature_name": signature, "inputs": {name: [value]}})
        assert {name: value for name, [value] in reply.json()["outputs"].items()} == expected


def test_status_and_metadata_parse_as_tf_servings_messages(client):
    from google.protobuf import json_format
    from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

    [status] = json_format.Parse(
        client.get(V1).text, get_model_status_pb2.GetModelStatusResponse()
    ).model_version_status
    assert (status.version, status.state) == (3, status.AVAILABLE)
    metadata = client.get(f"{V1}/metadata").json()
    found = json_format.ParseDict(
        metadata["metadata"]["signature_def"], get_model_metadata_pb2.SignatureDefMap()
    )
    assert (
        metadata["model_spec"]["version"] == "3" and "unfamiliar" in found.signature_def["classify"].outputs
    )


@pytest.mark.parametrize(
    ("path", "request_", "status", "words"),
    [
        ("/v1/models/other:predict", {"json": {}}, 404, "bands/versions/3"),
        (f"{V1}/versions/2:predict", {"json": {}}, 404, "bands/versions/3"),
        (f"{V1}:regress", {"json": {}}, 400, ":predict"),
        (f"{V1}:predict", {"content": encoded(TOP)}, 400, "POST /predict"),
        (f"{V1}:predict", {"content": "[" * 100_000}, 400, "not JSON"),
        (f"{V1}:predict", {"json": {"instances": [], "inputs": []}}, 400, "either"),
        (f"{V1}:predict", {"json": {"instances": []}}, 400, "list"),
        (f"{V1}:predict", {"json": {"instances": ["a.jpg"]}}, 400, "b64"),
        (f"{V1}:predict", {"json": {"instances": [1], "signature_name": ["a"]}}, 400, "signature_name"),
        (f"{V1}:predict", {"json": {"instances": [[1, 2]], "signature_name": "classify"}}, 400, "28, 28"),
        (f"{V1}:predict", {"json": {"instances": [{}, []], "signature_name": "classify"}}, 400, "sequence"),
        (f"{V1}:predict", {"json": {"instances": [1] * 1001}}, 413, "1,000 images"),
        (
            f"{V1}:predict",
            {"json": {"inputs": [[[None] * 28] * 28], "signature_name": "classify"}},
            400,
            "null",
        ),
        (
            f"{V1}:predict",
            {"json": {"inputs": [[[255] * 28] * 28], "signature_name": "classify"}},
            400,
            "0 to 1",
        ),
        ("/predict", {"content": b""}, 400, "empty"),
        ("/predict", {"files": {"text": (None, "a")}}, 400, "no file"),
        ("/predict", {"content": b"a", "headers": {"content-type": "multipart/form-data"}}, 400, "multipart"),
        ("/predict", {"content": b"a", "headers": {"content-encoding": "gzip"}}, 415, "compressed"),
        ("/predict", {"content": encoded(Image.new("L", (1001, 1000)))}, 400, "1 megapixels"),
        ("/predict", {"content": bytes(1_000_001)}, 413, "--max-body-mb"),
        ("/predict", {"content": itertools.repeat(bytes(100_000), 11)}, 413, "--max-body-mb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(client, path, request_, status, words):
    reply = client.post(path, **request_)
    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "application/json",
    ) and words in reply.text


def test_limits_are_enforced_before_the_body_is_read(client):
    def begun(length):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), 60))
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: %d\r\n\r\n" % length)
        return connection

    with contextlib.ExitStack() as stack:
        assert begun(10**12).recv(12) == b"HTTP/1.1 413"
        for _ in range(4):
            begun(10)
        wait_for(lambda: figures(client)["everlens_queue_length",] == 4)
        assert begun(10).recv(12) == b"HTTP/1.1 503" and client.get("/healthz").is_success
    wait_for(lambda: figures(client)["everlens_queue_length",] == 0)
    assert client.post("/predict", content=encoded(TOP)).is_success


def test_metrics_show_drift(client):
    client.post("/predict", content=encoded(MIDDLE))
    before = figures(client)
    for image in (MIDDLE, MIDDLE, Image.new("L", (28, 28))):
        client.post("/predict", content=encoded(image))
    growth = {key: value - before.get(key, 0) for key, value in figures(client).items()}
    assert (
        growth["everlens_requests_total", "predict", "200"]
        == growth["everlens_request_seconds_count", "predict"]
        == 3
    )
    assert growth["everlens_predictions_total", "middle"] >= 2
    assert growth["everlens_unfamiliar_total",] == 1 and growth["everlens_unfamiliar_share",] > 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is missing")
def test_the_page_answers_a_chosen_and_a_dropped_photo(client):
    with page_of(client) as page:
        name = "<img src=x>.png"
        newest = page.locator(".answer").first
        patient = {"timeout": 60_000}
        page.set_input_files("input", {"name": name, "mimeType": "image/png", "buffer": encoded(TOP)})
        expect(newest.locator("h2")).to_contain_text("top, ", **patient)
        assert newest.locator(".path").inner_text() == name and newest.locator("tr").count() == 3
        expect(newest.locator("img")).to_have_js_property("naturalWidth", 28, **patient)
        as_drop = """bytes => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([new Uint8Array(bytes)], "a"));
            return dropped;
        }"""
        for content, words in (
            (encoded(Image.new("L", (9, 9))), "Unfamiliar"),
            (b"text", "not in an image format"),
        ):
            page.dispatch_event(
                "#zone", "drop", {"dataTransfer": page.evaluate_handle(as_drop, list(content))}
            )
            expect(newest.locator(".warn")).to_contain_text(words, **patient)


def test_no_request_fails_through_promotions_rollbacks_and_a_broken_version(bands, tmp_path):
    root = Root(bands.root)
    stop = threading.Event()

    def ask(_):
        replies = []
        # More often, and these requests would take the cores from the models that are being loaded.
        while not stop.wait(0.2):
            replies.append(client.post("/predict", content=encoded(TOP)))
        return replies

    def follows(version):
        wait_for(
            lambda: client.post("/predict", content=encoded(TOP)).headers["everlens-version"] == str(version)
        )

    with serving(tmp_path) as client, concurrent.futures.ThreadPoolExecutor(8) as pool:
        asked = pool.map(ask, range(8))
        try:
            follows(bands.rollback("back").version)
            follows(publishing.override(root, root.serving(2), "forth").version)
            shutil.copytree(root.serving(1), tmp_path / "broken")
            (tmp_path / "broken/saved_model.pb").write_text("torn")
            (tmp_path / "broken").rename(root.serving(5))
            wait_for(lambda: figures(client)["everlens_follow_error",])
            follows(4)
            follows(bands.rollback("mend", to=1).version)
        finally:
            stop.set()
        replies = list(itertools.chain(*asked))
    assert {(reply.status_code, reply.json()[0]["label"]) for reply in replies} == {(200, "top")}
    reviewed = {(reply.headers["everlens-version"], reply.json()[0]["needs_review"]) for reply in replies}
    assert {("3", False), ("4", True)} <= reviewed <= {("2", True), ("3", False), ("4", True), ("6", False)}


def test_requests_that_wait_share_a_batch_and_each_gets_its_own_answer(bands):
    predictor = bands.model()._predictor
    sizes = []
    real = predictor.model.answer_files
    images = [TOP, MIDDLE] * 10

    def slow(files):
        sizes.append(len(files))
        wait_for(lambda: sum(sizes) + len(batcher._waiting) >= len(images))
        return real(files)

    async def ask():
        return await asyncio.gather(
            *(batcher.predict(predictor, [Upload(None, encoded(it))]) for it in images)
        )

    predictor.model.answer_files = slow
    batcher = Batcher(10**6)
    assert [answer.label for [answer] in asyncio.run(ask())] == ["top", "middle"] * 10
    assert sum(sizes) == 20 > 2 * len(sizes)


def test_a_port_in_use_or_an_empty_root_is_named(bands, call, client):
    assert "--port" in call("serve", "--port", client.base_url.port, "--json")["reason"]
    assert "--host is empty" in call("serve", "--host", "", "--json")["reason"]
    assert "everlens run" in call("serve", "--set", "root=empty", "--json")["reason"]


def test_pixels_in_json_hold_up_no_other_request(client):
    request = {"signature_name": "classify", "instances": [(np.asarray(TOP) / 255).tolist()] * 20}
    assert client.post(f"{V1}:predict", json=request).json()["predictions"][19]["labels"] == "top"
    descendants = psutil.Process().children(recursive=True)
    running = [process for process in descendants if process.status() != psutil.STATUS_ZOMBIE]
    [parser] = [process for process in running if request_parser.__name__ in process.cmdline()]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        # Stopped, it stands for a parse that takes long.
        parser.suspend()
        try:
            pixels = pool.submit(client.post, f"{V1}:predict", json=request)
            wait_for(lambda: has_unread_input(parser))
            assert client.post("/predict", content=encoded(MIDDLE)).json()[0]["label"] == "middle"
            assert not pixels.done()
        finally:
            parser.resume()
    assert len(pixels.result().json()["predictions"]) == 20
