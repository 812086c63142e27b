"""`everlens check`: reads the data as a run would, and trains nothing."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components import storage
from components.errors import InvalidError
from components.evaluate.settings import GateSettings
from components.ingest.file_kinds import has_image_name
from components.result import EXIT_STATUS
from components.root import Root
from components.section import absolute
from components.settings import Settings
from pipeline.cli.command import Invocation, Reply, command
from pipeline.cli.progress_bar import run_with_bar
from pipeline.engines.broken_runs import taking_over

if TYPE_CHECKING:
    from components.ingest.ingestion import Ingested

PAGE_NAME = "check.html"
_MOST_CLASSES_SHOWN = 12


def _counts(ingested: "Ingested") -> dict[str, Any]:
    from components.evaluate.statistics import smallest_margin
    from components.ingest import accounting, tables
    from components.ingest.sources.entry import DUPLICATE, IGNORED, REJECTED, USED

    catalog = ingested.catalog
    statuses = tables.counts(catalog["status"])
    by_split = accounting.split_counts(ingested.account.proposed.pictures)
    splits = {split: sum(counts.values()) for split, counts in by_split.items()}
    fields = {"used": USED, "duplicates": DUPLICATE, "ignored": IGNORED, "rejected": REJECTED}
    return {
        "seen": len(catalog),
        **{field: statuses.get(status, 0) for field, status in fields.items()},
        "classes": tables.counts(catalog["label"].filter(tables.equals(catalog, "status", USED))),
        "splits": splits,
        "retired": ingested.account.retired,
        "smallest_margin": smallest_margin(splits["test"]),
    }


def _margin_warnings(margin: float, supported: float) -> list[str]:
    """`init` gives a small folder a wide margin, which the data then outgrows."""
    enough = max(supported, GateSettings().margin)
    text = (
        f"gate.margin is {margin:g}, and the test set now supports {enough:g}. Lower it for a stricter gate."
    )
    return [text] if margin >= 2 * enough else []


def check_data(settings: Settings, *, accept: bool = False, list_file: str | None = None) -> dict[str, Any]:
    """The command's JSON document. Only `accept` changes `state/`."""
    from components.ingest import ingestion, ledger
    from components.plan.planning import make_plan, new_run_id
    from components.validate import page, verdict

    ingested = ingestion.ingest(make_plan(settings, new_run_id(), force=True), run_with_bar)
    ingestion.keep_decoded(ingested)
    proposed = ingested.account.proposed
    findings = verdict.judge(ingested.accepted, proposed, ingested.catalog, settings.data)
    stop = verdict.reason_to_stop(findings)
    outcome, reason = ("bad-data", stop) if stop else ("ok", "A run would accept this data.")
    if accept and verdict.can_be_accepted(findings):
        ledger.commit(ingested.plan.root, proposed)
        outcome = "accepted"
        reason = " ".join([*(it.text for it in findings if it.stops), "Runs now compare with this data."])
    counts = _counts(ingested)
    warnings = [*ingested.warnings, *(finding.text for finding in findings if not finding.stops)]
    summary = {
        "outcome": outcome,
        "reason": reason,
        **counts,
        "warnings": warnings + _margin_warnings(settings.gate.margin, counts["smallest_margin"]),
        "report": storage.join(settings.root, PAGE_NAME),
    }
    storage.write_bytes(summary["report"], page.render(ingested, findings, summary).encode())
    if list_file:
        storage.write_bytes(list_file, page.file_list(ingested.catalog))
    return summary


def _text(summary: dict[str, Any]) -> str:
    classes = [f"{name} {count:,}" for name, count in summary["classes"].items()]
    more = ", ..." if len(classes) > _MOST_CLASSES_SHOWN else ""
    counts = ("used", "duplicates", "ignored", "rejected")
    lines = [
        f"{summary['outcome']}: {summary['reason']}",
        f"Files    {summary['seen']:,}: " + ", ".join(f"{summary[name]:,} {name}" for name in counts),
        f"Classes  {len(classes):,}: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}",
        "Splits   " + ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items()),
        f"Gate     this test set supports a gate.margin of {summary['smallest_margin']:g} or more",
        *(f"Warning  {warning}" for warning in summary["warnings"]),
        f"Page     {summary['report']}",
    ]
    # A file's name could hold a terminal's control codes.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _list_location(name: str, source: str) -> str:
    location = absolute(name or ".")
    if has_image_name(location) or os.path.realpath(location) == os.path.realpath(source):
        raise InvalidError(f"--list would overwrite {location}, which may be data. Name a new CSV file.")
    if storage.is_folder(location) or (os.path.exists(location) and not os.path.isfile(location)):
        raise InvalidError(f"--list: {location} is not a regular file. Name a CSV file.")
    return location


def check(
    invocation: Invocation,
    list_file: Annotated[
        str | None, typer.Option("--list", metavar="FILE", help="Write a CSV with one row for each file.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Accept the data as it is now, so that runs go on.")
    ] = False,
) -> Reply:
    """Read the data, account for every file, and train nothing."""
    settings = invocation.settings()
    location = None if list_file is None else _list_location(list_file, settings.data.source)
    with taking_over(Root(settings.root)):
        summary = check_data(settings, accept=accept, list_file=location)
    return Reply(summary, _text(summary), EXIT_STATUS.get(summary["outcome"], 0))


def register(app: typer.Typer) -> None:
    app.command()(command(check))
