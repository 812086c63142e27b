"""`everlens label` as a process, in a real browser."""

import contextlib
import functools
import http.server
import pathlib
import shutil
import subprocess
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.loop.keys import leave_killed_sitting
from benchmarks.loop.processes import Listening
from benchmarks.servers import free_port
from components.artifacts.task import MULTI, SINGLE
from components.sources import page_labels
from pipeline.labelling.page.sitting import ListedImage
from tests.support.project import photo

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")]
MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = ["cat", "dog", MARKUP]
# Two random images, and then picks.
GUESSES = [None, None, "cat", "cat", "cat", "dog", MARKUP]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    no_other_host = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[no_other_host])


class Bench:
    """A list of images, the command that shows it, and a browser's window."""

    def __init__(self, folder, browser, stack, guesses=GUESSES, classes=CLASSES, task=SINGLE, **window):
        self.folder = folder
        self.task = task
        self.stack = stack
        self.port = free_port()
        (folder / "pool").mkdir()
        self.images = []
        for number, guess in enumerate(guesses):
            path = folder / "pool" / f"{number} <b>.png"
            photo(number).save(path)
            self.images.append(ListedImage(path=str(path), kind="pick" if guess else "random", guess=guess))
        leave_killed_sitting(
            folder / "everlens-out", folder / "pool", task=task, classes=classes, images=self.images
        )
        self.start()
        self.window = stack.enter_context(browser.new_context(**window))
        self.problems = []
        self.page = self.open()

    def start(self):
        command = Listening(self.folder, "label", "pool", "--port", self.port)
        self.command = self.stack.enter_context(contextlib.closing(command))

    def open(self):
        page = self.window.new_page()
        page.on("pageerror", self.problems.append)
        page.on("dialog", self.problems.append)
        page.on(
            "request",
            lambda it: it.url.startswith(f"http://127.0.0.1:{self.port}/") or self.problems.append(it),
        )
        page.goto(self.command.address)
        expect(page.locator("#confirm")).to_be_enabled()
        return page

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def confirm(self):
        expect(self.page.locator("#confirm")).to_be_enabled()
        self.press("Enter")

    def saved(self):
        """Returns the labels on the disk, by their images' numbers, once the page says that all is saved."""
        expect(self.page.locator("#saved")).to_have_text("All saved")
        return self.on_disk()

    def on_disk(self):
        answers = page_labels.answers(str(self.folder / "everlens-out"), self.task)
        return {int(pathlib.Path(path).name.split()[0]): label for path, label in answers.items()}


@pytest.fixture
def bench(tmp_path, browser):
    made = []
    with contextlib.ExitStack() as stack:
        yield lambda **options: made.append(Bench(tmp_path, browser, stack, **options)) or made[-1]
    assert [problem for it in made for problem in it.problems] == []


def test_a_person_labels_by_keyboard_alone_and_undoes_and_reloads(bench):
    it = bench()
    sources = {path: path.read_bytes() for path in (it.folder / "pool").iterdir()}
    expect(it.page.locator(".caption")).to_have_text(["", ""])
    it.press("2", "s")
    assert it.saved() == {0: "dog", 1: ""}
    it.confirm()
    expect(it.page.locator(".caption")).to_have_text(["cat?", "cat?", "cat?", "dog?", f"{MARKUP}?"])
    it.press("ArrowRight", "n")
    it.page.keyboard.type("Bird")
    it.press("Enter")
    expect(it.page.locator(".caption").nth(1)).to_have_text("✓ Bird")
    assert it.saved() == {0: "dog", 1: "", 3: "Bird"}

    it.confirm()
    expect(it.page.locator("#done")).to_be_visible()
    assert it.saved() == {0: "dog", 1: "", 2: "cat", 3: "Bird", 4: "cat", 5: "dog", 6: MARKUP}
    it.page.reload()
    expect(it.page.locator("#count")).to_have_text("7 of 7")
    it.press("u")
    assert it.saved() == {0: "dog", 1: "", 3: "Bird"}
    it.press("Control+z", "u", "u")
    assert it.saved() == {} and not list(it.folder.glob("everlens-out/page-labels/*.csv"))

    it.press("4")
    assert it.saved() == {0: "Bird"}
    it.press("Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter")
    expect(it.page.locator("#ended")).to_be_visible()
    assert (it.command.answer()["labelled"], it.command.process.returncode) == (1, 0)
    assert sources == {path: path.read_bytes() for path in (it.folder / "pool").iterdir()}


