"""Keeps the served version loaded. A new one takes over only once it has answered."""

import logging
import threading

from PIL import Image

from components.errors import EverlensError
from components.images.decoding import encode
from components.io import storage
from components.io.root import Root
from components.io.wording import printable
from components.registry import serving
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Predictor

_log = logging.getLogger("everlens.serve")
# Each look at a bucket is a few billed requests.
_POLL_SECONDS = 0.5
_BUCKET_POLL_SECONDS = 15.0
_RETRY_SECONDS = 5.0


def warm_predictor(version: int | None, model_dir: str) -> Predictor:
    """Returns a version, or a candidate, that has answered once."""
    predictor = Predictor(model_dir, version)
    [answer] = predictor.predict([Upload(None, encode(Image.new("RGB", (32, 32)), "JPEG"))])
    if answer.error and version is None:
        raise EverlensError(f"The candidate {model_dir} does not answer: {answer.error}. Train another.")
    if answer.error:
        raise EverlensError(f"Version {version} does not answer: {answer.error}. Roll it back.")
    return predictor


class Follower:
    def __init__(self, root: Root) -> None:
        self._root = root
        self.stopped = threading.Event()
        self.predictor = warm_predictor(*serving.published_model(root))
        # Why the root's served version is not the loaded one.
        self.problem = ""

    def follow(self) -> None:
        """Loads each newly served version, until `stopped` is set."""
        interval = _BUCKET_POLL_SECONDS if storage.is_remote(self._root.location) else _POLL_SECONDS
        while not self.stopped.wait(max(interval, _RETRY_SECONDS) if self.problem else interval):
            try:
                _, served = serving.current(self._root)
                if served is None or served.version != self.predictor.version:
                    self.predictor = warm_predictor(*serving.published_model(self._root))
                    _log.info(
                        "Now serving version %s. %s", self.predictor.version, self.predictor.limitation or ""
                    )
                self.problem = ""
            except Exception as error:  # noqa: BLE001 - whatever the cause, the loaded version goes on
                problem = printable(f"{type(error).__name__}: {error}")
                if problem != self.problem:
                    _log.warning("Version %s stays in service. %s", self.predictor.version, problem)
                self.problem = problem
