import os
import pathlib
import signal
import sys

import pytest

# Read once, at import, by Google's clients and by TensorFlow. Without it they probe for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell's background job ignores Ctrl-C, and the processes that tests send it to would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def no_arguments():
    """TFX's executors parse sys.argv, and would take pytest's `-v` for absl's."""
    del sys.argv[1:]


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EVERLENS_TEST_DATA")
    if not folder:
        pytest.skip("EVERLENS_TEST_DATA does not name a folder of real data sets")
    return pathlib.Path(folder).resolve()
