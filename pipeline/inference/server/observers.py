"""All that looks at the server's answers after they are made: the drift watch, capture and a shadow."""

import contextlib
from collections.abc import Iterator, Sequence

import prometheus_client as prometheus

from components.io.root import Root
from components.runs.candidates import chosen_model
from components.settings import Settings
from pipeline.inference.capture.limits import CaptureLimits
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Prediction, Predictor
from pipeline.inference.server.capturer import Capturer, capture_folder
from pipeline.inference.server.drift_watch import DriftWatch
from pipeline.inference.server.follower import warm_predictor
from pipeline.inference.server.shadow import Shadow


class Observers:
    def __init__(
        self, settings: Settings, capture: str | None, limits: CaptureLimits, shadow_run: str | None
    ) -> None:
        """Checks the options, and loads any candidate."""
        root = Root(settings.root)
        candidate = None if shadow_run is None else chosen_model(root, None, shadow_run)
        self.folder = None if capture is None else capture_folder(capture, settings)
        self.shadow_run = shadow_run
        self._registry = prometheus.CollectorRegistry()
        # In the order in which they stop, since a shadow's last round may capture.
        self._all: list[Shadow | Capturer | DriftWatch] = [DriftWatch(root, self.folder, self._registry)]
        capturer = Capturer(self.folder, limits, settings, self._registry) if self.folder else None
        if capturer:
            self._all.insert(0, capturer)
        if shadow_run and candidate:
            predictor = warm_predictor(*candidate)
            self._all.insert(0, Shadow(shadow_run, predictor, capturer, self._registry))

    def see(self, predictor: Predictor, files: Sequence[Upload], predictions: Sequence[Prediction]) -> None:
        """Notes the answers, and returns at once. Images that came as pixels have no `files`."""
        for observer in self._all:
            observer.see(predictor, files, predictions)

    def metrics_page(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        for observer in self._all:
            observer.worker.start()
        try:
            yield
        finally:
            for observer in self._all:
                observer.worker.stop()
