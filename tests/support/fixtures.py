"""The fixtures that tests in several folders share."""

import json

import numpy as np
import pytest
from PIL import Image

from benchmarks import servers
from components.io import api_calls
from components.io.root import Root
from components.runs import webhook
from pipeline.cli import execute
from tests import support
from tests.support.cloud import overrides
from tests.support.gcs import Emulator
from tests.support.processes import Family
from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    """A source and a root, with the data steps as plain calls."""
    return Project(tmp_path / "photos", tmp_path / "root")


@pytest.fixture
def workdir(tmp_path):
    """A folder with a few images and a configuration, in which nothing has run."""
    support.write_class_folders(tmp_path / "photos", per_class=30)
    (tmp_path / "everlens.yaml").write_text("data:\n  source: photos\n")
    return tmp_path


@pytest.fixture
def deployment(tmp_path):
    """A root whose runs start at the Pusher."""
    from tests.support.made_up import Deployment

    return Deployment(Root(str(tmp_path / "root")), tmp_path / "exports")


@pytest.fixture
def colours(monkeypatch):
    """Has the published backbone give each patch's colour, which spares the tests its weights."""
    from components.artifacts.embeddings import EmbeddedImages
    from components.images import decoding
    from components.train.search.embedder import BackboneEmbedder

    def embed(_, images, poolings):
        for image in images:
            picture = decoding.read(image.content, 112).image.convert("RGB")
            cells = np.asarray(picture.resize((8, 8), Image.Resampling.BOX)).reshape(1, -1, 3) / 64 - 2
            patches = np.dstack([cells, np.ones((1, 8 * 8))]).astype(np.float16)
            yield EmbeddedImages(np.array([image.id]), {"peak": patches, "mean": patches.mean(axis=1)})

    monkeypatch.setattr(BackboneEmbedder, "embed", embed)


@pytest.fixture
def family():
    family = Family()
    yield family
    family.kill()


@pytest.fixture
def call(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, for commands that start no pipeline."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = execute([str(argument) for argument in arguments])
        return support.Answer(status, *capsys.readouterr())

    return call


@pytest.fixture
def operate(deployment, capsys):
    """Runs a command on the deployment's root, and gives its exit status with its JSON or its text."""

    def run(*arguments, as_json=True):
        capsys.readouterr()
        status = execute([*arguments, "--set", f"root={deployment.root.location}", *["--json"] * as_json])
        output = capsys.readouterr().out
        return status, json.loads(output) if as_json else output

    return run


@pytest.fixture
def cli(call, gcs):
    """As `call`, with dotted settings and a bucket."""

    def run(*arguments, settings, as_json=True):
        options = [word for override in overrides(settings) for word in ("--set", override)]
        return call(*arguments, *options, *["--json"] * as_json)

    return run


@pytest.fixture
def own_home(monkeypatch, tmp_path_factory):
    """No client finds this machine's credentials or its kfp context, and none waits between tries."""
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
    monkeypatch.setattr(api_calls, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(api_calls, "POLL_SECONDS", 0.01)
    return home


@pytest.fixture
def gcs(own_home):
    with Emulator().running() as emulator:
        yield emulator


@pytest.fixture(scope="session")
def installed_servers():
    if not servers.PROGRAMS.exists():
        pytest.skip("`make servers` has not been run")


@pytest.fixture(scope="session")
def minio(installed_servers, tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as variables:
        yield variables


def _seaweedfs(version, tmp_path_factory):
    if not servers.seaweedfs_program(version).exists():
        pytest.skip("`make servers` has not been run")
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs"), version) as variables:
        yield variables


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    yield from _seaweedfs("4.18", tmp_path_factory)


@pytest.fixture(scope="session")
def old_seaweedfs(tmp_path_factory):
    """Like the one that KFP 2.16 ships, it tests a condition and writes later."""
    yield from _seaweedfs("4.09", tmp_path_factory)


@pytest.fixture
def s3_store(request):
    """The variables that lead to MinIO, or to the store whose fixture an indirect parameter names."""
    return request.getfixturevalue(getattr(request, "param", "minio"))


@pytest.fixture
def bucket_in(monkeypatch):
    """Returns the address of an empty bucket in a store. This process and its children can reach it."""
    from s3fs import S3FileSystem

    def new_bucket(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # A client reads the variables only once.
        S3FileSystem.clear_instance_cache()
        return servers.new_bucket()

    yield new_bucket
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3(s3_store, bucket_in):
    return bucket_in(s3_store)


@pytest.fixture
def dask_cluster(s3, minio, tmp_path_factory):
    """It has no worker yet."""
    with servers.DaskCluster(tmp_path_factory.mktemp("dask"), minio) as cluster:
        yield cluster


@pytest.fixture
def kubeflow(monkeypatch, own_home, gcs):
    from tests.support.kubeflow_server import KubeflowServer

    monkeypatch.setattr("kfp.Client._LOCAL_KFP_CONTEXT", str(own_home / "context.json"))
    monkeypatch.setattr("kfp.Client._NAMESPACE_PATH", str(own_home / "namespace"))
    with KubeflowServer().running() as server:
        yield server


@pytest.fixture
def vertex(gcs):
    from tests.support.vertex_server import VertexServer

    with VertexServer().running() as server:
        yield server


@pytest.fixture(params=["kubeflow", "vertex"])
def server(request):
    return request.getfixturevalue(request.param)
