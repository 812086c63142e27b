import pytest

from tests.ingest.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "photos", tmp_path / "root")
