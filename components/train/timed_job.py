"""A training job that is only timed. Speed does not depend on the weights' values, so none are loaded."""

from components.dataset import Shard, Split
from components.model_card import Architecture, Normalisation
from components.train.job_spec import TrainingJob
from components.train.settings import TrainSettings

_PLENTY = Split(shards=[Shard(location="", count=1_000_000)])


def timed_job(
    shown: Architecture,
    settings: TrainSettings,
    train: Split = _PLENTY,
    class_ids: dict[str, int] | None = None,
) -> TrainingJob:
    """Without data, it has ten classes and suits synthetic input."""
    class_ids = class_ids or {str(number): number for number in range(1, 11)}
    return TrainingJob(
        run="bench",
        identity="",
        architecture=shown,
        normalisation=Normalisation(mean=[128.0], deviation=[64.0]),
        settings=settings,
        class_ids=class_ids,
        class_counts=[train.class_counts.get(name, 1) for name in class_ids],
        train=train,
        validation=Split(),
        stored_size=shown.source_side,
        checkpoints="",
        tensorboard="",
    )
