"""`everlens doctor` and `everlens setup`."""

import importlib.metadata
import importlib.util
import json
import os
import platform
import subprocess
import sys

from pipeline import install
from pipeline.cli.command import Invocation, Reply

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
    "import json, tensorflow as tf; "
    "print(json.dumps([d.name.removeprefix('/physical_device:') for d in tf.config.list_physical_devices()]))"
)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _devices() -> tuple[list[str], str | None]:
    """Asked in another process, since a broken TensorFlow can take its process with it."""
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


def doctor(invocation: Invocation) -> Reply:
    """Show versions, devices and what is missing."""
    versions = {package: _version(package) for package in _PACKAGES}
    missing = [package for package, version in versions.items() if version is None]
    unsupported = install.platform_problem()
    problems = [unsupported] if unsupported else _missing_problems(missing)
    devices: list[str] = []
    if versions["tensorflow"] and not unsupported:
        devices, problem = _devices()
        problems += [problem] if problem else []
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
        "problems": problems,
        "advice": advice,
    }
    rows = {
        "system": f"{system}, {os.cpu_count()} processors",
        "python": f"{platform.python_version()} ({sys.executable})",
        "devices": ", ".join(devices) or "unknown",
        **{package: version or "missing" for package, version in versions.items()},
    }
    lines = [f"{name:<27} {value}" for name, value in rows.items()]
    return Reply(document, "\n".join([*lines, "", *(problems or ["Ready."]), *advice]), 1 if problems else 0)


def setup(invocation: Invocation) -> Reply:
    """Finish the install: add the TFX wheels that pip cannot resolve on older systems."""
    install.require_supported_platform()
    missing = install.missing_wheels()
    if missing:
        install.install(missing)
    return Reply(
        {"installed": missing}, f"Installed {', '.join(missing)}." if missing else "Nothing is missing."
    )
