import pathlib
import shutil

import pytest

HERE = pathlib.Path(__file__).parent


@pytest.fixture
def stored(tmp_path):
    """Photos, a configuration, and the `state/` and `serving/` that two real runs left in format 1."""
    shutil.unpack_archive(HERE / "format-1.tar.xz", tmp_path)
    return tmp_path / "everlens-out"
