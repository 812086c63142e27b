"""The real `everlens` command, as another process."""

import json
import os
import pathlib
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

REPOSITORY = pathlib.Path(__file__).resolve().parent.parent
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(REPOSITORY), "NO_GCE_CHECK": "true"}
# Everlens turns oneDNN on for itself, so the peers on TensorFlow get it too.
ENVIRONMENT.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def start(
    folder: pathlib.Path, *arguments: object, settings: Mapping[str, object] | None = None
) -> "subprocess.Popen[str]":
    options = [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={value}")]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "everlens.log", "a") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "pipeline", *map(str, arguments), *options, "--json"],
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )


def answer(process: "subprocess.Popen[str]") -> Any:
    return json.loads(process.communicate()[0])


def everlens(folder: pathlib.Path, *arguments: object, settings: Mapping[str, object] | None = None) -> Any:
    """The command's JSON. Its progress goes to `everlens.log` in `folder`."""
    return answer(start(folder, *arguments, settings=settings))
