import shutil
import subprocess
import sys

import pytest

from components.plan import run_key
from components.settings import Settings
from tests import support
from tests.support.made_up import ARCHITECTURE


def key(**train):
    return run_key.training_key(Settings(data={"source": "photos"}, train=train), ARCHITECTURE, "images")


@pytest.mark.parametrize("train", [{"cache": "none"}, {"tf_data_service": "managed"}, {"seed": 1}])
def test_what_changes_the_training_changes_the_key(train):
    assert key(**train) != key()


def test_where_and_how_fast_it_trains_does_not():
    assert key(cache="disk", checkpoint_seconds=5, steps_per_execution=3) == key()
    assert key(tf_data_service="grpc://here:1") == key(tf_data_service="managed", service_workers=9)


def test_a_new_version_of_the_training_changes_the_key(monkeypatch):
    before = key()
    monkeypatch.setattr(run_key, "TRAINING_VERSION", run_key.TRAINING_VERSION + 1)
    assert key() != before


def test_an_upgrade_of_a_comment_does_not(tmp_path):
    shutil.copytree(support.REPOSITORY / "components", tmp_path / "components")
    with open(tmp_path / "components/train/fit/loop.py", "a") as source:
        source.write("# A later release.\n")
    script = f"import components, {__name__} as test; print(components.__file__, test.key())"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=support.environment())
    assert output.decode().split() == [str(tmp_path / "components/__init__.py"), key()]
