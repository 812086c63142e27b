"""Jobs that run with nothing importable but what an image installs, in that image's Python, on the CPU."""

import subprocess

import pytest

from components.artifacts.model_card import Architecture, ModelCard
from components.train import job_spec
from tests.components.train.methods.test_anomaly import job_in as anomaly_job
from tests.support import REPOSITORY, environment, in_image
from tests.support.training import make_job, searching_job, summary_in, tagged_job

pytestmark = pytest.mark.slow
MNIST = Architecture(name="mnist", image_size=28, view="shift", channels=1)


def run_in(image, module, *arguments):
    """Returns what the module prints."""
    if not (REPOSITORY / f".venv-{image}/.installed").exists():
        pytest.skip("`make image-venvs` has not been run")
    command = [REPOSITORY / f".venv-{image}/bin/python", "-m", module, *arguments]
    variables = environment(PYTHONPATH=str(REPOSITORY), CUDA_VISIBLE_DEVICES="", TPU_SKIP_MDS_QUERY="1")
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def train_in(image, job, folder):
    """Starts the job as Vertex AI does."""
    job.save(str(folder / job_spec.JOB_FILE))
    run_in(image, "components.train.vertex_replica", folder / job_spec.JOB_FILE)


def test_the_pipeline_exports_what_the_tpu_image_has_trained(tmp_path):
    train_in("tpu", make_job(tmp_path, architecture=MNIST, learning_rate=0.003), tmp_path)
    assert in_image.export(tmp_path) >= 0.9


def test_the_gpu_image_trains_and_exports(tmp_path):
    train_in("gpu", make_job(tmp_path, architecture=MNIST, learning_rate=0.003), tmp_path)
    assert float(run_in("gpu", in_image.__name__, tmp_path)) >= 0.9


@pytest.mark.exhaustive
def test_each_of_cudas_libraries_loads_in_the_gpu_image():
    if not (REPOSITORY / ".venv-gpu/.cuda").exists():
        pytest.skip("`make test-images` installs CUDA's libraries")
    assert run_in("gpu", "components.train.cuda") == ""


@pytest.mark.exhaustive
def test_the_tpu_image_fits_a_head_learns_tags_and_finds_anomalies(tmp_path):
    head, tags, anomalies = (tmp_path / name for name in ("head", "tags", "anomalies"))
    backbone = Architecture(name="resnet18", image_size=64, view="whole")
    train_in("tpu", searching_job(head, backbone, frozen_stages=4, epochs="auto", learning_rate="auto"), head)
    assert ModelCard.load(str(head / job_spec.CARD_FILE)).is_frozen
    assert in_image.export(head) >= 0.9
    train_in("tpu", tagged_job(tags), tags)
    assert summary_in(tags).validation_accuracy > 0.9
    train_in("tpu", anomaly_job(anomalies), anomalies)
    assert ModelCard.load(str(anomalies / job_spec.CARD_FILE)).task.finds_anomalies
