"""A trainer on one core, with or without a service worker on another.

    service input|train local|service RECORDS_FOLDER PRECISION

`input` only takes batches at 224 px. `train` feeds the MNIST network with crops of photos.
"""

import contextlib
import os
import sys

from benchmarks.speed.contenders.turns import serve
from components.artifacts.dataset import Shard, Split
from components.artifacts.model_card import Architecture
from components.config.train import TrainSettings
from components.train.data_service import managed_service
from components.train.environment import use_onednn


def main(work: str, place: str, folder: str, precision: str) -> None:
    trainer_core, worker_core = sorted(os.sched_getaffinity(0))[:2]
    use_onednn()
    # A child keeps the cores that its parent had when it started.
    os.sched_setaffinity(0, {worker_core})
    with managed_service(1) if place == "service" else contextlib.nullcontext() as address:
        os.sched_setaffinity(0, {trainer_core})
        from benchmarks.speed.contenders import tf_input
        from components.train.bench import stepper, timed_job
        from components.train.fit.devices import Devices

        files = tf_input.record_files(folder)
        if work == "input":
            tf_input.serve_batches(tf_input.everlens(files, tf_data_service=address))
        else:
            job = timed_job(
                Architecture(name="mnist", image_size=28, channels=1, view="crop"),
                TrainSettings(batch_size=100, cache="none", tf_data_service=address, precision=precision),
                Split(shards=[Shard(location=file, count=1_000_000) for file in files]),
            )
            serve(stepper(job, Devices(), synthetic=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
