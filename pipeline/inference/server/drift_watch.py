"""Notices a rise in the share of unsure or unfamiliar images, and tells the webhook and the root."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import prometheus_client as prometheus

from components.artifacts import traffic
from components.artifacts.store import new_name
from components.artifacts.traffic import FlagShare, Traffic
from components.io import storage
from components.io.root import Root
from components.runs import webhook
from components.sampling import share_interval
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Prediction, Predictor
from pipeline.inference.server.worker import SideWorker

_log = logging.getLogger("everlens.serve")
RECENT_IMAGES = 1000
FEWEST_IMAGES = 200
# The images of a stream are related, so its share wanders further than an interval allows for.
_LEAST_RISE = 0.05
_PAUSE_SECONDS = 2.0
_BUCKET_PAUSE_SECONDS = 60.0


class UsualShare(NamedTuple):
    share: float
    images: float


class FlagWatch:
    """One flag of one version. Where its test images say nothing, its first answers are what is usual."""

    def __init__(self, usual: UsualShare | None) -> None:
        self._usual = usual
        self._is_from_tests = usual is not None
        self._recent = collections.deque[bool](maxlen=RECENT_IMAGES)
        self._has_risen = False

    def __len__(self) -> int:
        return len(self._recent)

    def add(self, is_set: bool) -> None:
        self._recent.append(is_set)
        if self._usual is None and len(self._recent) == FEWEST_IMAGES:
            self._usual = UsualShare(sum(self._recent) / FEWEST_IMAGES, FEWEST_IMAGES)

    def take_over(self, earlier: FlagShare) -> None:
        """Goes by another server's first answers. This one may have started in the midst of a drift."""
        if not self._is_from_tests and earlier.usual is not None:
            self._usual = UsualShare(earlier.usual, FEWEST_IMAGES)

    def look(self) -> FlagShare:
        """Returns the state now. A rise lasts until the share is back in the usual one's interval."""
        flags = list(self._recent)
        share = sum(flags) / max(len(flags), 1)
        if self._usual and len(flags) >= FEWEST_IMAGES:
            _, highest_usual = share_interval(*self._usual)
            lowest_now, _ = share_interval(share, len(flags))
            is_clear = lowest_now > highest_usual + _LEAST_RISE
            self._has_risen = is_clear or (self._has_risen and share > highest_usual)
        usual = self._usual.share if self._usual else None
        return FlagShare(share=share, usual=usual, has_risen=self._has_risen)


class _VersionWatch(NamedTuple):
    version: int
    needs_review: FlagWatch
    unfamiliar: FlagWatch

    @classmethod
    def of(cls, version: int, scores: Mapping[str, float]) -> "_VersionWatch":
        images = scores.get("test_images")
        answered = scores.get("answered_share")
        unfamiliar = scores.get("unfamiliar_share")
        return cls(
            version,
            FlagWatch(UsualShare(1 - answered, images) if images and answered is not None else None),
            FlagWatch(UsualShare(unfamiliar, images) if images and unfamiliar is not None else None),
        )


class DriftWatch:
    def __init__(self, root: Root, capture: str | None, registry: prometheus.CollectorRegistry) -> None:
        """Only a server with a `capture` folder writes to its root."""
        self._root = root
        self._capture = capture
        self._name = new_name()
        self._watch = _VersionWatch.of(0, {})
        self._has_news = False
        self._has_written = False
        self._version_taken_over = 0
        # The version and the flags whose rise has been posted.
        self._posted: set[tuple[int, str]] = set()
        own: dict[str, Any] = {"namespace": "everlens", "registry": registry}
        self._risen = prometheus.Gauge("share_risen", "1 while it is clearly above usual.", ["flag"], **own)
        self.worker = SideWorker(
            self._report,
            "`everlens status` will not show this server's shares, since the root cannot be written",
            pause=_BUCKET_PAUSE_SECONDS if storage.is_remote(root.location) else _PAUSE_SECONDS,
        )

    def see(self, predictor: Predictor, files: Sequence[Upload], predictions: Sequence[Prediction]) -> None:
        version = predictor.version or 0
        if version > self._watch.version:
            self._watch = _VersionWatch.of(version, predictor.scores)
        # A request may have begun under the version before.
        for prediction in predictions if version == self._watch.version else ():
            if not prediction.error:
                self._watch.needs_review.add(prediction.needs_review)
                self._watch.unfamiliar.add(bool(prediction.unfamiliar))
                self._has_news = True

    def _post_rises(self, report: Traffic) -> None:
        flags = {"needs_review": report.needs_review, "unfamiliar": report.unfamiliar}
        for name, flag in flags.items():
            self._risen.labels(name).set(flag.has_risen)
        risen = {(report.version, name) for name, flag in flags.items() if flag.has_risen}
        is_new = not risen <= self._posted
        self._posted = risen
        if is_new:
            text = f"Everlens: the images have changed. {report.in_words()} Label some, and retrain."
            _log.warning(text)
            fields = report.model_dump(mode="json")
            webhook.send({"outcome": "drift", **fields, "root": self._root.location, "text": text})

    def _take_over(self, watch: _VersionWatch) -> None:
        if watch.version != self._version_taken_over:
            self._version_taken_over = watch.version
            if earlier := traffic.latest(self._root, watch.version):
                watch.needs_review.take_over(earlier.needs_review)
                watch.unfamiliar.take_over(earlier.unfamiliar)

    def _report(self) -> None:
        if not self._has_news:
            return
        self._has_news = False
        watch = self._watch
        self._take_over(watch)
        report = Traffic(
            version=watch.version,
            images=len(watch.needs_review),
            needs_review=watch.needs_review.look(),
            unfamiliar=watch.unfamiliar.look(),
            capture=self._capture,
        )
        self._post_rises(report)
        if self._capture is None:
            return
        traffic.record(self._root, self._name, report)
        if not self._has_written:
            self._has_written = True
            traffic.remove_old(self._root)
