"""Decides between the head on frozen embeddings, and the network that the training loop made."""

import numpy as np

from components.artifacts.training import Choice, TrainingSummary
from components.train.fit.learner import Scores
from components.train.job_spec import TrainingJob
from components.train.search.cross_validation import Scored


def settle(
    head: TrainingSummary,
    scored: Scored | None,
    job: TrainingJob,
    trained: TrainingSummary,
    validation: Scores | None,
) -> TrainingSummary:
    """The winner's summary, with both among its trials. `job` is the loop's.

    The head is quicker to retrain and changes fewer answers, so unasked-for training must clearly win.
    """
    assert head.choice
    choice = Choice(
        architecture=job.architecture,
        normalisation=job.normalisation,
        pretrained=job.start.pretrained,
        latency_ms=head.choice.latency_ms if job.start.pretrained else None,
    )
    trained = trained.model_copy(update={"choice": choice, "balanced": head.balanced})
    trials = [trial.model_copy(update={"kept": False}) for trial in head.trials]
    if scored is None or validation is None or not np.isin(validation.ids, scored.examples.ids).any():
        return trained.model_copy(update={"trials": trials}) if job.settings.asks_for_the_loop else head
    theirs = scored.among(validation.ids).recalibrated()
    rows = np.argsort(validation.ids)
    rows = rows[np.isin(validation.ids[rows], theirs.examples.ids)]
    ours = Scored(theirs.examples, validation.logits[rows], theirs.balanced).recalibrated()
    wins = ours.loss < theirs.loss if job.settings.asks_for_the_loop else ours.clearly_beats(theirs)
    how = "fine-tuned" if job.start.pretrained else "from scratch"
    trials += [
        theirs.as_trial(head.choice.architecture.describe()).model_copy(update={"kept": not wins}),
        ours.as_trial(f"{job.architecture.describe()}, {how}").model_copy(update={"kept": bool(wins)}),
    ]
    return (trained if wins else head).model_copy(update={"trials": trials})
