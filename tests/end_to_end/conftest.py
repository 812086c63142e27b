import pytest

from tests import support
from tests.end_to_end.processes import Family


@pytest.fixture
def family():
    family = Family()
    yield family
    family.kill()


@pytest.fixture
def project(tmp_path):
    """A folder with a few images and a configuration, in which nothing has run."""
    support.write_class_folders(tmp_path / "photos", per_class=30)
    (tmp_path / "everlens.yaml").write_text("data:\n  source: photos\n")
    return tmp_path


@pytest.fixture
def call(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, for commands that start no pipeline."""
    from pipeline.cli import execute

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = execute([str(argument) for argument in arguments])
        return support.Answer(status, *capsys.readouterr())

    return call
