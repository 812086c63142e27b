"""`everlens predict`. It holds one batch at a time, however many files there are."""

import contextlib
import dataclasses
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer
from more_itertools import consume, side_effect

from components.artifacts.model_card import ModelCard
from components.artifacts.task import label_of_tags
from components.errors import InvalidError
from components.io import ownership
from components.io.processes import silenced
from components.io.root import Root
from components.io.spreadsheets import write_csv
from components.io.wording import counted, listed, printable
from components.runs.candidates import chosen_model
from pipeline.cli.command import CandidateRun, Invocation, Reply, Version
from pipeline.cli.demo import invocation_to_read
from pipeline.outputs import output_location
from pipeline.terminal import with_bar

if TYPE_CHECKING:
    from pipeline.inference.explain import Explainer
    from pipeline.inference.predictor import Predictor

Row = dict[str, Any]
CSV_COLUMNS = ("path", "label", "confidence", "needs_review", "unfamiliar", "error")
TAG_CSV_COLUMNS = ("path", "tags", "certainty", *CSV_COLUMNS[1:])
ANOMALY_CSV_COLUMNS = ("path", "label", "anomaly_score", *CSV_COLUMNS[2:])
_COLUMNS_BY_TASK = {"single": CSV_COLUMNS, "multi": TAG_CSV_COLUMNS, "anomaly": ANOMALY_CSV_COLUMNS}


@dataclasses.dataclass
class _RowCounts:
    total: int = 0
    answered: int = 0

    def add(self, row: Row) -> None:
        self.total += 1
        if "label" in row:
            self.answered += 1


def _answer(row: Row) -> list[str]:
    """Returns the label or the set of tags, and how sure of it the model is, or else its anomaly score."""
    if "anomaly_score" in row:
        return [row["label"], f"score {row['anomaly_score']:.2f}"]
    if "tags" in row:
        return [label_of_tags(row["tags"]), f"{row['certainty']:.1%}"]
    return [row["label"], f"{row['confidence']:.1%}"]


def _line(row: Row) -> str:
    if "error" in row:
        cells = [row["path"], f"unreadable: {row['error']}"]
    else:
        cells = [row["path"], *_answer(row)]
        if row["unfamiliar"]:
            cells.append("unfamiliar")
        elif row["needs_review"]:
            cells.append("needs review")
    return "\t".join(map(printable, cells))


def _print(line: str, output: IO[str]) -> None:
    try:
        print(line, file=output, flush=True)
    except BrokenPipeError:
        # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        raise typer.Exit from None


@contextlib.contextmanager
def _json_list(output: IO[str]) -> Iterator[Callable[[Row], None]]:
    """Yields a function that adds a row to a JSON list, and prints the list if the block ends well."""
    # The list waits in a file, so that a failure half way still leaves one JSON document.
    with tempfile.TemporaryFile("w+") as file:
        separator = "["

        def add(row: Row) -> None:
            nonlocal separator
            file.write(f"{separator}\n  {json.dumps(row)}")
            separator = ","

        yield add
        file.write("\n]\n")
        file.seek(0)
        shutil.copyfileobj(file, output)


def _cells(row: Row, columns: Iterable[str], classes: list[str]) -> list[object]:
    if "tags" in row:
        row = row | {"tags": label_of_tags(row["tags"])}
    probabilities = row.get("probabilities", {})
    return [row.get(column) for column in columns] + [probabilities.get(name) for name in classes]


def _write_csv(location: str, card: ModelCard, rows: Iterable[Row]) -> None:
    columns = _COLUMNS_BY_TASK[card.task.name]
    header = [*columns, *(f"probability of {name}" for name in card.classes)]
    cells = (_cells(row, columns, card.classes) for row in rows)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(file, header, cells)
        file.flush()
        ownership.copy_file(file.name, location)


def _rows(predictor: "Predictor", files: Iterable[str], explainer: "Explainer | None") -> Iterator[Row]:
    from pipeline.inference.inputs import from_file
    from pipeline.inference.predictor import as_row, batches

    for batch in batches(map(from_file, files)):
        with silenced():
            rows = list(map(as_row, predictor.predict(batch)))
            if explainer:
                explainer.add_to(rows, batch)
        yield from rows
    if explainer:
        print(printable(f"The explanations are on {explainer.write_page()}"), file=sys.stderr)


def predict(
    invocation: Invocation,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")],
    version: Version = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="Write the answers as CSV.")
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Write heat maps and nearest training images.")
    ] = None,
    run: CandidateRun = None,
) -> Reply:
    """Classify files or folders with the served model."""
    from pipeline.inference.explain import Explainer, explanations_folder
    from pipeline.inference.inputs import files_under
    from pipeline.inference.predictor import Predictor

    settings = invocation_to_read(invocation).settings(needs_source=False)
    location = None if output is None else output_location(output, "-o", settings, "table")
    folder = None if explain is None else explanations_folder(explain, settings, paths)
    version, model_dir = chosen_model(Root(settings.root), version, run)
    files = files_under(paths)
    first = next(files, None)
    if first is None:
        raise InvalidError(f"There are no files in {listed(paths)}. Name images, or folders that hold some.")
    with silenced():
        predictor = Predictor(model_dir, version)
    explainer = Explainer(Root(settings.root), predictor, folder) if folder else None
    if predictor.limitation:
        print(predictor.limitation, file=sys.stderr)
    if explainer and explainer.limitation:
        print(explainer.limitation, file=sys.stderr)

    prints_lines = not (invocation.as_json or location)
    rows: Iterable[Row] = _rows(predictor, itertools.chain([first], files), explainer)
    # Lines on a terminal show the progress themselves.
    if not (prints_lines and invocation.output.isatty()):
        rows = with_bar(rows, lambda: sum(1 for _ in files_under(paths)))
    counts = _RowCounts()
    rows = side_effect(counts.add, rows)
    with contextlib.ExitStack() as stack:
        if invocation.as_json:
            add_to_list = stack.enter_context(_json_list(invocation.output))
            rows = side_effect(add_to_list, rows)
        elif prints_lines:
            rows = side_effect(lambda row: _print(_line(row), invocation.output), rows)
        if location:
            _write_csv(location, predictor.card, rows)
        else:
            consume(rows)

    summary = ""
    if location:
        unreadable = counts.total - counts.answered
        summary = (
            f"Wrote {counted(counts.total, 'row')} to {printable(location)}. Unreadable: {unreadable:,}."
        )
    return Reply(None, summary, 0 if counts.answered else 1)
