"""Tries the candidates on one sample, cheapest first, for as long as the budget lasts and they improve.

A challenger first meets the leader on parts of that sample, the heats, and goes on only if it may yet win.
"""

import dataclasses

import numpy as np

from components.artifacts.model_card import Architecture, gigaflops
from components.artifacts.training import Trial
from components.config.backbones import BACKBONES
from components.config.networks import PEAK_PATCHES, Pooling
from components.errors import EverlensError
from components.io import progress
from components.io.wording import duration
from components.train.job_spec import SearchJob, TrainingJob
from components.train.search.budget import FINE_TUNING_PASSES, POOR_ERROR, Budget, needs_new_features
from components.train.search.cross_validation import (
    MOST_LOGITS,
    MOST_PATCH_BYTES,
    cross_validate,
    patch_bytes,
)
from components.train.search.examples import Examples
from components.train.search.features import Features
from components.train.search.latency import latency_ms
from components.train.search.scored import Scored

_SAMPLE_SHARE = 0.1
_SMALLEST_SAMPLE = 400
_LARGEST_SAMPLE = 3000
_SAMPLE_A_CLASS = 10
_HEAT_SHARES = (0.25, 0.5)
_FEWEST_IN_A_HEAT = 100
_HEAT_A_CLASS = 10
# A backbone whose loss is this much above the best one's is not tried at larger sizes.
_FAR_BEHIND = 0.3
# Below this loss there is nothing left to tell candidates apart by.
_SOLVED = 0.02
# Peak heads take time for each class.
_MOST_PEAK_CLASSES = 32
_MOST_PEAK_TAGS = 100


@dataclasses.dataclass(frozen=True)
class _RaceEntry:
    architecture: Architecture
    scored: Scored


