"""`everlens evaluate`."""

from collections.abc import Mapping
from typing import Annotated

import typer

from components.io.wording import listed, percent, printable
from pipeline.cli.command import CandidateRun, Invocation, Reply, Version
from pipeline.cli.demo import invocation_to_read
from pipeline.inference.results import EvaluationResult


def _lowest_first(shares: Mapping[str, float]) -> str:
    ordered = sorted(shares.items(), key=lambda item: item[1])
    return listed((f"{name} {percent(share)}" for name, share in ordered), 10)


def _text(evaluation: EvaluationResult) -> str:
    rows = []
    if evaluation.balanced_accuracy is not None and evaluation.f1 is None:
        rows.append(("Balanced", percent(evaluation.balanced_accuracy)))
    if evaluation.recall:
        rows.append(("Found" if evaluation.anomalies else "Recall", _lowest_first(evaluation.recall)))
    if evaluation.precision:
        rows.append(("Precision", _lowest_first(evaluation.precision)))
    if evaluation.unfamiliar_share is not None:
        rows.append(("Unfamiliar", percent(evaluation.unfamiliar_share)))
    rows += [("Warning", warning) for warning in evaluation.warnings]
    if evaluation.report:
        rows.append(("Report", evaluation.report))
    lines = (f"  {title:<10}  {printable(text)}" for title, text in rows)
    model = f"Version {evaluation.version}" if evaluation.version else f"The candidate of {evaluation.run}"
    return "\n".join([f"{model}: {evaluation.reason}", *lines])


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
    run: CandidateRun = None,
) -> Reply:
    """Score a model on labelled images, less those that it was trained on."""
    project = invocation_to_read(invocation).project()
    evaluation = project.evaluate(source, version=version, against=against, report=output, run=run)
    return Reply(evaluation.model_dump(mode="json"), _text(evaluation))
