import pytest

from components import cloud_calls, webhook
from tests.cloud.gcs import Emulator
from tests.cloud.projects import overrides
from tests.support import Answer


@pytest.fixture(autouse=True)
def gcs():
    """For every test, so that no gs:// address in one can mean the real service."""
    with Emulator().running() as emulator:
        yield emulator


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path_factory):
    """No client finds this machine's credentials or its kfp context."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in (
        "GOOGLE_APPLICATION_CREDENTIALS",
        "CLOUDSDK_CONFIG",
        "EVERLENS_KFP_TOKEN",
        webhook.URL_VARIABLE,
    ):
        # Set first, so that a value which the test leaves behind is taken away.
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    return home


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(cloud_calls, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(cloud_calls, "POLL_SECONDS", 0.01)


@pytest.fixture
def kubeflow(monkeypatch, own_home):
    from tests.cloud.kubeflow_server import KubeflowServer

    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(own_home / "context.json"))
    monkeypatch.setattr("kfp.Client._NAMESPACE_PATH", str(own_home / "namespace"))
    with KubeflowServer().running() as server:
        yield server


@pytest.fixture
def vertex():
    from tests.cloud.vertex_server import VertexServer

    with VertexServer().running() as server:
        yield server


@pytest.fixture(params=["kubeflow", "vertex"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The command line in this process, which has paid for importing TFX already."""
    from pipeline.cli import execute

    monkeypatch.chdir(tmp_path)

    def run(*arguments, settings, as_json=True):
        options = [word for override in overrides(settings) for word in ("--set", override)]
        status = execute([*arguments, *options, *(["--json"] if as_json else [])])
        return Answer(status, *capsys.readouterr())

    return run