def _sample_size(images: int, classes: int) -> int:
    size = min(max(int(_SAMPLE_SHARE * images), _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
    size = max(size, _SAMPLE_A_CLASS * classes)
    return min(size, MOST_LOGITS // classes)


def _lowest(scores: dict[Pooling, Scored]) -> Scored:
    return min(scores.values(), key=lambda scored: scored.loss)


def _heats(sample: Examples, classes: int, seed: int) -> list[Examples]:
    """Returns growing parts of the sample, each of which holds the one before."""
    order = np.random.default_rng(seed).permutation(len(sample))
    fewest = max(_FEWEST_IN_A_HEAT, _HEAT_A_CLASS * classes)
    sizes = [int(share * len(sample)) for share in _HEAT_SHARES]
    rows = [order[sample.where(order).sample(size)] for size in sizes if size >= fewest]
    return [sample.where(np.sort(of_heat)) for of_heat in rows]


class Race:
    def __init__(
        self, job: TrainingJob, search: SearchJob, features: Features, examples: Examples, budget: Budget
    ) -> None:
        self._job = job
        self._space = search.space
        self._features = features
        self._budget = budget
        self._latency_limit = search.max_latency_ms
        self._classes = len(job.class_ids)
        self._images = len(examples)
        self._sample = examples.where(examples.sample(_sample_size(self._images, self._classes)))
        self.heats = _heats(self._sample, self._classes, job.settings.seed)
        self._scores: dict[tuple[str, int], dict[Pooling, Scored] | None] = {}
        self._latencies: dict[tuple[str, int], float] = {}
        self.trials: list[Trial] = []
        self.tried: list[Architecture] = []

    def run(self) -> Architecture:
        """Returns the winner, with its view and its pooling."""
        first, *waiting = self._from_first_quick_enough()
        self._features.keep_in_memory(self._sample.ids)
        best = self._try(first)
        if best is None:
            return first
        cropped = self._try_crop(first, best)
        # A crop may hide what only rare images show, so it must clearly win.
        if cropped and cropped.scored.clearly_beats(best.scored):
            best = cropped
            waiting = [candidate.cropped() for candidate in waiting]
        return self._best_of(best, waiting).architecture

    def latency(self, architecture: Architecture) -> float | None:
        """Returns the milliseconds for one image. They are measured only under a limit."""
        key = (architecture.name, architecture.image_size)
        if self._latency_limit and key not in self._latencies:
            self._latencies[key] = latency_ms(architecture, self._classes)
        return self._latencies.get(key)

    def _from_first_quick_enough(self) -> list[Architecture]:
        """Returns the candidates, without the backbones that are too slow before any other is found."""
        waiting = list(self._space.candidates)
        while waiting and not self._is_quick_enough(waiting[0]):
            too_slow = waiting[0].name
            waiting = [candidate for candidate in waiting if candidate.name != too_slow]
        if waiting:
            return waiting
        quickest = min(self.trials, key=lambda trial: trial.latency_ms or 0)
        raise EverlensError(
            f"No network keeps model.max_latency_ms, {self._latency_limit:g}. "
            f"The quickest, {quickest.model}, takes {quickest.latency_ms:.1f} ms here. "
            "Raise the limit, or set a smaller model.image_size."
        )

    def _try_crop(self, first: Architecture, best: _RaceEntry) -> _RaceEntry | None:
        cropped = first.cropped()
        if not (self._space.tries_crop and self._is_stored(cropped) and self._can_afford(first, best)):
            return None
        return self._try(cropped) if self._loss_in_lost_heat(cropped, best) is None else None

    def _best_of(self, best: _RaceEntry, waiting: list[Architecture]) -> _RaceEntry:
        last_losses = {best.architecture.name: best.scored.loss}
        dropped = set()
        for candidate in waiting:
            if best.scored.loss <= _SOLVED:
                break
            if candidate.name in dropped or not self._is_stored(candidate):
                continue
            if not self._can_afford(candidate, best):
                continue
            if not self._is_quick_enough(candidate):
                dropped.add(candidate.name)
                continue
            hoped_for = self._loss_in_lost_heat(candidate, best)
            if hoped_for is not None:
                # A heat is too rough to tell whether a size has helped.
                if hoped_for > (1 + _FAR_BEHIND) * best.scored.loss:
                    dropped.add(candidate.name)
                continue
            entry = self._try(candidate)
            assert entry
            loss = entry.scored.loss
            was_better_smaller = loss > last_losses.get(candidate.name, loss)
            if was_better_smaller or loss > (1 + _FAR_BEHIND) * best.scored.loss:
                dropped.add(candidate.name)
            last_losses[candidate.name] = loss
            if entry.scored.beats(best.scored):
                best = entry
        return best

    def _loss_in_lost_heat(self, candidate: Architecture, best: _RaceEntry) -> float | None:
        """Returns the loss that it could hope for on the whole sample, or None if it may yet win."""
        # With so much left to learn, a network that needs more images to show its lead would be lost.
        if best.scored.error > POOR_ERROR:
            return None
        for heat in self.heats:
            leader = self._scores_on(heat, best.architecture)
            scores = self._scores_on(heat, candidate) if leader else None
            if not (leader and scores):
                continue
            own = _lowest(scores)
            if not own.may_yet_beat(_lowest(leader)):
                self._record(candidate, scores)
                progress.note(f"stopped {candidate.describe()}: it is behind after {len(heat):,} images")
                return own.hopeful_loss(_lowest(leader)) * best.scored.loss
        return None

    def _try(self, architecture: Architecture) -> _RaceEntry | None:
        """Returns the candidate with its better head's score, or None if no image can be held out."""
        scores = self._scores_on(self._sample, architecture)
        self._record(architecture, scores or {})
        if scores is None:
            return None
        best = _lowest(scores)
        progress.note(
            f"tried {architecture.describe()}: {best.describe()}{self._time_left(architecture, best)}"
        )
        # Patches cost more to store, so they must clearly win.
        return _RaceEntry(architecture.pooled("peak" if best.clearly_beats(scores["mean"]) else "mean"), best)

    def _time_left(self, architecture: Architecture, scored: Scored) -> str:
        """Returns, for a note, how long the rest of the search and the winner's pass may take."""
        speed = self._features.gigaflops_a_second
        if not speed:
            return ""
        own_pass = (self._budget.images - len(self._sample)) * gigaflops(architecture)
        return f"; up to {duration(max(self._budget.left(scored.error), own_pass) / speed)} to go"

    def _scores_on(self, images: Examples, architecture: Architecture) -> dict[Pooling, Scored] | None:
        """Returns each pooling's score, or None if no image can be held out."""
        key = (architecture.pooled("mean").describe(), len(images))
        if key not in self._scores:
            self._scores[key] = self._cross_validated(images, architecture)
        return self._scores[key]

    def _cross_validated(self, images: Examples, architecture: Architecture) -> dict[Pooling, Scored] | None:
        job = self._job
        poolings = self._poolings(architecture)
        features = self._features.of(architecture, poolings, images.ids)
        scores = {}
        for pooling in poolings:
            result = cross_validate(
                features[pooling], images, self._classes, job.is_balanced, job.settings.seed
            )
            if result is None:
                return None
            scores[pooling] = result.scored
        return scores

    def _record(self, architecture: Architecture, scores: dict[Pooling, Scored]) -> None:
        """Lists a trial that has ended, and charges the budget for it."""
        self.tried.append(architecture)
        for pooling, scored in scores.items():
            name = architecture.pooled(pooling).describe()
            self.trials.append(scored.as_trial(name, self.latency(architecture)))
        # One that was stopped is charged in full too, or the time saved would go to further trials.
        self._budget.spent += self._budget.trial_cost(architecture, len(self._sample), self._classes)
        speed = self._features.gigaflops_a_second
        minutes = self._job.settings.max_minutes
        if speed and minutes:
            self._budget.ceiling = 60 * minutes * speed

    def _poolings(self, architecture: Architecture) -> list[Pooling]:
        _, stride = BACKBONES[architecture.name].stages[-1]
        patches = (architecture.image_size / stride) ** 2
        most_classes = _MOST_PEAK_TAGS if self._sample.has_tags else _MOST_PEAK_CLASSES
        if patches <= PEAK_PATCHES or self._classes > most_classes:
            return ["mean"]
        if patch_bytes(architecture, self._budget.images, self._classes) > MOST_PATCH_BYTES:
            return ["mean"]
        return ["mean", "peak"]

    def _is_quick_enough(self, architecture: Architecture) -> bool:
        """Returns whether it keeps the limit. One that does not is listed among the trials."""
        latency = self.latency(architecture)
        if latency is None or self._latency_limit is None or latency <= self._latency_limit:
            return True
        self.trials.append(Trial(model=architecture.describe(), latency_ms=latency))
        return False

    def _can_afford(self, architecture: Architecture, best: _RaceEntry) -> bool:
        """Returns whether the budget holds its trial, and all that would follow if it won."""
        budget = self._budget
        error = best.scored.error
        passes = 1
        if needs_new_features(error, self._job.train.count):
            passes += FINE_TUNING_PASSES
        trial = budget.trial_cost(architecture, len(self._sample), self._classes)
        rest = (passes * budget.images - len(self._sample)) * gigaflops(architecture)
        return budget.allows(trial + rest, error)

    def _is_stored(self, architecture: Architecture) -> bool:
        return architecture.needed_short_side <= self._job.stored_size
