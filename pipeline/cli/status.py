"""`everlens status`, `models` and `report`: the commands that look at a root."""

import datetime
import re
import shlex
from typing import Annotated

import typer

from components.artifacts.anomaly_scores import worded_figures
from components.artifacts.result import RunResult
from components.errors import InvalidError
from components.io import storage
from components.io.root import Root
from components.io.wording import counted, listed, percent, printable
from components.registry import serving
from components.registry.serving import history
from components.runs import outcomes
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import invocation_to_read
from pipeline.production import Production
from pipeline.status import HistoryEntry, Status

STALE_EXIT_STATUS = 1
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LONGEST_SECONDS = 1e12


def _duration(age: str) -> datetime.timedelta:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip().lower())
    if not match:
        raise InvalidError(f"--max-age takes a number and s, m, h, d or w, such as 21d; got {age!r}.")
    return datetime.timedelta(seconds=min(float(match[1]) * _SECONDS[match[2]], _LONGEST_SECONDS))


def _table(rows: list[tuple[str, ...]]) -> str:
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _scores(model: Status | HistoryEntry | RunResult) -> str:
    if model.task == "anomaly":
        return worded_figures(model.auroc, model.false_alarms, model.defects_found) or "nothing measured"
    if model.f1 is None:
        return "" if model.accuracy is None else percent(model.accuracy)
    if model.mean_average_precision is None:
        return f"F1 {percent(model.f1)}"
    return f"mAP {percent(model.mean_average_precision)}, F1 {percent(model.f1)}"


def _with_interval(share: float, interval: tuple[float, float]) -> str:
    return f"{share:.0%} ({interval[0]:.0%} to {interval[1]:.0%})"


def _production_rows(score: Production | None, task: str | None) -> list[tuple[str, ...]]:
    if score is None:
        return []
    right = "with every tag right" if task == "multi" else "right"
    figures = [f"{_with_interval(score.accuracy, score.interval)} {right}"]
    for part, words in ((score.defects_found, "of defects found"), (score.false_alarms, "false alarms")):
        if part:
            figures.append(f"{_with_interval(part.share, part.interval)} {words}")
    skipped = f", and {score.skipped:,} skipped" if score.skipped else ""
    period = f"from {score.since:%Y-%m-%d} to {score.until:%Y-%m-%d}"
    if score.since.date() == score.until.date():
        period = f"on {score.since:%Y-%m-%d}"
    basis = f"on {counted(score.images, 'random image')} that version {score.version} saw {period}{skipped}"
    return [("Production", ", ".join(figures)), ("", basis)]


def _traffic_rows(state: Status) -> list[tuple[str, ...]]:
    report = state.traffic
    if report is None:
        return []
    text = f"{report.in_words()} ({report.time:%Y-%m-%d %H:%M} UTC)"
    if not (report.has_risen and report.capture):
        return [("Traffic", text)]
    return [("Drift", text), ("", shlex.join(["everlens", "label", report.capture]))]


def _served_rows(state: Status, root: Root) -> list[tuple[str, ...]]:
    if state.version is None:
        return [("Served", f"nothing yet from {root.serving()}")]
    has_tags = state.task == "multi"
    rows: list[tuple[str, ...]] = [("Caution", caution) for caution in state.cautions]
    rows += [
        ("Served", f"version {state.version}, {state.model_dir}"),
        ("Age", f"{state.age_days:.1f} days, from run {state.run}"),
        ("Accuracy" if state.task == "single" else "Scores", f"{_scores(state)} when it was trained"),
        *_production_rows(state.production, state.task),
        *_traffic_rows(state),
        ("Tags" if has_tags else "Classes", listed(state.classes, 10)),
        ("Network", state.model or ""),
    ]
    if state.better_default:
        rows.append(("", state.better_default))
    if state.model_dir != root.serving(state.version):
        rows.append(("Waiting", "model servers will see it when its publisher, or the next run, moves it"))
    return rows


