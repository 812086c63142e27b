"""The capture folder's bounds, and the watch for drift."""

import concurrent.futures
import errno
import shutil
import types

import numpy as np
import prometheus_client
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from components.artifacts import traffic
from components.errors import InvalidError
from components.io import storage
from components.io.root import Root
from components.runs import webhook
from components.settings import Settings
from pipeline.inference.capture import folder as layout
from pipeline.inference.capture.limits import CaptureLimits
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Prediction
from pipeline.inference.server.capturer import Capturer, capture_folder
from pipeline.inference.server.drift_watch import DriftWatch, FlagWatch, UsualShare
from pipeline.inference.server.worker import SideWorker
from pipeline.labelling.captured import kept_at_random
from tests.support import made_up
from tests.support.captures import capture, keeper, served
from tests.support.loopback import Webhook
from tests.support.project import encoded, photo

PHOTOS = [encoded(photo(seed, (16, 16))) for seed in range(60)]
NAMES = [f"{layout.digest_of(content)}.png" for content in PHOTOS]


def keep(keeper, numbers, reason="unsure"):
    return list(keeper.keep([capture(PHOTOS[number], reason, served(minute=number)) for number in numbers]))


def kept(folder):
    names = storage.list_names(str(folder))
    return sorted(NAMES.index(name) for name in names if name in NAMES)


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    return (
        f"{request.getfixturevalue('gcs').url}/captured"
        if request.param == "bucket"
        else tmp_path / "captured"
    )


def test_two_servers_keep_one_bound_and_skip_each_others_images(folder):
    one, other = keeper(folder, files=5), keeper(folder, files=5)
    assert len(keep(one, [0, 1, 2, 0])) == 3 and len(keep(other, [2, 3, 4, 5, 6])) == 4
    assert kept(folder) == [2, 3, 4, 5, 6] and len(layout.notes_in(str(folder))) == 5
    assert storage.read_bytes(f"{folder}/{NAMES[3]}") == PHOTOS[3]
    layout.pin(str(folder), "a sitting", [NAMES[2]])
    keep(one, [7, 8])
    assert kept(folder) == [2, 4, 5, 6, 7, 8]


def test_servers_that_write_at_once_end_within_the_bound(tmp_path):
    def serve(first):
        own = keeper(tmp_path, files=10)
        for number in range(first, 55, 2):
            keep(own, [number, number + 1])

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(3)))
    keep(keeper(tmp_path, files=10), [59])
    noted = {note.image for note in layout.notes_in(str(tmp_path))}
    assert len(kept(tmp_path)) <= 10 and {NAMES[number] for number in kept(tmp_path)} <= noted


def test_bytes_are_bounded_and_a_flood_of_unsure_images_leaves_the_random_ones(tmp_path):
    limited = keeper(tmp_path, megabytes=10.5 * max(map(len, PHOTOS)) / 10**6)
    keep(limited, range(4), "random")
    keep(limited, range(4, 60))
    assert kept(tmp_path)[:5] == [0, 1, 2, 3, 60 - len(kept(tmp_path)) + 4] and kept(tmp_path)[-1] == 59
    assert (
        sum(len(PHOTOS[number]) for number in kept(tmp_path)) == limited.bytes <= 10.5 * max(map(len, PHOTOS))
    )


def test_an_unsure_image_that_is_drawn_later_joins_the_random_sample(tmp_path):
    for reason in ("unsure", "random", "random", "unfamiliar"):
        keep(keeper(tmp_path), [0], reason)
    assert sorted(note.reason for note in layout.notes_in(str(tmp_path))) == ["random", "unsure"]


def test_only_its_own_unlabelled_files_are_dropped(tmp_path):
    folder = tmp_path / "captured"
    sheet = tmp_path / "sheet.csv"
    limited = keeper(folder, tmp_path / "root", [sheet], files=4)
    keep(limited, range(4))
    sheet.write_text(f"path;label\ncaptured/{NAMES[0]};cat\n", "utf-16")
    (tmp_path / "root/page-labels").mkdir(parents=True)
    (tmp_path / "root/page-labels/20260101-000000-abcdef-picks.csv").write_text(
        f"path,label\n{NAMES[1]},cat\n"
    )
    (folder / NAMES[2]).write_bytes(b"edited")
    (folder / NAMES[50]).write_bytes(PHOTOS[50])
    keep(limited, [*range(10, 20), 50])
    keep(limited, range(51, 56))
    assert kept(folder) == [0, 1, 2, 50, 52, 53, 54, 55]

    sheet.unlink()
    with pytest.raises(InvalidError, match="does not exist"):
        keep(limited, [56])
    assert kept(folder) == [0, 1, 2, 50, 52, 53, 54, 55]


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.parquet"])
def test_images_that_a_run_has_learnt_stay_though_the_server_was_not_told_of_their_sheet(
    project, tmp_path, name
):
    folder = tmp_path / "captured"
    limited = keeper(folder, project.root.location, files=2)
    keep(limited, range(2))
    sheet = pa.table({"path": [str(folder / NAMES[0])], "label": ["cat"]})
    write = parquet.write_table if name.endswith("parquet") else csv.write_csv
    write(sheet, tmp_path / name)
    project.fill("cat", "dog", count=5)
    project.data["labels"] = [str(tmp_path / name)]
    project.run()
    keep(limited, range(10, 20))
    assert kept(folder) == [0, 18, 19]


