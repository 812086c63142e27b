"""Finds the best frozen backbone for the data, and fits its head on the training and validation images."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from components.artifacts import records
from components.artifacts.head import Head
from components.artifacts.model_card import Architecture, gigaflops
from components.artifacts.slices import LeftOutTrial
from components.artifacts.training import Suspect, Trial
from components.io import progress
from components.io.arrays import load_arrays
from components.train import new_groups
from components.train.class_weights import class_weights
from components.train.context import JobContext
from components.train.fit import suspects
from components.train.fit.calibration import Scaling
from components.train.fitted import Fitted
from components.train.held_out import REFERENCE_IMAGES, HeldOut
from components.train.job_spec import SearchJob, loop_may_follow
from components.train.models.weights import with_head
from components.train.search.cross_validation import (
    MOST_PATCH_BYTES,
    CrossValidation,
    cross_validate,
    final_heads,
    patch_bytes,
)
from components.train.search.examples import Examples
from components.train.search.features import Features
from components.train.search.landmarks import fit_landmark_head
from components.train.search.race import Race
from components.train.search.scored import Scored


def fit_head(context: JobContext, earlier: Sequence[Fitted]) -> Fitted | None:
    """Returns the best head, if the job has a search. The chief fits it alone, on one device."""
    job = context.job
    if job.search is None or job.task.finds_anomalies or not context.devices.is_chief:
        return None
    return _HeadFitter(context, job.search).run()


@dataclasses.dataclass(frozen=True)
class _Embedded:
    """The features of the images that a head is to learn, and how a head does on them."""

    architecture: Architecture
    features: np.ndarray
    validation: CrossValidation | None


class _HeadFitter:
    def __init__(self, context: JobContext, search: SearchJob) -> None:
        job = context.job
        self._job = job
        self._search = search
        self._budget = context.budget
        self._classes = list(job.class_ids)
        self._examples = Examples.load(job.examples)
        self._test_ids = load_arrays(search.test_ids)["ids"].tolist()
        self._features = Features(job, search, context.embedding_hardware())

    def run(self) -> Fitted:
        space = self._search.space
        race = Race(self._job, self._search, self._features, self._examples, self._budget)
        winner = race.run() if space.is_open else space.candidates[0]
        progress.note(f"embedding for {winner.describe()}")
        self._budget.spent += self._budget.images * gigaflops(winner)
        self._warn_of_many_patches(winner)
        embedded = self._embed(winner)
        trials = list(race.trials)
        if space.is_open and winner.pooling == "peak" and embedded.validation:
            embedded, loser = self._confirm_pooling(embedded)
            trials.append(loser)
        self._drop_unused_patches(embedded.architecture)
        return self._fit(embedded, trials, race.latency(winner) if space.is_open else None)

    def _warn_of_many_patches(self, architecture: Architecture) -> None:
        """A retrain keeps its head on patches, however far the data has grown since the search."""
        needed = patch_bytes(architecture, self._budget.images, len(self._classes))
        if architecture.pooling == "peak" and needed > MOST_PATCH_BYTES:
            progress.warn(
                f"The head on patches needs about {needed / 1e9:,.0f} GB in $TMPDIR, and as much in the "
                "root's store/. The next search will try only heads on whole images."
            )

    def _embed(self, architecture: Architecture) -> _Embedded:
        """Embeds all the images, and cross-validates a head on them."""
        job = self._job
        examples = self._examples
        pooling = architecture.pooling
        # The Evaluator reads the test images' embeddings. Nothing here does.
        by_pooling = self._features.of(architecture, [pooling], examples.ids, also_store=self._test_ids)
        features = by_pooling[pooling]
        validation = cross_validate(
            features, examples, len(self._classes), job.is_balanced, job.settings.seed
        )
        return _Embedded(architecture, features, validation)

    def _confirm_pooling(self, peak: _Embedded) -> tuple[_Embedded, Trial]:
        """Returns the better of the two poolings on all the images, and the other's trial.

        Among many trials on a small sample, one wins by luck.
        """
        mean = self._embed(peak.architecture.pooled("mean"))
        assert peak.validation and mean.validation
        if peak.validation.scored.clearly_beats(mean.validation.scored):
            return peak, mean.validation.scored.as_trial(mean.architecture.describe())
        return mean, peak.validation.scored.as_trial(peak.architecture.describe())

    def _drop_unused_patches(self, winner: Architecture) -> None:
        """Frees the store of the losers' patches. The served model's stay, since the gate may yet keep it."""
        wanted = {self._search.served_embeddings}
        if winner.pooling == "peak":
            wanted.add(self._features.key(winner))
        self._features.drop_patches(keep=wanted)

    def _fit(self, embedded: _Embedded, trials: list[Trial], latency_ms: float | None) -> Fitted:
        architecture = embedded.architecture
        validation = embedded.validation
        scaling = validation.scaling if validation else Scaling.neutral(len(self._classes))
        head, *training_heads = self._heads(embedded)
        weights = self._features.backbone_weights(architecture)
        starting_weights = None
        if training_heads:
            starting_weights = with_head(weights, scaling.folded_into(training_heads[0]))
        fitted = Fitted(
            method="head",
            pretrained=True,
            architecture=architecture,
            normalisation=self._features.normalisation(architecture),
            weights=with_head(weights, scaling.in_last_layer(head)),
            temperature=scaling.temperature,
            learnt_splits=(records.TRAIN, records.VALIDATION),
            class_weights=self._class_weights(),
            held_out=None,
            trials=trials,
            left_out_trials=self._left_out_trials(embedded),
            latency_ms=latency_ms,
            embeddings=self._features.key(architecture),
            starting_weights=starting_weights,
        )
        if validation is None:
            return fitted
        scored = validation.scored
        if self._examples.has_tags and architecture.pooling == "mean":
            fitted, scored = self._try_landmarks(fitted, scored, embedded)
        is_right = scored.is_right[scored.examples.is_validation]
        return dataclasses.replace(
            fitted,
            held_out=self._held_out(embedded, scored),
            validation_accuracy=float(is_right.mean()) if len(is_right) else None,
            trials=[*fitted.trials, scored.as_trial(fitted.describe(), latency_ms, kept=True)],
            suspects=self._suspects(scored),
        )

    def _try_landmarks(self, linear: Fitted, scored: Scored, embedded: _Embedded) -> tuple[Fitted, Scored]:
        """Returns the better model with the other's trial, and its scores. Landmarks must clearly win.

        The loop, if it follows, starts from the linear head either way.
        """
        fit = fit_landmark_head(embedded.features, self._examples, self._job.settings.seed)
        if fit is None:
            return linear, scored
        weights = with_head(linear.weights, fit.head)
        rival = dataclasses.replace(linear, weights=weights, landmarks=len(fit.head.landmarks))
        if fit.scored.clearly_beats(scored):
            trials = [*linear.trials, scored.as_trial(linear.describe())]
            return dataclasses.replace(rival, trials=trials), fit.scored
        trials = [*linear.trials, fit.scored.as_trial(rival.describe())]
        return dataclasses.replace(linear, trials=trials), scored

    def _heads(self, embedded: _Embedded) -> list[Head]:
        """Returns a head on all the images and, if the loop may follow, one on the training split."""
        examples = self._examples
        parts = [np.ones(len(examples), bool)]
        if loop_may_follow(self._job.settings, self._search.space):
            parts.append(~examples.is_validation)
        return final_heads(
            embedded.features, examples, len(self._classes), self._job.is_balanced, embedded.validation, parts
        )

    def _class_weights(self) -> list[float]:
        """Returns how much an image of each class counted, if they differ."""
        if self._examples.has_tags or not self._job.is_balanced:
            return []
        return class_weights(np.bincount(self._examples.labels)).tolist()

    def _left_out_trials(self, embedded: _Embedded) -> list[LeftOutTrial]:
        if self._search.slices is None:
            return []
        slices = new_groups.load_slices(self._search.slices, self._examples.ids)
        return new_groups.left_out_trials(embedded.features, self._examples, self._job.is_balanced, slices)

    def _held_out(self, embedded: _Embedded, scored: Scored) -> HeldOut:
        """Returns the folds' answers. The backbone has learnt no image, so references may be among them."""
        learnt = self._examples
        embeddings = embedded.features
        if embedded.architecture.pooling == "peak":
            embeddings = self._features.of(embedded.architecture, ["mean"], learnt.ids)["mean"]
        references = learnt.sample(REFERENCE_IMAGES)
        return HeldOut(
            ids=scored.examples.ids,
            labels=scored.examples.labels,
            logits=scored.logits,
            embeddings=embeddings[np.searchsorted(learnt.ids, scored.examples.ids)],
            reference_ids=learnt.ids[references],
            references=embeddings[references],
        )

    def _suspects(self, scored: Scored) -> list[Suspect]:
        examples = scored.examples
        splits = np.where(examples.is_validation, records.VALIDATION, records.TRAIN)
        return suspects.held_out_suspects(scored.logits, examples.labels, examples.ids, splits, self._classes)
