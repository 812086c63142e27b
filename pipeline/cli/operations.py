"""The commands that look after a root, from `status` to `clean`. None loads TensorFlow."""

import datetime
import itertools
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components import result, storage
from components.errors import InvalidError
from components.push import publishing, serving
from components.push.history import Event, history
from components.push.version_record import VersionRecord
from components.result import RunResult
from components.root import Root
from components.wording import counted, listed, percent
from pipeline.cli.command import Invocation, Reply, command
from pipeline.cli.demo import root_to_read
from pipeline.engines.broken_runs import close_dead_run
from pipeline.engines.local_lock import run_lock

if TYPE_CHECKING:
    from components.push.clean import Cleaning

STALE_EXIT_STATUS = 1
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. `everlens models` shows it.")]


def _root(invocation: Invocation) -> Root:
    return Root(invocation.settings(needs_source=False).root)


def _given(reason: str) -> str:
    if not reason.strip():
        raise InvalidError("--reason is empty. Say why, for whoever reads the history later.")
    return reason.strip().encode(errors="replace").decode()


def _days(age: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip().lower())
    if not match:
        raise InvalidError(f"--max-age takes a number and s, m, h, d or w, such as 21d; got {age!r}.")
    return float(match[1]) * _SECONDS[match[2]] / _SECONDS["d"]


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _refused_in_a_row(root: Root) -> int:
    """Runs that failed or had nothing to do neither count nor end the row."""
    since = itertools.takewhile(lambda run: run.outcome != "promoted", result.attempts(root).newest_first())
    return sum(run.outcome in result.REFUSALS for run in since)


def status(
    invocation: Invocation,
    max_age: Annotated[
        str | None, typer.Option(metavar="AGE", help="Exit with 1 if the model is older, such as 21d.")
    ] = None,
) -> Reply:
    """Show what is served, its age, any hold, and how the last runs went."""
    allowed_days = None if max_age is None else _days(max_age)
    root = root_to_read(invocation)
    served = serving.served_model(root)
    record = VersionRecord.of(served.model_dir) if served else None
    age = (result.now() - record.trained) / datetime.timedelta(days=1) if record else None
    stale = allowed_days is not None and (age is None or age > allowed_days)
    _, event = history(root).head()
    _, last = result.attempts(root).head()
    refused = _refused_in_a_row(root)

    rows: list[tuple[str, ...]] = [("Served", f"nothing yet from {root.serving()}")]
    if served and record:
        rows = [
            ("Served", f"version {served.version}, {served.model_dir}"),
            ("Age", f"{age:.1f} days, from run {record.run}"),
            ("Accuracy", f"{percent(record.metrics['accuracy'])} when it was trained"),
            ("Classes", listed(record.labels, 10)),
        ]
    if event and event.held:
        since = f"since the rollback of {event.time:%Y-%m-%d} ({_first_line(event.reason)})"
        rows.append(("Held", f"{since}. `everlens release` lets runs publish again."))
    if last:
        rows.append(("Last run", f"{last.run}, {last.finished:%Y-%m-%d %H:%M} UTC: {last.outcome}"))
        rows += [("", line) for line in last.reason.splitlines()]
    if refused:
        rows.append(("Refused", f"{counted(refused, 'candidate')} in a row"))
    if stale:
        rows.append(("Stale", f"no model younger than {max_age} is served"))
    document = {
        "version": served.version if served else None,
        "model_dir": served.model_dir if served else None,
        "classes": record.labels if record else [],
        "age_days": None if age is None else round(age, 4),
        "stale": stale,
        "refused_in_a_row": refused,
        "held": bool(served and served.held),
        "last_run": last.model_dump(mode="json") if last else None,
    }
    return Reply(document, _table(rows), STALE_EXIT_STATUS if stale else 0)


def _described(root: Root, event: Event) -> dict[str, Any]:
    fields = event.model_dump(mode="json", exclude={"incoming", "fallback"})
    stored = storage.is_folder(root.serving(event.version))
    return fields | {"model_dir": root.serving(event.version) if stored else None}


