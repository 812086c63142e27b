"""A real MinIO, SeaweedFS and Dask cluster on loopback, for the benchmarks and the tests."""

import contextlib
import os
import pathlib
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

from benchmarks.command import REPOSITORY

# `make servers` fills it.
PROGRAMS = REPOSITORY / ".servers/bin"
_START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def started(
    command: Sequence[object],
    log: pathlib.Path,
    is_ready: Callable[[], object],
    seconds: float = _START_SECONDS,
    **variables: str,
) -> Iterator[subprocess.Popen]:
    """`is_ready` may raise OSError for a server that does not answer yet."""
    words = list(map(str, command))
    deadline = time.monotonic() + seconds
    with (
        open(log, "w") as file,
        subprocess.Popen(
            words, cwd=log.parent, env=os.environ | variables, stdout=file, stderr=file
        ) as process,
    ):
        try:
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    if is_ready():
                        break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{words} did not start:\n{log.read_text()[-4000:]}")
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def minio(folder: pathlib.Path) -> Iterator[dict[str, str]]:
    """Gives the variables that lead a client there."""
    address = f"127.0.0.1:{free_port()}"
    password = uuid.uuid4().hex
    with started(
        [
            PROGRAMS / "minio",
            "server",
            "--address",
            address,
            "--certs-dir",
            folder / "certs",
            folder / "data",
        ],
        folder / "minio.log",
        lambda: urllib.request.urlopen(f"http://{address}/minio/health/cluster").read() is not None,
        MINIO_ROOT_USER="everlens",
        MINIO_ROOT_PASSWORD=password,
        MINIO_BROWSER="off",
        # It would ask its makers for a newer release.
        MINIO_UPDATE="off",
    ):
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "everlens",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def seaweedfs_program(version: str) -> pathlib.Path:
    return PROGRAMS.parent / f"seaweedfs-{version}/bin/weed"


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextlib.contextmanager
def seaweedfs(folder: pathlib.Path, version: str) -> Iterator[dict[str, str]]:
    """Gives the variables that lead a client there. As in Kubeflow, one process holds all of its parts."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    flags = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.peers": "none",
        # Each bucket takes volumes of its own.
        "master.volumeSizeLimitMB": 64,
        "volume.max": 2000,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
    }
    keys = {"AWS_ACCESS_KEY_ID": "everlens", "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex}
    address = f"http://127.0.0.1:{ports['s3.port']}"

    def is_ready() -> bool:
        urllib.request.urlopen(f"{address}/status").close()
        # It has a place for a file once its volume server has joined.
        return b"fid" in urllib.request.urlopen(f"http://127.0.0.1:{ports['master.port']}/dir/assign").read()

    options = [f"-{name}={value}" for name, value in flags.items()]
    command = [seaweedfs_program(version), "server", "-s3", *options]
    with started(command, folder / "weed.log", is_ready, **keys):
        yield {"AWS_ENDPOINT_URL": address, "AWS_EC2_METADATA_DISABLED": "true", **keys}


def new_bucket() -> str:
    """In the store that the environment names."""
    from s3fs import S3FileSystem

    name = f"everlens-{uuid.uuid4().hex[:12]}"
    S3FileSystem(skip_instance_cache=True).call_s3("create_bucket", Bucket=name)
    return f"s3://{name}"


class DaskCluster:
    """A scheduler, and workers that each have a process and a core of their own."""

    def __init__(self, folder: pathlib.Path, variables: Mapping[str, str]) -> None:
        self._folder = folder
        self._port = free_port()
        self._stack = contextlib.ExitStack()
        self._variables = {**variables, "PYTHONPATH": str(REPOSITORY), "TF_ENABLE_ONEDNN_OPTS": "1"}
        self.address = f"tcp://127.0.0.1:{self._port}"
        self.beam_args = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]
        self.workers: list[subprocess.Popen] = []

    def _start(
        self, name: str, words: Sequence[object], ready: str, prefix: Sequence[object] = ()
    ) -> subprocess.Popen:
        log = self._folder / f"{name}.log"
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [*prefix, sys.executable, "-m", "dask", *words, *local]
        return self._stack.enter_context(
            started(command, log, lambda: ready in log.read_text(), **self._variables)
        )

    def add_worker(self) -> None:
        number = len(self.workers)
        cores = sorted(os.sched_getaffinity(0))
        words = ["worker", self.address, "--nthreads=1", "--no-nanny", "--memory-limit=0"]
        pinned = ["taskset", "--cpu-list", cores[number % len(cores)]]
        self.workers.append(self._start(f"worker-{number}", words, "Registered to", pinned))

    def __enter__(self) -> "DaskCluster":
        self._start("scheduler", ["scheduler", f"--port={self._port}"], "Scheduler at")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
