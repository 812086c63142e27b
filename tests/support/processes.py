"""Starts the real command in the background, and finds every process that descends from it."""

import contextlib
import json
import os
import select
import subprocess
import time
import uuid

import psutil

from tests import support

_MARK = "EVERLENS_TEST_FAMILY"


def wait_for(condition, seconds=600, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def has_unread_input(process):
    """Returns whether something waits in the pipe that is a child's standard input."""
    with open(os.open(f"/proc/{process.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        return bool(select.select([pipe], [], [], 0)[0])


class Family:
    """Members are known by a variable that they inherit, so orphans count too."""

    def __init__(self):
        self.variables = {_MARK: uuid.uuid4().hex}

    def members(self):
        found = psutil.process_iter(["environ", "status"])
        return [
            process
            for process in found
            if (process.info["environ"] or {}).get(_MARK) == self.variables[_MARK]
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def kill(self):
        for process in self.members():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class Background:
    def __init__(self, command, cwd, variables):
        self._stdout, self._stderr = (cwd / f"{uuid.uuid4().hex}.{kind}" for kind in ("out", "err"))
        with open(self._stdout, "w") as stdout, open(self._stderr, "w") as stderr:
            self.process = subprocess.Popen(
                command, cwd=cwd, env=support.environment(**variables), stdout=stdout, stderr=stderr
            )

    def wait_until(self, condition):
        def reached():
            assert self.process.poll() is None, self._stdout.read_text() + self._stderr.read_text()
            return condition()

        return wait_for(reached)

    def said(self):
        return self._stderr.read_text()

    def has_said(self, text):
        return text in self.said()

    def answer(self):
        return self.process.wait(600), json.loads(self._stdout.read_text())
