"""A real Label Studio on loopback, and two accounts that work in it through its API."""

import contextlib
import re
import shlex
import shutil
import urllib.request
import uuid

import httpx
from playwright.sync_api import sync_playwright

from benchmarks import servers
from tests.support import REPOSITORY

PROGRAM = REPOSITORY / ".venv-label-studio/bin/label-studio"
FORMATS = {"JSON": "json", "JSON_MIN": "json", "CSV": "csv", "TSV": "tsv"}
_NO_OUTSIDE_CONTACT = {
    "LATEST_VERSION_CHECK": "false",
    "COLLECT_ANALYTICS": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}
_STEPS = re.compile(r"Start Label Studio with (\S+) and (.+), and add as local storage: (.+)")


def checked(response):
    assert response.status_code < 400, response.text[:2000]
    return response


class Studio:
    def __init__(self, folder):
        self.folder = folder
        self.address = f"http://127.0.0.1:{servers.free_port()}"
        self.accounts = []
        self._variables = None
        self._server = contextlib.ExitStack()

    def stop(self):
        self._server.close()

    def start(self, variables):
        """Starts the server, or starts it again if it has other variables."""
        if variables == self._variables:
            return
        self.stop()
        self._variables = variables
        port = self.address.rpartition(":")[2]
        command = [PROGRAM, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", port]
        own = {"LABEL_STUDIO_BASE_DATA_DIR": str(self.folder), "HOME": str(self.folder), "PYTHONPATH": ""}
        self._server.enter_context(
            servers.started(
                command,
                self.folder / "studio.log",
                lambda: urllib.request.urlopen(f"{self.address}/health").read(),
                seconds=600,
                **own,
                **_NO_OUTSIDE_CONTACT,
                **variables,
            )
        )
        self.accounts = self.accounts or [self._sign_up(name) for name in ("first", "second")]

    def _sign_up(self, name):
        client = httpx.Client(base_url=self.address, timeout=120, trust_env=False)
        checked(client.get("/user/signup/"))
        form = {"email": f"{name}@example.com", "password": uuid.uuid4().hex, "how_find_us": "Other"}
        checked(
            client.post("/user/signup/", data={**form, "csrfmiddlewaretoken": client.cookies["csrftoken"]})
        )
        checked(client.get("/api/current-user/whoami"))
        return client

    def new_project(self, interface):
        self.start({} if self._variables is None else self._variables)
        fields = {"title": uuid.uuid4().hex, "label_config": interface, "maximum_annotations": 2}
        return StudioProject(self, checked(self.accounts[0].post("/api/projects", json=fields)).json()["id"])

    def follow(self, steps, tasks_file):
        """Does as a command's message and the guide say, and returns the project that has the tasks."""
        *assignments, storages = _STEPS.search(steps).groups()
        self.start(dict(word.split("=", 1) for word in shlex.split(" ".join(assignments))))
        project = self.new_project(tasks_file.with_suffix(".xml").read_text())
        for folder in re.split(", | and ", storages):
            storage = {"project": project.id, "path": folder}
            checked(self.accounts[0].post("/api/storages/localfiles/", json=storage))
        project.upload(tasks_file)
        return project


class StudioProject:
    def __init__(self, studio, number):
        self.id = number
        self._studio = studio
        self._owner = studio.accounts[0]

    def upload(self, *files):
        for file in files:
            form = {"file": (file.name, file.read_bytes())}
            checked(self._owner.post(f"/api/projects/{self.id}/import", files=form))

    def tasks(self):
        """Returns them in the order of their import."""
        listed = checked(self._owner.get("/api/tasks/", params={"project": self.id, "fields": "all"}))
        return sorted(listed.json()["tasks"], key=lambda task: task["id"])

    def image(self, task):
        return checked(self._owner.get(task["data"]["image"])).content

    def annotate(self, task, *choices, account=0, results=(), **fields):
        chosen = {"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": choices}}
        annotation = {"result": [*([chosen] if choices else []), *results], "lead_time": 1.5, **fields}
        checked(self._studio.accounts[account].post(f"/api/tasks/{task['id']}/annotations/", json=annotation))

    def export(self, kind, folder, *, all_tasks=False):
        """Writes the export as the only one in the folder, and returns its path."""
        query = {"exportType": kind, "download_all_tasks": str(all_tasks).lower()}
        content = checked(self._owner.get(f"/api/projects/{self.id}/export", params=query)).content
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("export.*"):
            earlier.unlink()
        file = folder / f"export.{FORMATS[kind]}"
        file.write_bytes(content)
        return file

    @contextlib.contextmanager
    def page(self, task):
        """Gives a task's labelling page in Chromium."""
        address = self._studio.address
        no_other_host = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=[no_other_host]
            )
            page = browser.new_page()
            cookies = self._owner.cookies.items()
            page.context.add_cookies(
                [{"name": name, "value": value, "url": address} for name, value in cookies]
            )
            page.set_default_timeout(120_000)
            page.goto(f"{address}/projects/{self.id}/data?task={task['id']}")
            yield page
