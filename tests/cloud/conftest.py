import pytest

from tests.cloud.gcs import Emulator


@pytest.fixture(autouse=True)
def gcs():
    """For every test, so that no gs:// address in one can mean the real service."""
    with Emulator().running() as emulator:
        yield emulator
