import os
import pathlib
import signal
import sys

import pytest

# Read once, at import, by Google's clients and by TensorFlow. Without it they probe for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"
# The same for Amazon's, which would also find this machine's account. And no run reaches a real tracker.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_"))]:
    del os.environ[name]
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. More threads of BLAS and OpenMP only spin, which can double a test's time.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell's background job ignores Ctrl-C, and the processes that tests send it to would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.support.fixtures"]


def pytest_collection_modifyitems(items):
    """The whole runs and then the slow files start first, so that no worker is left alone at the end."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.parent.name != "end_to_end", item.path not in slow_files))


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


@pytest.fixture(autouse=True)
def no_real_bucket(monkeypatch):
    """So that no gs:// address in a test can mean the real service. The `gcs` fixture puts a server there."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", os.environ.get("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9"))


@pytest.fixture(autouse=True)
def float32_policy():
    """Training sets Keras's global policy."""
    yield
    if keras := sys.modules.get("keras"):
        keras.config.set_dtype_policy("float32")