def test_a_person_labels_by_mouse_and_finds_one_of_300_classes(bench):
    it = bench(classes=[*CLASSES, *(f"Weed {number}" for number in range(297))])
    it.page.click("#select-all")
    it.page.click("#classes >> text='dog'")
    it.page.click("#confirm")
    tiles = it.page.locator(".tile")
    expect(tiles).to_have_count(5)
    tiles.nth(0).click()
    tiles.nth(2).click()
    it.page.fill("#search", "ed 28")
    it.page.click("#classes >> text='Weed 281'")
    assert it.saved() == {0: "dog", 1: "dog", 2: "Weed 281", 4: "Weed 281"}
    it.page.click("#undo")
    assert it.saved() == {0: "dog", 1: "dog"}

    # A slip in the search makes no class, and a name that a run would misread is refused.
    it.page.fill("#search", "dgo")
    it.press("Enter")
    it.page.fill("#search", "cat|dog")
    it.page.click("#new-class")
    expect(it.page.locator("#problem")).to_contain_text("several labels")

    tiles.nth(3).dblclick()
    expect(it.page.locator("#question")).to_have_text("Is this dog?")
    it.page.click("#zoom-in")
    assert it.page.evaluate("canvas.clientWidth / stage.clientWidth") == pytest.approx(1.5, abs=0.05)
    it.page.click("#confirm")
    assert it.saved() == {0: "dog", 1: "dog", 5: "dog"}


