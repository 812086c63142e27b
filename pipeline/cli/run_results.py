"""Shows a run's result, whichever engine or command it came from."""

import shlex
from collections.abc import Sequence

from components.artifacts.anomaly_scores import AnomalyScores
from components.artifacts.result import EXIT_STATUS, REFUSALS, RunResult
from components.io.wording import listed, percent, printable
from pipeline.cli.command import Reply


def _next_commands(result: RunResult, sample: str) -> list[list[str]]:
    if result.outcome == "promoted":
        return [["predict", sample], ["report"]]
    if result.awaits_approval and result.run:
        return [
            ["report"],
            ["predict", sample, "--run", result.run],
            ["promote", result.run, "--reason", "approved"],
        ]
    if result.outcome in REFUSALS:
        return [["report"]]
    if result.outcome == "bad-data":
        return [["check"], ["label"]]
    return []


def _anomaly_rows(scores: AnomalyScores) -> list[tuple[str, str]]:
    rows = []
    if scores.auroc is not None:
        rows.append(("AUROC", f"{scores.auroc:.2%}"))
    if scores.defects:
        rows.append(("Defects found", f"{scores.defects.share:.2%} of {scores.defects.images:,}"))
        lowest_first = sorted(scores.kinds.items(), key=lambda item: item[1].share)
        if len(lowest_first) > 1:
            rows.append(
                ("", listed((f"{name} {kind.flagged}/{kind.images}" for name, kind in lowest_first), 8))
            )
    else:
        rows.append(("Defects found", "unknown: no test image is a labelled defect"))
    alarms = f"{scores.sound.share:.2%} of {scores.sound.images:,}" if scores.sound else "not measured"
    if scores.promised is not None and scores.promised < 1:
        alarms += f", and {percent(scores.promised)} promised"
    return [*rows, ("False alarms", alarms)]


def _facts(result: RunResult) -> list[tuple[str, str]]:
    """Returns the rows under the verdict, each as a title and a text."""
    rows = []
    if result.reading:
        rows.append(("Source", result.reading))
    if result.model:
        rows.append(("Network", result.model))
    if result.anomalies:
        rows += _anomaly_rows(result.anomalies)
    if result.accuracy is not None and result.test_images:
        if result.mean_average_precision is not None:
            rows.append(("mAP", f"{result.mean_average_precision:.2%} mean average precision"))
        if result.f1 is not None:
            rows.append(("F1", f"{result.f1:.2%} over all tags together"))
        if result.new_group_accuracy is not None:
            rows.append(("New groups", f"about {result.new_group_accuracy:.0%}"))
        title = "Accuracy" if result.f1 is None else "Every tag right"
        rows.append((title, f"{result.accuracy:.2%} on {result.test_images:,} test images"))
        if result.far_accuracy is not None:
            rows.append(("", f"{result.far_accuracy:.2%} on the quarter least like the training images"))
    if result.model_dir:
        rows.append(("Model" if result.outcome == "promoted" else "Still served", result.model_dir))
    if result.report:
        rows.append(("Report", result.report))
    rows += [("Warning", warning) for warning in result.warnings if warning not in result.reason]
    return rows


def result_reply(result: RunResult, options: Sequence[str] = (), *, sample: str = "IMAGE") -> Reply:
    """Returns the verdict, the run's facts, and the commands to try next.

    `options` are what those commands need to find the same root, and `sample` is an image to predict.
    """
    rows = _facts(result)
    for number, words in enumerate(_next_commands(result, sample)):
        title = "Next" if number == 0 else ""
        rows.append((title, shlex.join(["everlens", *words, *options])))
    width = max((len(title) for title, _ in rows), default=0)
    lines = [f"{result.outcome}: {result.reason}"]
    lines += [f"  {title:<{width}}  {printable(text)}" for title, text in rows]
    return Reply(result.model_dump(mode="json"), "\n".join(lines), EXIT_STATUS[result.outcome])
