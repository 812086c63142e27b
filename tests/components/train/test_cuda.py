import importlib.metadata

from packaging.requirements import Requirement

from components.train import cuda
from tests.support import REPOSITORY


def test_the_locked_wheels_are_those_that_tensorflow_asks_for():
    lines = (REPOSITORY / "docker/gpu.txt").read_text().splitlines()
    locked = dict(line.split("==") for line in lines if not line.startswith("#"))
    wanted = [Requirement(it) for it in importlib.metadata.requires("tensorflow") if "and-cuda" in it]
    assert (
        {it.name for it in wanted if locked[it.name] in it.specifier} == set(locked) >= set(cuda._LIBRARIES)
    )


def test_a_damaged_library_is_named_with_its_wheel(tmp_path, monkeypatch):
    (record := tmp_path / "nvidia_cudnn_cu12-9.3.dist-info").mkdir()
    (record / "METADATA").write_text("Name: nvidia-cudnn-cu12")
    (record / "RECORD").write_text("libcudnn.so.9,,")
    (tmp_path / "libcudnn.so.9").write_bytes(b"torn")
    monkeypatch.syspath_prepend(tmp_path)
    problem = cuda.load_libraries()[-1]
    assert cuda.has_wheels() and str(tmp_path) in problem and "Install nvidia-cudnn-cu12" in problem
