"""`everlens doctor` and `everlens setup`."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import subprocess
import sys
from typing import Annotated

import typer

from components.errors import InvalidError
from components.io import storage
from components.io.root import Root
from components.runs import tracking
from components.train import cuda
from pipeline import install
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import invocation_to_read
from pipeline.engines.local.lock import exclusive_use

_PACKAGES = (
    "everlens",
    "tensorflow",
    "keras",
    "tfx",
    "ml-pipelines-sdk",
    "ml-metadata",
    "tensorflow-data-validation",
    "tensorflow-transform",
    "tensorflow-model-analysis",
    "apache-beam",
    "kfp",
)
_DEVICES = (
    "from components.train import cuda; cuda.preload(); import json, tensorflow as tf; "
    "print(json.dumps([d.name.removeprefix('/physical_device:') for d in tf.config.list_physical_devices()]))"
)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _devices() -> tuple[list[str], str | None]:
    """Returns TensorFlow's devices, or why it does not start. A broken one can take its process with it."""
    done = subprocess.run([sys.executable, "-c", _DEVICES], capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1]), None
    last_line = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    return [], f"TensorFlow does not start ({last_line}). Install Everlens again in a new virtualenv."


def _uncompiled_folder() -> str | None:
    spec = importlib.util.find_spec("tensorflow")
    if spec and spec.origin and spec.cached and not os.path.exists(spec.cached):
        return os.path.dirname(os.path.dirname(spec.origin))
    return None


def _missing_problems(missing: list[str]) -> list[str]:
    wheels = {wheel.partition("==")[0] for wheel in install.wheels()}
    problems = []
    if names := [name for name in missing if name in wheels]:
        problems.append(f"Missing: {', '.join(names)}. Run `everlens setup`.")
    if names := [name for name in missing if name not in wheels]:
        problems.append(f"Missing: {', '.join(names)}. Install Everlens again, with its dependencies.")
    return problems


def _root_problems(invocation: Invocation, *, repair: bool) -> tuple[str | None, list[str], list[str]]:
    """Returns the root if there is one, what is wrong with it, and what was mended."""
    try:
        root = Root(invocation_to_read(invocation).project().root)
    except InvalidError as error:
        return None, [str(error)], []
    if not (storage.exists(root.state()) or storage.exists(root.serving())):
        return None, [], []
    try:
        from pipeline.repair import faults
    except ImportError as error:
        return root.location, [f"The root was not checked: {error}."], []

    problems = []
    repaired = []
    with exclusive_use(root) if repair else contextlib.nullcontext():
        for fault in faults(root):
            if fault.mend and repair:
                fault.mend()
                repaired.append(f"{fault.text} {fault.remedy}")
            elif fault.mend:
                problems.append(f"{fault.text} With `everlens doctor --repair`: {fault.remedy}")
            else:
                problems.append(fault.text)
    if repaired:
        tracking.follow_served_model(root)
    return root.location, problems, repaired


def doctor(
    invocation: Invocation,
    repair: Annotated[bool, typer.Option("--repair", help="Mend the root. Nothing is deleted.")] = False,
) -> Reply:
    """Show versions, devices and what is missing, and check the root."""
    versions = {package: _version(package) for package in _PACKAGES}
    missing = [package for package, version in versions.items() if version is None]
    unsupported = install.platform_problem()
    problems = [unsupported] if unsupported else _missing_problems(missing)
    devices: list[str] = []
    if versions["tensorflow"] and not unsupported:
        devices, problem = _devices()
        if problem:
            problems.append(problem)
        if cuda.has_wheels():
            problems += cuda.load_libraries()
    root, in_root, repaired = _root_problems(invocation, repair=repair)
    problems += in_root
    advice = []
    if folder := _uncompiled_folder():
        advice.append(f"Imports are slow without bytecode. Run: {sys.executable} -m compileall -q {folder}")

    system = " ".join(filter(None, [platform.system(), platform.machine(), *platform.libc_ver()]))
    document = {
        "ok": not problems,
        "python": platform.python_version(),
        "platform": system,
        "cpus": os.cpu_count(),
        "devices": devices,
        "versions": versions,
        "missing": missing,
        "root": root,
        "problems": problems,
        "repaired": repaired,
        "advice": advice,
    }
    rows = {
        "system": f"{system}, {os.cpu_count()} processors",
        "python": f"{platform.python_version()} ({sys.executable})",
        "devices": ", ".join(devices) or "unknown",
        **{package: version or "missing" for package, version in versions.items()},
        "root": root or "none here",
    }
    lines = [f"{name:<27} {value}" for name, value in rows.items()]
    lines.append("")
    lines += [f"Repaired: {fault}" for fault in repaired]
    lines += problems or ["Ready."]
    lines += advice
    return Reply(document, "\n".join(lines), 1 if problems else 0)


def setup(invocation: Invocation) -> Reply:
    """Finish the install: add the TFX wheels that pip cannot resolve on older systems."""
    install.require_supported_platform()
    missing = install.missing_wheels()
    if not missing:
        return Reply({"installed": []}, "Nothing is missing.")
    install.install(missing)
    return Reply({"installed": missing}, f"Installed {', '.join(missing)}.")
