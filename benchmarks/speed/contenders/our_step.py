"""Everlens's training step, with every layer learning: `our_step NETWORK BATCH PRECISION`."""

import sys

from benchmarks.speed.contenders.turns import serve
from components.dataset import Shard, Split
from components.model_card import Architecture, Normalisation
from components.train.job_spec import TrainingJob
from components.train.native import use_onednn
from components.train.settings import TrainSettings


def job_for(name: str, files: list[str], view: str = "whole", **settings: object) -> TrainingJob:
    size, channels = (28, 1) if name == "mnist" else (224, 3)
    return TrainingJob(
        run="bench",
        identity="",
        architecture=Architecture(name=name, image_size=size, channels=channels, view=view),
        normalisation=Normalisation(mean=[128.0], deviation=[64.0]),
        settings=TrainSettings(**settings),
        class_ids={str(number): number for number in range(1, 11)},
        class_counts=[1] * 10,
        train=Split(shards=[Shard(location=file, count=1_000_000) for file in files]),
        validation=Split(),
        stored_size=256,
        checkpoints="",
        tensorboard="",
    )


if __name__ == "__main__":
    use_onednn()
    from components.train.bench import stepper

    serve(stepper(job_for(sys.argv[1], [""], batch_size=int(sys.argv[2]), precision=sys.argv[3])))
