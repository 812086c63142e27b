"""Chooses the images to capture, and has them written in the background."""

import datetime
import errno
import os
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import prometheus_client as prometheus

from components.artifacts.sampled import ServedAnswer
from components.config.section import absolute, reachable
from components.errors import InvalidError
from components.io import storage
from components.io.documents import now
from components.io.root import Root
from components.io.wording import printable
from components.settings import Settings
from pipeline.inference.capture.claims import ClaimedImages
from pipeline.inference.capture.folder import NOTES, CaptureReason, Note
from pipeline.inference.capture.keeper import Capture, Keeper
from pipeline.inference.capture.limits import CaptureLimits
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Prediction, Predictor, as_row, stored_label
from pipeline.inference.server.backlog import Backlog
from pipeline.inference.server.worker import SideWorker
from pipeline.outputs import lies_in, lies_in_source

# Of one core, while requests keep coming.
_SHARE_OF_TIME = 0.01
_PAUSE_SECONDS = 1.0
# Each round lists the folder, which in a bucket is billed.
_BUCKET_PAUSE_SECONDS = 15.0


class Sighting(NamedTuple):
    """An image as it was sent, and the served model's answer."""

    content: bytes
    prediction: Prediction
    predictor: Predictor
    time: datetime.datetime


class _Chosen(NamedTuple):
    sighting: Sighting
    reason: CaptureReason
    # More fields of its note.
    fields: dict[str, Any]


def capture_folder(name: str, settings: Settings) -> str:
    """Returns the folder in full, having made it. Raises InvalidError for one that cannot serve."""
    if not name.strip():
        raise InvalidError("--capture is empty. Name a folder for the images.")
    try:
        folder = reachable(absolute(name))
    except ValueError as error:
        raise InvalidError(f"--capture: {error}") from None
    others = filter(None, [settings.gate.must_pass, settings.data.images])
    is_data = lies_in_source(folder, settings) or any(lies_in(folder, other) for other in others)
    if is_data or Root(settings.root).owns(folder):
        raise InvalidError(
            f"--capture: {printable(folder)} lies among the labelled images, or the root's own files. "
            "Name another folder."
        )
    try:
        if not storage.is_remote(folder):
            os.makedirs(os.path.join(folder, NOTES), exist_ok=True)
    except OSError as error:
        # A full disk must not keep a server from starting.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise InvalidError(
                f"--capture: cannot write in {printable(folder)} ({error.strerror}). Name another folder."
            ) from None
    return folder


def _as_capture(chosen: _Chosen, share: float) -> Capture:
    content, prediction, predictor, time = chosen.sighting
    card = predictor.card
    served = ServedAnswer(
        label=stored_label(prediction),
        task=card.task,
        version=predictor.version or 0,
        ledger=card.ledger,
        time=time,
    )
    # A file's name is the client's text, and may be private too.
    answer = {key: value for key, value in as_row(prediction).items() if key not in ("path", "probabilities")}
    note = Note(reason=chosen.reason, served=served, answer=answer, random_share=share, **chosen.fields)
    return Capture(content, note)


class Capturer:
    def __init__(
        self, folder: str, limits: CaptureLimits, settings: Settings, registry: prometheus.CollectorRegistry
    ) -> None:
        self._share = limits.share
        self._requests = 0
        self._keeper = Keeper(folder, limits, ClaimedImages(folder, settings.root, settings.data))
        # Apart, so that a flood of unsure images keeps no random one out.
        self._random = Backlog[_Chosen]()
        self._others = Backlog[_Chosen]()
        own: dict[str, Any] = {"namespace": "everlens", "registry": registry}
        self._captured = prometheus.Counter("captured", "Images that were kept.", ["reason"], **own)
        self._missed = prometheus.Counter("capture_missed", "Images that were not.", ["cause"], **own)
        files = prometheus.Gauge("capture_files", "Images in the capture folder.", **own)
        files.set_function(lambda: self._keeper.files)
        size = prometheus.Gauge("capture_bytes", "Their size.", **own)
        size.set_function(lambda: self._keeper.bytes)
        self._busy = self._missed.labels("busy")
        self._failed = self._missed.labels("error")
        self.worker = SideWorker(
            self._write,
            f"Images are not being captured to {printable(folder)}",
            pause=_BUCKET_PAUSE_SECONDS if storage.is_remote(folder) else _PAUSE_SECONDS,
            share=_SHARE_OF_TIME,
            requests=lambda: self._requests,
        )

    def offer(self, sighting: Sighting, reason: CaptureReason, **fields: Any) -> None:
        backlog = self._random if reason == "random" else self._others
        if not backlog.offer(_Chosen(sighting, reason, fields), len(sighting.content)):
            self._busy.inc()

    def _reason(self, prediction: Prediction) -> CaptureReason | None:
        # The draw comes first, so that it is blind to the answer.
        if random.random() < self._share:
            return "random"
        if prediction.unfamiliar:
            return "unfamiliar"
        return "unsure" if prediction.needs_review else None

    def see(self, predictor: Predictor, files: Sequence[Upload], predictions: Sequence[Prediction]) -> None:
        self._requests += 1
        for file, prediction in zip(files, predictions, strict=False):
            if not prediction.error and (reason := self._reason(prediction)):
                self.offer(Sighting(file.content, prediction, predictor, now()), reason)

    def _write(self) -> None:
        waiting = [*self._random.take(), *self._others.take()]
        if not waiting:
            return
        written = 0
        try:
            for capture in self._keeper.keep([_as_capture(chosen, self._share) for chosen in waiting]):
                self._captured.labels(capture.note.reason).inc()
                written += 1
        except Exception:
            self._failed.inc(len(waiting) - written)
            raise
