"""One project in Python, which the commands call too. Heavy libraries load only when they are needed."""

import datetime
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from components.artifacts.result import RESULT_FILE, RunResult
from components.config.section import absolute
from components.errors import EverlensError, InvalidError
from components.io import ownership, storage
from components.io.root import Root
from components.registry import publishing, serving
from components.runs import tracking
from components.runs.candidates import chosen_model
from components.settings import Settings
from pipeline.check.result import CheckResult
from pipeline.config import load_settings
from pipeline.inference.results import EdgeFormat, EvaluationResult, ExportResult, StudentWishes
from pipeline.labelling.results import (
    PAGE_PICKS,
    PAGE_PORT,
    RANDOM_SHARE,
    DoubtfulLabel,
    LabelResult,
    Suggestion,
)
from pipeline.outputs import output_location
from pipeline.status import HistoryEntry, Status, status_of
from pipeline.terminal import run_with_bar

if TYPE_CHECKING:
    from pipeline.inference.inputs import ImageLike
    from pipeline.inference.model import Model
    from pipeline.inference.predictor import Prediction

Path = str | os.PathLike[str]


class RunError(EverlensError):
    """A run ended as `failed` or `invalid`. Its `result` is what the history holds.

    Example: `except everlens.RunError as error: print(error.result.run)`.
    """

    def __init__(self, result: RunResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.reason


class _InvalidRunError(RunError, InvalidError):
    """The configuration turned out to be at fault."""


class InterruptedRun(KeyboardInterrupt):
    """Raised once the run has saved its place, so that Ctrl-C still ends a caller's loop."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(result.reason)
        self.result = result


def _checked_reason(reason: str) -> str:
    if not reason.strip():
        raise InvalidError("The reason is empty. Say why with --reason, for whoever reads the history later.")
    return reason.strip().encode(errors="replace").decode()


def _pool_folder(pool: Path) -> str:
    return absolute(pool) if os.fspath(pool).strip() else ""


class Project:
    """A source, a root and their settings. A mistake in them raises InvalidError.

    Args:
        config: A configuration file. By default ./everlens.yaml, unless `source` is given.
        source, root: In place of `data.source` and `root`. Reading a root takes no source.
        overrides: Texts such as "train.epochs=3", as `--set` takes them.
        sections: Other keys, as in the file. They are merged into its own.
    Example:
        Project(source="photos", root="out", decide={"costs": {"crack": 20}}).run()
    """

    def __init__(
        self,
        config: Path | None = None,
        *,
        source: Path | None = None,
        root: Path | None = None,
        overrides: Sequence[str] = (),
        **sections: Any,
    ) -> None:
        if source is not None:
            sections["data"] = {**sections.get("data", {}), "source": source}
        if root is not None:
            sections["root"] = root
        file = None if config is None else os.fspath(config)
        self._settings = load_settings(file, overrides, needs_source=False, values=sections)
        self._no_source: InvalidError | None = None
        try:
            load_settings(file, overrides, values=sections)
        except InvalidError as error:
            self._no_source = error
        self._root = Root(self._settings.root)
        self._loaded: dict[str, Model] = {}
        self.root = self._settings.root
        self.name = self._settings.name

    def _with_source(self) -> Settings:
        if self._no_source:
            raise self._no_source
        return self._settings

    def run(self, *, force: bool = False) -> RunResult:
        """Runs the pipeline on this machine. With `force`, it trains even if nothing changed.

        A refusal, such as `rejected` or `bad-data`, is a result. A failure raises RunError.
        Example: `project.run().outcome`.
        """
        from pipeline.engines.local import run as local

        result = local.run(self._with_source(), force=force)
        if result.reason == local.INTERRUPTED:
            raise InterruptedRun(result)
        if result.outcome == "failed":
            raise RunError(result)
        if result.outcome == "invalid":
            raise _InvalidRunError(result)
        return result

    def check(self, *, accept: bool = False, list_file: Path | None = None) -> CheckResult:
        """Reads the data and trains nothing. `accept` lets runs go on, and `list_file` names a CSV.

        Example: `project.check().outcome`.
        """
        from pipeline.check.summary import check_data
        from pipeline.engines.local.lock import exclusive_use

        settings = self._with_source()
        location = None if list_file is None else output_location(list_file, "--list", settings, "table")
        with exclusive_use(self._root):
            return CheckResult(**check_data(settings, run_with_bar, accept=accept, list_file=location))

    def status(self, *, max_age: datetime.timedelta | None = None) -> Status:
        """Returns what is served, which is `stale` beyond `max_age`. Example: `project.status().version`."""
        return status_of(self._root, max_age, self._settings.data)

    def models(self) -> list[HistoryEntry]:
        """Returns the served model's history, oldest first. Example: `project.models()[-1].reason`."""
        events = list(serving.history(self._root).newest_first())
        return [HistoryEntry.of(self._root, event) for event in reversed(events)]

    def model(self, version: int | None = None, *, run: str | None = None) -> "Model":
        """Returns that `version`, the candidate of a `run`, or else the served model.

        Example: `project.model().classes`.
        """
        from pipeline.inference.model import Model
        from pipeline.inference.predictor import Predictor

        number, model_dir = chosen_model(self._root, version, run)
        if model_dir not in self._loaded:
            self._loaded = {model_dir: Model(Predictor(model_dir, number))}
        return self._loaded[model_dir]

    def predict(
        self, images: "ImageLike | Iterable[ImageLike]", *, version: int | None = None, run: str | None = None
    ) -> "list[Prediction]":
        """Returns the answers of a `version`, or of the candidate of a `run`, on the `images`.

        Example: `project.predict("a.jpg")[0].label`.
        """
        return self.model(version, run=run).predict(images)

    def evaluate(
        self,
        source: Path,
        *,
        version: int | None = None,
        against: int | None = None,
        report: Path | None = None,
        run: str | None = None,
    ) -> EvaluationResult:
        """Scores a `version` on a labelled `source`, alone or `against` another. `report` names the page.

        With `run`, it scores the candidate which that run held or refused.
        Example: `project.evaluate("last-week", against=3).lost`.
        """
        from pipeline.inference.evaluate import evaluate

        if not os.fspath(source).strip():
            raise InvalidError("The source is empty. Name a folder of class folders, or a manifest.")
        data = self._settings.data.for_source(absolute(source))
        settings = self._settings.model_copy(update={"data": data})
        location = None
        if report is not None:
            # The report may lie in neither the project's source nor the one that is scored.
            output_location(report, "-o", self._settings)
            location = output_location(report, "-o", settings)
        return evaluate(settings, version, against, location, run_with_bar, run)

    def export(
        self,
        file: Path,
        *,
        format: EdgeFormat | None = None,
        version: int | None = None,
        int8: bool = False,
        small: bool = False,
        pool: Path | None = None,
        max_latency_ms: float | None = None,
        accept_loss: bool = False,
        unrelated_pool: bool = False,
    ) -> ExportResult:
        """Writes a `version` to a `file` in the `format` onnx or litert, in `int8` if asked.

        With `small` it writes a student of that version, which also learns from the unlabelled folder `pool`,
        and takes at most `max_latency_ms`. `accept_loss` writes it even if it is much worse than its teacher.
        `unrelated_pool` vouches that the pool shows no patient or other group of the labelled images.
        Example: `project.export("model.onnx", format="onnx", small=True)`.
        """
        from pipeline.inference.export import export

        if pool is not None and not os.fspath(pool).strip():
            raise InvalidError("--pool: the name is empty. Name a folder of unlabelled images.")
        if unrelated_pool and pool is None:
            raise InvalidError("--unrelated-pool is about a pool. Name one with --pool.")
        folder = None if pool is None else absolute(pool)
        wishes = StudentWishes(folder, max_latency_ms, accept_loss, unrelated_pool)
        if not small and wishes != StudentWishes():
            raise InvalidError("--pool, --max-latency-ms and --accept-loss are for a student. Add --small.")
        if max_latency_ms is not None and not max_latency_ms > 0:
            raise InvalidError(f"--max-latency-ms: give a number above 0; got {max_latency_ms}.")
        location = output_location(file, "-o", self._settings)
        format = format or ("litert" if location.lower().endswith((".tflite", ".litert")) else "onnx")
        return export(
            self._settings, location, format, version, int8, run_with_bar, wishes if small else None
        )

    def suggest(
        self, pool: Path, count: int, *, output: Path | None = None, random_share: float = RANDOM_SHARE
    ) -> list[Suggestion]:
        """Returns a `count` of the images in the folder `pool`, the best to label first. `output` is `-o`.

        The last of them, a `random_share`, are drawn at random for the test set.
        Example: `project.suggest("unlabelled", 50, output="to-label.csv")`.
        """
        from pipeline.labelling.handover import Handover
        from pipeline.labelling.suggest import suggest

        handover = Handover.of("suggest", output, self._settings)
        folder = _pool_folder(pool)
        return suggest(
            self._settings, folder, count, random_share, handover, has_source=self._no_source is None
        )

    def label(
        self,
        pool: Path | None = None,
        *,
        review: bool = False,
        count: int = PAGE_PICKS,
        random_share: float = RANDOM_SHARE,
        port: int = PAGE_PORT,
        on_open: Callable[[str], None] = print,
    ) -> LabelResult:
        """Serves a page on a loopback `port` until it is finished or interrupted. `on_open` gets its address.

        It lists what `suggest` would for the `pool`, `count` and `random_share`, and with `review` the
        doubtful labels.
        Example: `project.label("unlabelled", count=50)`.
        """
        from pipeline.labelling.page.opening import label
        from pipeline.labelling.page.sitting import PageRequest

        folder = None if pool is None else _pool_folder(pool)
        request = PageRequest(pool=folder, review=review, count=count, random_share=random_share)
        settings = self._with_source() if review or pool is None else self._settings
        return label(settings, request, port, on_open, has_source=self._no_source is None)

    def review(self, *, count: int | None = None, output: Path | None = None) -> list[DoubtfulLabel]:
        """Returns the labels that the model contradicts, or a `count`, the worst first. `output` is `-o`.

        Example: `project.review(output="to-check.csv")`.
        """
        from pipeline.labelling.handover import Handover
        from pipeline.labelling.review import review

        return review(self._with_source(), count, Handover.of("review", output, self._settings))

    def rollback(self, reason: str, *, to: int | None = None) -> HistoryEntry:
        """Serves the model before, or version `to`, and holds publishing. The history keeps the `reason`.

        Example: `project.rollback("night shots are misread")`.
        """
        event = publishing.rollback(self._root, to, _checked_reason(reason))
        tracking.follow_served_model(self._root)
        return HistoryEntry.of(self._root, event)

    def release(self, reason: str = "The hold was lifted.") -> HistoryEntry | None:
        """Lifts the hold, for that `reason`. None if there was none. Example: `project.release()`."""
        event = publishing.release(self._root, _checked_reason(reason))
        return HistoryEntry.of(self._root, event) if event else None

    def promote(self, run: str, reason: str) -> RunResult:
        """Serves the candidate that a `run` held or refused, for that `reason`.

        Example: `project.promote(result.run, "it is faster")`.
        """
        from components.push import promotion
        from components.runs.report.page import REPORT_FILE

        # Both are written anew, to say that the run was promoted.
        files = [self._root.runs(run, name) for name in (REPORT_FILE, RESULT_FILE)]
        ownership.require_own(self._root.runs(run), files)
        result = promotion.promote(self._root, run, _checked_reason(reason))
        for file in filter(storage.exists, files):
            ownership.record_file(file)
        tracking.follow_served_model(self._root)
        return result
