"""`everlens status`, `models` and `report`: the commands that look at a root."""

import datetime
import itertools
import re
from typing import Annotated, Any

import typer

from components.artifacts.model_card import ModelCard
from components.artifacts.result import REFUSALS, RunResult
from components.config import networks
from components.config.networks import SMALL_IMAGE_SIZE
from components.errors import InvalidError
from components.io import storage
from components.io.documents import now
from components.io.root import Root
from components.io.wording import counted, listed, percent
from components.registry import serving
from components.registry.serving import Event, history
from components.registry.versions import VersionRecord
from components.runs import outcomes
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import root_to_read

STALE_EXIT_STATUS = 1
# Data that has grown this many times may well favour another network.
_GROWTH = 4
_EFFORTS = ("fast", "auto", "thorough")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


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
    since = itertools.takewhile(
        lambda run: run.outcome != "promoted", outcomes.run_history(root).newest_first()
    )
    return sum(run.outcome in REFUSALS for run in since)


def _better_default(card: ModelCard, record: VersionRecord) -> str | None:
    """Only for a network that `auto` chose. The digit network is still its choice for such images."""
    model = record.configuration.get("model", {})
    is_automatic = model.get("name", "auto") == model.get("weights", "auto") == "auto" and not model.get(
        "mean"
    )
    size, shown = model.get("image_size", "auto"), card.architecture
    if not is_automatic or shown.name == networks.MNIST or (size != "auto" and size <= SMALL_IMAGE_SIZE):
        return None
    if not card.searched_images:
        reason = "A new root would now search among stronger pretrained networks."
    elif _EFFORTS.index(record.configuration["train"]["effort"]) > _EFFORTS.index(card.effort):
        reason = f"This network was chosen with less effort ({card.effort}) than train.effort now allows."
    elif card.images >= _GROWTH * card.searched_images:
        reason = (
            f"This network was chosen on {card.searched_images:,} images, and there are {card.images:,} now."
        )
    else:
        return None
    return f"{reason} `everlens run --set model.keep_network=false` searches, and the gate decides."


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
    card = ModelCard.of(served.model_dir) if served else None
    advice = _better_default(card, record) if card and record else None
    age = (now() - record.trained) / datetime.timedelta(days=1) if record else None
    stale = allowed_days is not None and (age is None or age > allowed_days)
    _, event = history(root).head()
    _, last = outcomes.run_history(root).head()
    refused = _refused_in_a_row(root)

    rows: list[tuple[str, ...]] = [("Served", f"nothing yet from {root.serving()}")]
    if served and record and card:
        rows = [
            *(("Caution", caution) for caution in record.cautions),
            ("Served", f"version {served.version}, {served.model_dir}"),
            ("Age", f"{age:.1f} days, from run {record.run}"),
            ("Accuracy", f"{percent(record.metrics['accuracy'])} when it was trained"),
            ("Classes", listed(record.labels, 10)),
            ("Network", card.architecture.describe()),
            *([("", advice)] if advice else []),
        ]
    if served and served.model_dir != root.serving(served.version):
        rows.append(("Waiting", "model servers will see it when its publisher, or the next run, moves it"))
    if event and event.held:
        since = f"since the rollback of {event.time:%Y-%m-%d} ({_first_line(event.reason)})"
        rows.append(("Held", f"{since}. `everlens release` lets runs publish again."))
    if last:
        rows.append(("Last run", f"{last.run}, {last.finished:%Y-%m-%d %H:%M} UTC: {last.outcome}"))
        rows += [("", line) for line in last.reason.splitlines() if ("Caution", line) not in rows]
    if refused:
        rows.append(("Refused", f"{counted(refused, 'candidate')} in a row"))
    if stale:
        rows.append(("Stale", f"no model younger than {max_age} is served"))
    document = {
        "version": served.version if served else None,
        "model_dir": served.model_dir if served else None,
        "classes": record.labels if record else [],
        "cautions": record.cautions if record else [],
        "model": card.architecture.describe() if card else None,
        "better_default": advice,
        "age_days": None if age is None else round(age, 4),
        "stale": stale,
        "refused_in_a_row": refused,
        "held": bool(served and served.held),
        "last_run": last.model_dump(mode="json") if last else None,
    }
    return Reply(document, _table(rows), STALE_EXIT_STATUS if stale else 0)


def described_event(root: Root, event: Event) -> dict[str, Any]:
    fields = event.model_dump(mode="json", exclude={"incoming", "fallback"})
    model_dir = serving.waiting_folder(root, event) or root.serving(event.version)
    return fields | {"model_dir": model_dir if storage.is_folder(model_dir) else None}


def models(invocation: Invocation) -> Reply:
    """Show the history of the served model, the oldest entry first."""
    root = root_to_read(invocation)
    _, served = serving.current(root)
    events = list(history(root).newest_first())[::-1]
    if not events or not served:
        return Reply([], f"Nothing has been published to {root.serving()} yet.")
    entries = [described_event(root, event) for event in events]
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
    from components.artifacts.evaluation import EVALUATION_FILE, Evaluation
    from components.runs.report import page

    root = root_to_read(invocation)
    past = outcomes.run_history(root).newest_first()
    ending: RunResult | None = next(
        (each for each in past if (each.run == run if run else each.reached_gate)), None
    )
    if ending is None or ending.run is None:
        missing = f"No run {run} has ended" if run else "No run has reached the gate"
        raise InvalidError(f"{missing} under {root.location}. `everlens status` shows the last run.")
    if not ending.reached_gate and not ending.report:
        raise InvalidError(f"Run {run} ended as {ending.outcome}, before the gate, and has no report.")
    location, source = root.runs(ending.run, page.REPORT_FILE), root.runs(ending.run, EVALUATION_FILE)
    if not storage.exists(location):
        if not storage.exists(source):
            raise InvalidError(
                f"The report of run {ending.run} is no longer stored. The next verdict has one."
            )
        page.write(root, ending, Evaluation.load(source))
    return Reply({"run": ending.run, "outcome": ending.outcome, "report": location}, location)
