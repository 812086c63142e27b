"""Asks a candidate about the server's images, after they are answered. It never answers a request."""

import time
from collections.abc import Sequence
from typing import Any

import prometheus_client as prometheus

from components.io.documents import now
from pipeline.inference.inputs import Upload, from_bytes
from pipeline.inference.predictor import Prediction, Predictor, stored_label
from pipeline.inference.server.backlog import Backlog
from pipeline.inference.server.capturer import Capturer, Sighting
from pipeline.inference.server.worker import SideWorker

# Under load it sees only some of the images. A model uses every core, so this goes by the wall's clock.
_SHARE_OF_TIME = 0.2
_PAUSE_SECONDS = 0.1
# Requests share the cores with it, so no round is long.
_IMAGES_A_ROUND = 8


class Shadow:
    def __init__(
        self,
        run: str,
        candidate: Predictor,
        capturer: Capturer | None,
        registry: prometheus.CollectorRegistry,
    ) -> None:
        self._run = run
        self._candidate = candidate
        self._capturer = capturer
        self._backlog = Backlog[Sighting]()
        self._in_hand = 0
        self._counts = {"agreed": 0, "differed": 0}
        own: dict[str, Any] = {"namespace": "everlens", "registry": registry}
        images = prometheus.Counter("shadow_images", "By what the candidate said.", ["result"], **own)
        self._results = {result: images.labels(result) for result in (*self._counts, "skipped")}
        agreement = prometheus.Gauge("shadow_agreement", "The share with the served answer.", ["run"], **own)
        agreement.labels(run).set_function(self.agreement)
        waiting = prometheus.Gauge("shadow_waiting", "Images that the candidate has yet to answer.", **own)
        waiting.set_function(lambda: len(self._backlog) + self._in_hand)
        self.worker = SideWorker(
            self._compare,
            f"The candidate of run {run} did not answer",
            pause=_PAUSE_SECONDS,
            share=_SHARE_OF_TIME,
            clock=time.monotonic,
        )

    def agreement(self) -> float:
        compared = sum(self._counts.values())
        return self._counts["agreed"] / compared if compared else float("nan")

    def see(self, predictor: Predictor, files: Sequence[Upload], predictions: Sequence[Prediction]) -> None:
        # Once it is approved, it would be compared with itself.
        if predictor.run == self._run:
            return
        for file, prediction in zip(files, predictions, strict=False):
            sighting = Sighting(file.content, prediction, predictor, now())
            if not prediction.error and not self._backlog.offer(sighting, len(file.content)):
                self._results["skipped"].inc()

    def _compare(self) -> None:
        sightings = self._backlog.take(_IMAGES_A_ROUND)
        self._in_hand = len(sightings)
        try:
            self._count(sightings)
        finally:
            self._in_hand = 0

    def _count(self, sightings: Sequence[Sighting]) -> None:
        answers = self._candidate.predict(from_bytes(None, sighting.content) for sighting in sightings)
        for sighting, answer in zip(sightings, answers, strict=True):
            label = None if answer.error else stored_label(answer)
            result = "agreed" if label == stored_label(sighting.prediction) else "differed"
            if result == "differed" and self._capturer:
                self._capturer.offer(sighting, "disputed", candidate_run=self._run, candidate_label=label)
            self._counts[result] += 1
            self._results[result].inc()
