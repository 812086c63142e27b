"""The training job: `python -m components.train.job JOB_FILE`. It imports no TFX.

Without an argument it loads TensorFlow, then reads the file's location from standard input, and
ends when that closes.
"""

import contextlib
import json
import os
import signal
import sys
import tempfile
import traceback
from typing import NoReturn

from components.artifacts.training import SUMMARY_FILE
from components.config.train import MANAGED
from components.errors import EverlensError
from components.io import processes, progress, storage
from components.io.arrays import save_arrays
from components.train import data_service, job_spec
from components.train.environment import use_onednn
from components.train.fit.recipe import choose_recipe
from components.train.job_spec import TrainingJob, beside

use_onednn()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from components.train.fit.devices import Devices  # noqa: E402
from components.train.fit.loop import Interrupted, Training  # noqa: E402
from components.train.models.weights import weights_of  # noqa: E402

_STARTS = {
    "scratch": "from scratch",
    "imagenet": "from ImageNet weights",
    "file": "from the given weights",
    "served": "from the served model",
}


def _fail(location: str, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    with contextlib.suppress(OSError, EverlensError):
        storage.write_bytes(beside(location, job_spec.ERROR_FILE), message.encode())
    processes.exit_now(1)


def _service(job: TrainingJob, stack: contextlib.ExitStack) -> str | None:
    address = job.settings.tf_data_service
    if address == MANAGED:
        if address := os.environ.get(data_service.ADDRESS_VARIABLE):
            # The platform starts its machines in no particular order.
            data_service.wait_for_workers(address, data_service.OUTAGE_SECONDS)
            return address
        return stack.enter_context(data_service.managed_service(job.settings.service_workers))
    if address:
        data_service.wait_for_workers(address)
    return address


def train(location: str) -> Training:
    job = TrainingJob.load(location)
    devices = Devices()
    hardware, shown = devices.hardware, job.architecture
    recipe = choose_recipe(job, hardware)
    if devices.is_chief:
        progress.note(
            f"{shown.describe()} {_STARTS[job.start.kind]}: {recipe.describe()}, "
            f"{job.settings.schedule} schedule, on {hardware.replicas} {hardware.kind}"
        )
    keras.utils.set_random_seed(job.settings.seed)
    # A global seed would make every service worker shuffle and crop alike.
    tf.random.set_seed(job.settings.seed if job.settings.deterministic else None)
    if job.settings.deterministic:
        tf.config.experimental.enable_op_determinism()

    with contextlib.ExitStack() as stack:
        service = _service(job, stack)
        # Under the root a cache is on a real disk, and `clean` finds it after a kill.
        parent = None if storage.is_remote(location) else beside(location, "")
        cache_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="everlens-cache-", dir=parent))
        training = Training(job, recipe, devices, cache_dir)
        # A KeyboardInterrupt inside one of TensorFlow's callbacks would come out as another error.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: training.stop_requested.set())
        if service:
            watchdog = data_service.Watchdog(service, lambda fault: _fail(location, fault))
            stack.callback(watchdog.stop)
            outcome = training.run(service, watchdog.beat)
        else:
            outcome = training.run()

    if devices.is_chief:
        save_arrays(beside(location, job_spec.WEIGHTS_FILE), weights_of(training.learner.network))
        outcome.save(beside(location, SUMMARY_FILE))
    # No host leaves while the chief still writes.
    devices.largest(0)
    return training


def _explain(error: BaseException) -> str:
    if isinstance(error, EverlensError):
        return str(error)
    if isinstance(error, tf.errors.ResourceExhaustedError) and "OOM" in error.message:
        return "Training ran out of memory. Lower train.batch_size or model.image_size."
    if isinstance(error, tf.errors.OpError):
        # The cause follows a trace of where the operation was defined.
        lines = [line.strip() for line in error.message.splitlines()]
        causes = [
            line for line in lines if line and not line.startswith(("[[", "File ", "Detected at", "Graph ex"))
        ]
        return f"Training failed: {causes[-1] if causes else error.message}"
    return f"Training failed: {type(error).__name__}: {error}"


def main(arguments: list[str]) -> NoReturn:
    if arguments:
        [location] = arguments
    else:
        line = sys.stdin.readline()
        if not line:
            processes.exit_now(1)
        location = json.loads(line)
        processes.exit_with_parent()
    try:
        train(location)
    except (Interrupted, KeyboardInterrupt):
        processes.exit_now(128 + signal.SIGTERM)
    except Exception as error:  # noqa: BLE001 - the executor reads the cause from a file
        traceback.print_exc()
        _fail(location, _explain(error))
    processes.exit_now(0)


if __name__ == "__main__":
    main(sys.argv[1:])