def models(invocation: Invocation) -> Reply:
    """Show the history of the served model, the oldest entry first."""
    root = root_to_read(invocation)
    _, served = serving.current(root)
    events = list(history(root).newest_first())[::-1]
    if not events or not served:
        return Reply([], f"Nothing has been published to {root.serving()} yet.")
    entries = [_described(root, event) for event in events]
    rows: list[tuple[str, ...]] = [("Version", "Time (UTC)", "Action", "Accuracy", "Run", "Reason")]
    for event, entry in zip(events, entries, strict=True):
        marks = {"served": event.version == served.version, "anchor": event.version == served.anchor}
        mark = next((name for name, holds in marks.items() if holds), "" if entry["model_dir"] else "removed")
        rows.append(
            (
                "" if event.action == "release" else f"{event.version} {mark}",
                f"{event.time:%Y-%m-%d %H:%M}",
                f"rollback to {event.restored}" if event.restored else event.action,
                "" if event.accuracy is None else percent(event.accuracy),
                event.run or "",
                _first_line(event.reason),
            )
        )
    return Reply(entries, _table(rows))


def report(
    invocation: Invocation,
    run: Annotated[str | None, typer.Argument(help="Default: the last run that reached the gate.")] = None,
) -> Reply:
    """Give the path of a run's HTML report."""
    from components.evaluate import evaluation
    from components.evaluate import report as page

    root = root_to_read(invocation)
    past = result.attempts(root).newest_first()
    ending: RunResult | None = next(
        (each for each in past if (each.run == run if run else each.reached_gate)), None
    )
    if ending is None or ending.run is None:
        missing = f"No run {run} has ended" if run else "No run has reached the gate"
        raise InvalidError(f"{missing} under {root.location}. `everlens status` shows the last run.")
    if not ending.reached_gate:
        raise InvalidError(f"Run {run} ended as {ending.outcome}, before the gate, and has no report.")
    location, source = root.runs(ending.run, page.FILE_NAME), root.runs(ending.run, evaluation.FILE_NAME)
    if not storage.exists(location):
        if not storage.exists(source):
            raise InvalidError(
                f"The report of run {ending.run} is no longer stored. The next verdict has one."
            )
        page.write(root, ending, evaluation.Evaluation.load(source))
    return Reply({"run": ending.run, "outcome": ending.outcome, "report": location}, location)


def rollback(
    invocation: Invocation,
    reason: Reason,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the model served before.")] = None,
) -> Reply:
    """Serve an earlier model again, under a new number, and hold publishing."""
    root = _root(invocation)
    event = publishing.rollback(root, to, _given(reason))
    text = (
        f"Version {event.version}, a copy of version {event.restored}, is now served: "
        f"{root.serving(event.version)}\n"
        "Runs will not publish until `everlens release` or `everlens promote`."
    )
    return Reply(_described(root, event), text)


def release(invocation: Invocation, reason: Reason = "The hold was lifted.") -> Reply:
    """Let runs publish again after a rollback."""
    root = _root(invocation)
    if event := publishing.release(root, _given(reason)):
        return Reply(_described(root, event), "Runs may publish again.")
    return Reply({"action": None, "held": False}, "Publishing was not held.")


def promote(
    invocation: Invocation,
    run: Annotated[str, typer.Argument(help="The run that was refused.")],
    reason: Reason,
) -> Reply:
    """Serve a candidate that was refused, and lift any hold."""
    from components.push import ending

    promoted = ending.promote(_root(invocation), run, _given(reason))
    text = f"Version {promoted.version}, from run {run}, is now served: {promoted.model_dir}"
    return Reply(promoted.model_dump(mode="json"), text)


def _clean(root: Root, keep: int, dry_run: bool) -> "Cleaning":
    from components.push.clean import clean

    if dry_run or not storage.exists(root.state()):
        return clean(root, keep, dry_run=True)
    with run_lock(root) as dead_run:
        done = clean(root, keep, dry_run=False, dead_run=dead_run)
        # Only now, since the disk may have been full.
        if dead_run:
            close_dead_run(root, dead_run)
        return done


def clean(
    invocation: Invocation,
    keep: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Runs and versions to keep. Default: operations.keep."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
) -> Reply:
    """Free old runs, versions, records and checkpoints."""
    settings = invocation.settings(needs_source=False)
    done = _clean(Root(settings.root), keep or settings.operations.keep, dry_run)
    freed = sum(done.removed.values())
    amount = f"{freed / 1e6:,.1f} MB in {counted(len(done.removed), 'item')}"
    lines = [*done.removed, f"Would free {amount}."] if dry_run else [f"Freed {amount}."]
    if done.runs_in_progress:
        lines.append(
            f"Records and checkpoints stay, since {listed(done.runs_in_progress)} may still be running."
        )
    document = {
        "dry_run": dry_run,
        "removed": list(done.removed),
        "freed_bytes": freed,
        "runs_in_progress": done.runs_in_progress,
    }
    return Reply(document, "\n".join(lines))


def register(app: typer.Typer) -> None:
    for function in (status, models, report, rollback, release, promote, clean):
        app.command()(command(function))