def status(
    invocation: Invocation,
    max_age: Annotated[
        str | None, typer.Option(metavar="AGE", help="Exit with 1 if the model is older, such as 21d.")
    ] = None,
) -> Reply:
    """Show what is served, its age, any hold, and how the last runs went."""
    allowed = None if max_age is None else _duration(max_age)
    project = invocation_to_read(invocation).project()
    state = project.status(max_age=allowed)
    root = Root(project.root)
    _, event = history(root).head()

    rows = _served_rows(state, root)
    if event and event.held:
        since = f"since the {event.action} of {event.time:%Y-%m-%d} ({_first_line(event.reason)})"
        rows.append(("Held", f"{since}. `everlens release` lets runs publish again."))
    if candidate := state.candidate:
        rows.append(("Candidate", f"run {candidate.run} waits for approval: {_scores(candidate)}"))
        rows += [("", text) for text in (candidate.report, candidate.approval_command) if text]
    if last := state.last_run:
        rows.append(("Last run", f"{last.run}, {last.finished:%Y-%m-%d %H:%M} UTC: {last.outcome}"))
        # Its first line is the command, which stands above for as long as it holds.
        lines = last.reason.splitlines()[last.awaits_approval :]
        rows += [("", line) for line in lines if ("Caution", line) not in rows]
    if state.refused_in_a_row:
        rows.append(("Refused", f"{counted(state.refused_in_a_row, 'candidate')} in a row"))
    if state.stale:
        rows.append(("Stale", f"no model younger than {max_age} is served"))
    return Reply(state.model_dump(mode="json"), _table(rows), STALE_EXIT_STATUS if state.stale else 0)


def models(invocation: Invocation) -> Reply:
    """Show the history of the served model, the oldest entry first."""
    project = invocation_to_read(invocation).project()
    root = Root(project.root)
    events = project.models()
    _, served = serving.current(root)
    if not events:
        return Reply([], f"Nothing has been published to {root.serving()} yet.")
    measure = "Scores" if any(event.task in ("multi", "anomaly") for event in events) else "Accuracy"
    rows: list[tuple[str, ...]] = [("Version", "Time (UTC)", "Action", measure, "Run", "Reason")]
    for event in events:
        if served and event.version == served.version:
            mark = "served"
        elif served and event.version == served.anchor:
            mark = "anchor"
        else:
            mark = "" if event.model_dir else "removed"
        rows.append(
            (
                "" if event.action == "release" else f"{event.version} {mark}",
                f"{event.time:%Y-%m-%d %H:%M}",
                f"rollback to {event.restored}" if event.restored else event.action,
                _scores(event),
                event.run or "",
                _first_line(event.reason),
            )
        )
    return Reply([event.model_dump(mode="json") for event in events], _table(rows))


def _find_result(root: Root, run: str | None) -> RunResult | None:
    """Returns that run's result, or without a run the last one that reached the gate."""
    for result in outcomes.run_history(root).newest_first():
        is_wanted = result.run == run if run else result.reached_gate
        if is_wanted:
            return result
    return None


def report(
    invocation: Invocation,
    run: Annotated[str | None, typer.Argument(help="Default: the last run that reached the gate.")] = None,
) -> Reply:
    """Give the path of a run's HTML report."""
    from components.artifacts.evaluation import EVALUATION_FILE, Evaluation
    from components.runs.report import page

    root = Root(invocation_to_read(invocation).project().root)
    result = _find_result(root, run)
    if result is None or result.run is None:
        missing = f"No run {run} has ended" if run else "No run has reached the gate"
        raise InvalidError(f"{missing} under {root.location}. `everlens status` shows the last run.")
    if not result.reached_gate and not result.report:
        raise InvalidError(f"Run {run} ended as {result.outcome}, before the gate, and has no report.")
    location = root.runs(result.run, page.REPORT_FILE)
    source = root.runs(result.run, EVALUATION_FILE)
    if not storage.exists(location):
        if not storage.exists(source):
            raise InvalidError(
                f"The report of run {result.run} is no longer stored. The next verdict has one."
            )
        page.write(root, result, Evaluation.load(source))
    return Reply({"run": result.run, "outcome": result.outcome, "report": location}, location)
