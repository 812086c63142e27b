"""`everlens evaluate`."""

from typing import Annotated

import typer

from components.io.wording import listed, percent, printable
from pipeline.cli.command import Invocation, Reply, Version
from pipeline.cli.demo import invocation_to_read
from pipeline.inference.results import EvaluationResult


def _text(found: EvaluationResult) -> str:
    rows = []
    if found.balanced_accuracy is not None:
        lowest_first = sorted(found.recall.items(), key=lambda item: item[1])
        rows += [
            ("Balanced", percent(found.balanced_accuracy)),
            ("Recall", listed((f"{name} {percent(recall)}" for name, recall in lowest_first), 10)),
        ]
    if found.unfamiliar_share is not None:
        rows.append(("Unfamiliar", percent(found.unfamiliar_share)))
    rows += [("Warning", warning) for warning in found.warnings]
    if found.report:
        rows.append(("Report", found.report))
    lines = (f"  {title:<10}  {printable(text)}" for title, text in rows)
    return "\n".join([f"Version {found.version}: {found.reason}", *lines])


def evaluate(
    invocation: Invocation,
    source: Annotated[str, typer.Argument(help="Labelled images, of any kind that data.source takes.")],
    version: Version = None,
    against: Annotated[
        int | None, typer.Option(metavar="M", min=1, help="A version to compare with.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="Where the report goes.")
    ] = None,
) -> Reply:
    """Score a model on labelled images, less those that it was trained on."""
    project = invocation_to_read(invocation).project()
    found = project.evaluate(source, version=version, against=against, report=output)
    return Reply(found.model_dump(mode="json"), _text(found))