def test_on_a_tablet_all_of_a_screen_is_in_view_and_only_what_was_seen_is_confirmed(bench, tmp_path):
    it = bench(guesses=["cat"] * 40, viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    shown = it.page.locator(".tile").count()
    for part in (*it.page.locator(".tile").all(), it.page.locator("#confirm"), it.page.locator("#class-1")):
        expect(part).to_be_in_viewport(ratio=0.99)
    pathlib.Path(it.images[-1].path).write_text("torn")
    it.page.locator(".tile").nth(1).tap()
    it.page.tap("#class-1")
    it.page.tap("#confirm")
    assert 6 <= shown < 40 and it.saved() == dict.fromkeys(range(shown), "cat") | {1: "dog"}
    while len(it.saved()) < 39:
        it.page.tap("#confirm")
    it.page.tap("#confirm")
    expect(it.page.locator(".tile.broken")).to_have_count(1)
    assert 39 not in it.saved()


def test_tags_are_saved_as_a_whole_set_and_a_reload_keeps_those_in_hand(bench):
    it = bench(guesses=[None, None, None, "cat|dog"], task=MULTI)
    it.press("2", "3", "ArrowRight", "1")
    it.page.reload()
    expect(it.page.locator(".caption")).to_have_text(["cat, dog", "(no tags)", ""])
    assert it.on_disk() == {}
    it.confirm()
    expect(it.page.locator(".caption")).to_have_text(["cat, dog?"])
    it.press("2")
    it.confirm()
    assert it.saved() == {0: "cat|dog", 1: "(no tags)", 3: "dog"}


def test_two_tabs_and_a_killed_server_lose_nothing(bench):
    it = bench()
    # This tab does not hear of the other's answers in time.
    it.page.route("**/answers?*", lambda route: route.fulfill(json={"revision": 0}))
    other = it.open()
    other.keyboard.press("2")
    expect(other.locator("#count")).to_have_text("1 of 7")
    other.close()
    it.press("Shift+X", "1")
    expect(it.page.locator("#problem")).to_contain_text("Another tab")
    assert it.saved() == {0: "dog", 1: "cat"}

    it.confirm()
    expect(it.page.locator("#confirm")).to_have_text("Confirm 5 Enter")
    it.command.process.kill()
    it.command.process.wait()
    it.press("2")
    expect(it.page.locator("#saved")).to_have_text("1 not saved")
    expect(it.page.locator("[data-state=saved]")).to_have_count(0)
    old_address = it.command.address
    it.start()
    assert it.command.address != old_address
    it.page = it.open()
    expect(it.page.locator("#count")).to_have_text("3 of 7")
    assert it.saved() == {0: "dog", 1: "cat", 2: "dog"}


def test_a_class_keeps_its_key_in_the_next_sitting(bench):
    it = bench()
    it.press("n")
    it.page.keyboard.type("ant")
    it.press("Enter")
    expect(it.page.locator(".caption").first).to_have_text("✓ ant")
    it.command.end()
    root = it.folder / "everlens-out"
    leave_killed_sitting(root, it.folder / "pool", task=SINGLE, classes=["ant", "dog"], images=it.images[1:])
    it.start()
    it.page = it.open()
    expect(it.page.locator("#classes kbd")).to_have_text(["4", "2", "n"])
    it.press("4")
    assert it.saved() == {0: "ant", 1: "ant"}


def test_a_table_that_its_owner_has_edited_is_not_overwritten(bench):
    it = bench()
    it.press("1")
    assert it.saved() == {0: "cat"}
    [table] = it.folder.glob("everlens-out/page-labels/*.csv")
    table.write_text(table.read_text().replace(",cat", ",dog"))
    it.press("1")
    expect(it.page.locator("#problem")).to_contain_text("has changed since Everlens wrote it")
    assert it.on_disk() == {0: "dog"}


def ends_soon(process):
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(1) is not None
    return False


def test_only_the_page_itself_is_answered(bench, tmp_path):
    it = bench()
    client = it.command.client
    key = it.images[2].key
    change = {"changes": [{"image": key, "label": "dog", "was": None}]}
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("Another site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = it.window.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        # It is refused even though it has the address.
        with page.expect_event("requestfailed") as refusal:
            page.evaluate(
                "to => fetch(to + 'finish', {method: 'POST', mode: 'no-cors'}).catch(() => {})",
                it.command.address,
            )
        assert "BLOCKED_BY_RESPONSE" in refusal.value.failure and not ends_soon(it.command.process)
        shows = "src => Object.assign(new Image(), {src}).decode().then(() => true, () => false)"
        picture = f"{it.command.address}images/{key}/tile"
        assert (page.evaluate(shows, picture), it.page.evaluate(shows, picture)) == (False, True)
        site.shutdown()

    for headers in (
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Host": f"example.test:{it.port}"},
    ):
        assert client.post("answers", json=change, headers=headers).status_code == 403
    for path in ("/", "/list", f"/{'0' * 32}/list", "/é/list"):
        assert client.get(f"http://127.0.0.1:{it.port}{path}").status_code == 403
    for path in (
        "images/0/tile",
        f"images/{key}/9999",
        "scripts/routes.py",
        f"images/{it.images[0].key}/heat",
    ):
        assert client.get(path).status_code == 404
    assert client.post("answers", content="{}").status_code == 415
    assert client.post("answers", json={"changes": [{"image": key}]}).status_code == 400
    unlisted = {"changes": [{"image": str(tmp_path / "site/index.html"), "label": "dog", "was": None}]}
    assert client.post("answers", json=unlisted).json()["refused"] and it.on_disk() == {}
    assert it.command.end()["labelled"] == 0 and "Traceback" not in it.command.said()
