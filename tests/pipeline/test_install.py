import platform
import subprocess
import sys
import types

import pytest

from components.errors import EverlensError
from pipeline import install
from tests import support


@pytest.fixture
def system(monkeypatch):
    def pretend(name="Linux", machine="x86_64", libc=("glibc", "2.36"), python=(3, 11), virtualenv=True):
        monkeypatch.setattr(platform, "system", lambda: name)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(platform, "libc_ver", lambda: libc)
        fields = {"version_info": python, "prefix": "/venv" if virtualenv else "/usr", "base_prefix": "/usr"}
        monkeypatch.setattr(install, "sys", types.SimpleNamespace(**(vars(sys) | fields)))

    return pretend


@pytest.fixture
def installs(monkeypatch):
    """TFX is missing, and the installer's command lines are collected."""
    commands = []
    monkeypatch.setattr(install, "_is_installed", lambda package, file: False)
    monkeypatch.setattr(install, "_run", commands.append)
    monkeypatch.delenv(install.FORBID_VARIABLE, raising=False)
    return commands


@pytest.mark.parametrize(
    "facts",
    [{"machine": "aarch64"}, {"name": "Windows", "machine": "AMD64"}, {"name": "Darwin"}]
    + [{"libc": ("", "")}, {"python": (3, 12)}],
)
@pytest.mark.parametrize("command", ["run", "demo", "setup"])
def test_an_unsupported_platform_gets_one_sentence(system, call, workdir, facts, command):
    system(**facts)
    answer = call(command)
    assert answer.status == 1
    assert answer.stderr.count("\n") == 1 and ". " not in answer.stderr and "container" in answer.stderr


@pytest.mark.parametrize(
    ("facts", "metadata"),
    [
        ({}, "1.17.1"),
        ({"python": (3, 13), "libc": ("glibc", "2.41")}, "1.21.0"),
        ({"name": "Darwin", "machine": "arm64", "libc": ("", "")}, "1.21.0"),
    ],
)
def test_a_virtualenv_gets_the_wheels_for_its_system(system, installs, capsys, facts, metadata):
    system(**facts)
    install.require_tfx()
    assert {"--no-deps", "tfx==1.21.0", f"ml-metadata=={metadata}"} <= set(installs[-1])
    assert install.FORBID_VARIABLE in capsys.readouterr().err


@pytest.mark.parametrize(("virtualenv", "forbidden"), [(False, ""), (True, "1")])
def test_otherwise_the_command_is_only_printed(system, installs, monkeypatch, virtualenv, forbidden):
    system(virtualenv=virtualenv)
    monkeypatch.setenv(install.FORBID_VARIABLE, forbidden)
    with pytest.raises(EverlensError, match=r"everlens setup.*--no-deps tfx==1.21.0"):
        install.require_tfx()
    assert not installs


@pytest.mark.parametrize(("uv", "starts"), [("/bin/uv", [["/bin/uv", "pip"]]), (None, None)])
def test_a_virtualenv_without_pip_uses_uv_or_ensurepip(system, installs, monkeypatch, uv, starts):
    system()
    monkeypatch.setattr(install, "_has_pip", lambda: False)
    monkeypatch.setattr(install.shutil, "which", lambda name: uv)
    install.require_tfx()
    if uv:
        assert [command[:2] for command in installs] == starts and "--compile-bytecode" in installs[0]
    else:
        assert [command[2] for command in installs] == ["ensurepip", "pip"]


def test_setuptools_still_imports_after_looking_for_pip():
    code = "from pipeline import install; install.install_command([]); import setuptools"
    done = subprocess.run([sys.executable, "-c", code], env=support.environment(), capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_failed_install_gives_its_cause(system, monkeypatch):
    failing = [sys.executable, "-c", "raise SystemExit('no route to the index')"]
    monkeypatch.setattr(install, "install_command", lambda requirements: failing)
    with pytest.raises(EverlensError, match="could not be installed: no route to the index"):
        install.install(["tfx"])


def test_this_environment_is_whole(call):
    assert call("setup", "--json").json == {"installed": []}
    doctor = call("doctor", "--json")
    assert (doctor.status, doctor["missing"], doctor["versions"]["tfx"]) == (0, [], "1.21.0")
    assert "CPU:0" in doctor["devices"]


def test_doctor_names_what_is_missing_and_the_fix(call, monkeypatch):
    from pipeline.cli import environment

    monkeypatch.setattr(environment, "_version", lambda name: None if name in ("tfx", "tensorflow") else "1")
    doctor = call("doctor")
    assert doctor.status == 1
    assert "Missing: tfx. Run `everlens setup`" in doctor.stdout and "Missing: tensorflow" in doctor.stdout
