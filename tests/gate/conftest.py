import json

import pytest

from components.root import Root
from pipeline.cli import execute
from tests.gate.made_up import Project


@pytest.fixture
def project(tmp_path):
    return Project(Root(str(tmp_path / "root")), tmp_path / "exports")


@pytest.fixture
def cli(project, capsys):
    """Runs a command on the project's root, and gives its exit status with its JSON or its text."""

    def run(*arguments, as_json=True):
        capsys.readouterr()
        status = execute([*arguments, "--set", f"root={project.root.location}", *["--json"] * as_json])
        output = capsys.readouterr().out
        return status, json.loads(output) if as_json else output

    return run
