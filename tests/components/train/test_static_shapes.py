"""What can be checked of a TPU without one: XLA takes its steps, in bfloat16, with static shapes.

The TPU build of TensorFlow has no XLA for a CPU, so this uses the pipeline's own.
"""

import pytest
import tensorflow as tf

from components.artifacts.model_card import Architecture, Normalisation
from components.config.backbones import BACKBONES
from components.config.networks import BUILT_IN
from components.train.fit.devices import Devices
from components.train.fit.loop import Training
from components.train.fit.recipe import Hardware, choose_recipe
from components.train.search import frozen_backbone
from tests.support.training import make_job, tagged_job

pytestmark = pytest.mark.exhaustive
TPU = Hardware("TPU", 1, 1, "bfloat16")


def _is_static(function, *arguments):
    """Lowers a function to XLA's operations, which fails on any that XLA lacks. `<=` marks a dynamic size."""
    program = function.experimental_get_compiler_ir(*arguments)("hlo")
    return "ENTRY" in program and "<=" not in program


def _loop_is_static(job, folder):
    devices = Devices()
    devices.hardware = TPU
    training = Training(job, job.start, choose_recipe(job, job.start, TPU), devices, str(folder))
    dataset = training.training_input().build()
    batch = next(iter(dataset))
    step = tf.function(training.learner.replica_step, jit_compile=True)
    has_static_input = all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
    return has_static_input and _is_static(step, batch["image"], batch["label"], tf.constant(0.1))


@pytest.mark.parametrize("new_job", [make_job, tagged_job], ids=["single", "multi"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_the_training_step(tmp_path, name, new_job):
    small = Architecture(name=name, image_size=28, view="shift", channels=1 if name == "mnist" else 3)
    architecture = Architecture(name=name, image_size=56, view="crop") if name in BACKBONES else small
    assert _loop_is_static(
        new_job(tmp_path, architecture=architecture, batch_size=8, precision="auto"), tmp_path
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_the_embedding_pass(name, monkeypatch):
    """A head and an anomaly model use the device for this pass alone."""
    cpus = tf.config.list_logical_devices("CPU")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: cpus)
    # The weights' values play no part.
    monkeypatch.setattr(frozen_backbone, "load_timm_weights", lambda *_: None)
    architecture = Architecture(name=name, image_size=56, view="whole")
    backbone = frozen_backbone.FrozenBackbone(
        architecture, Normalisation.published(name), {}, TPU, ("mean", "peak")
    )
    [pixels], _ = backbone._forward.structured_input_signature
    forward = tf.function(lambda images: backbone._forward(images), jit_compile=True, autograph=False)
    assert pixels.shape.is_fully_defined() and _is_static(forward, tf.zeros(pixels.shape, pixels.dtype))