def test_the_draw_starts_with_the_recent_answers_of_the_version_that_served_last(tmp_path):
    day = 24 * 60
    answers = [served(minute=0, version=7), served(minute=day), *(served(minute=40 * day),) * 8]
    list(keeper(tmp_path).keep([capture(PHOTOS[n], "random", answer) for n, answer in enumerate(answers)]))
    assert [name.image for name in kept_at_random(str(tmp_path)).values()][-2:] == [NAMES[1], NAMES[0]]


def test_an_image_that_is_pinned_while_it_is_dropped_comes_back(tmp_path, monkeypatch):
    limited = keeper(tmp_path, files=1)
    keep(limited, [0])
    remove_file = storage.remove_file

    def pin_first(location):
        layout.pin(str(tmp_path), "a sitting", [NAMES[0]])
        remove_file(location)

    monkeypatch.setattr(storage, "remove_file", pin_first)
    keep(limited, [1])
    assert kept(tmp_path) == [0, 1] and len(layout.notes_in(str(tmp_path))) == 2


def answers(*flags):
    return [Prediction(label="cat", needs_review=unsure, unfamiliar=odd) for unsure, odd in flags]


def predictor(version=1, **scores):
    return types.SimpleNamespace(version=version, card=made_up.card(["cat"]), scores=scores)


def test_a_full_disk_is_counted_and_capture_goes_on_once_there_is_room(tmp_path, monkeypatch, caplog):
    registry = prometheus_client.CollectorRegistry()
    settings = Settings(root=str(tmp_path / "root"), data={"source": "/no/source"})
    capturer = Capturer(str(tmp_path), CaptureLimits(share=0), settings, registry)

    def serve(first):
        files = [Upload(None, content) for content in PHOTOS[first : first + 3]]
        capturer.see(predictor(), files, answers((False, False), (True, False), (True, True)))
        capturer.worker._round()

    def no_space(location, content):
        if location.endswith(".png"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(location, content)

    write_bytes = storage.write_bytes
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", no_space)
        serve(0)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=10**9, free=10**7))
        serve(3)
    assert registry.get_sample_value("everlens_capture_missed_total", {"cause": "error"}) == 4
    serve(6)
    assert [(note.reason, note.image) for note in layout.notes_in(str(tmp_path))] == [
        ("unsure", NAMES[7]),
        ("unfamiliar", NAMES[8]),
    ]


@pytest.mark.parametrize(("is_busy", "pauses"), [(True, 99), (False, 1)])
def test_work_beside_the_requests_rests_only_while_they_keep_coming(is_busy, pauses, monkeypatch):
    waits = []
    worker = SideWorker(print, "", pause=1, share=0.01, requests=lambda: len(waits) * is_busy)
    monkeypatch.setattr(worker._stopped, "wait", waits.append)
    assert worker._rest(spent=1) and len(waits) == pauses


@pytest.mark.parametrize("name", ["photos/new", "root/store/x", "a file", " ", "ftp://x/y"])
def test_a_folder_that_cannot_serve_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a file").touch()
    with pytest.raises(InvalidError, match="--capture"):
        capture_folder(name, Settings(root="root", data={"source": "photos"}))


@pytest.mark.parametrize(("now", "fewest", "most"), [(0.1, 0, 2), (0.3, 97, 100)])
def test_a_steady_share_is_seldom_a_rise_and_a_tripled_one_is(now, fewest, most):
    random = np.random.default_rng(0)
    risen = 0
    for _ in range(100):
        watch = FlagWatch(UsualShare(random.binomial(400, 0.1) / 400, 400))
        looks = []
        for flags in random.random((30, 100)) < now:
            for flag in flags.tolist():
                watch.add(flag)
            looks.append(watch.look().has_risen)
        risen += any(looks)
    assert fewest <= risen <= most


@pytest.mark.parametrize("folder", [None, "/captured"])
def test_a_rise_is_posted_once_and_only_a_server_that_captures_writes(tmp_path, monkeypatch, folder):
    root = Root(str(tmp_path))
    watch = DriftWatch(root, folder, prometheus_client.CollectorRegistry())
    # Its test images say nothing of `needs_review`, so its first answers do.
    model = predictor(test_images=300, unfamiliar_share=0.01)
    with Webhook().running() as hook:
        monkeypatch.setenv(webhook.URL_VARIABLE, f"{hook.url}/hook")
        for is_unsure in (False, True, True):
            watch.see(model, [], answers((is_unsure, False)) * 250)
            watch.worker._round()
    [posted] = (request.body for request in hook.requests)
    assert (
        posted["outcome"] == "drift" and "50% need review, up from 0%; 0% are unfamiliar." in posted["text"]
    )
    report = traffic.latest(root, 1)
    assert (report and report.has_risen, any(tmp_path.iterdir())) == (
        (True, True) if folder else (None, False)
    )
    watch.see(predictor(2), [], answers((True, False)))
    watch.worker._round()
    assert folder is None or not traffic.latest(root, 2).has_risen


def test_a_server_that_starts_in_a_drift_knows_what_was_usual(tmp_path):
    root = Root(str(tmp_path))
    for is_unsure in (False, True):
        watch = DriftWatch(root, "/captured", prometheus_client.CollectorRegistry())
        watch.see(predictor(), [], answers((is_unsure, False)) * 250)
        watch.worker._round()
    assert traffic.latest(root, 1).needs_review.has_risen
