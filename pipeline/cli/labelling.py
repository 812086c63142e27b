"""`everlens label`, `suggest` and `review`."""

import contextlib
import os
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from components.artifacts.task import label_of_tags
from components.config.section import absolute
from components.io import storage
from components.io.root import Root
from components.io.wording import counted, printable
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import invocation_to_read
from pipeline.cli.init import start_unlabelled
from pipeline.config import DEFAULT_FILE
from pipeline.labelling.results import (
    PAGE_PICKS,
    PAGE_PORT,
    RANDOM_SHARE,
    DoubtfulLabel,
    Suggestion,
    change_of,
)

Output = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="FILE", help="A .csv for a spreadsheet, or a .json for Label Studio."
    ),
]
RandomShare = Annotated[
    float, typer.Option(metavar="SHARE", help="So many are drawn at random, for the test set.")
]


@contextlib.contextmanager
def _catching_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", module=r"pipeline\.")
        yield caught


def _warning_lines(caught: Sequence[warnings.WarningMessage]) -> list[str]:
    own = (
        warning for warning in caught if warning.category is UserWarning and "pipeline" in warning.filename
    )
    return [f"Warning: {warning.message}" for warning in own]


@contextlib.contextmanager
def _telling_the_user(invocation: Invocation, command: str, output: str | None) -> Iterator[list[str]]:
    """Prints the warnings, and where the files went, on standard error. The caller adds the images' paths."""
    from pipeline.labelling.handover import Handover

    handover = Handover.of(command, output, invocation.settings(needs_source=False))
    paths: list[str] = []
    with _catching_warnings() as caught:
        yield paths
    lines = _warning_lines(caught)
    lines.append(f"The contact sheet is {handover.sheet}")
    if steps := handover.label_studio_steps(paths):
        lines.append(steps)
    if handover.file:
        lines.append(
            f"Once {handover.file} has its labels, name it or its export under data.labels in the "
            "configuration file."
        )
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _cells(image: Suggestion | DoubtfulLabel) -> list[object]:
    """Returns the cells of an image's line. Tags are spelt as in a sheet."""
    if isinstance(image, Suggestion):
        return [image.path, image.label if image.tags is None else label_of_tags(image.tags), image.reason]
    cells: list[object] = [image.path, image.label, image.suggested, image.score]
    return cells if image.tags is None else [*cells, change_of(image)]


def _reply(images: Sequence[Suggestion | DoubtfulLabel]) -> Reply:
    lines = []
    for image in images:
        lines.append("\t".join(printable(str(cell or "")) for cell in _cells(image)))
    # The fields of tags are left out where there are none.
    return Reply([image.model_dump(exclude_unset=True) for image in images], "\n".join(lines))


def _has_no_project(invocation: Invocation) -> bool:
    if invocation.config_file or os.path.lexists(DEFAULT_FILE):
        return False
    if any(override.partition("=")[0].strip() == "data.source" for override in invocation.overrides):
        return False
    return not storage.exists(Root(invocation.settings(needs_source=False).root).state("data"))


def label(
    invocation: Invocation,
    pool: Annotated[
        str | None,
        typer.Argument(help="A folder of unlabelled images. Without it, a stopped batch is shown."),
    ] = None,
    review: Annotated[bool, typer.Option("--review", help="Check the labels that look wrong.")] = False,
    count: Annotated[int, typer.Option(metavar="N", help="How many to pick.")] = PAGE_PICKS,
    random_share: RandomShare = RANDOM_SHARE,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PAGE_PORT,
) -> Reply:
    """Label images, or check labels, in a page on this machine."""
    if (
        pool
        and pool.strip()
        and not review
        and storage.is_folder(absolute(pool))
        and _has_no_project(invocation)
    ):
        start_unlabelled(invocation, pool)
        print(f"Wrote {DEFAULT_FILE}, so that runs find the labels that you give.", file=sys.stderr)
    with _catching_warnings() as caught:

        def announce(address: str) -> None:
            lines = [*_warning_lines(caught), f"Label at {address}", "End with Finish there, or Ctrl-C here."]
            print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)

        result = invocation.project().label(
            pool, review=review, count=count, random_share=random_share, port=port, on_open=announce
        )
    lines = [
        f"Labelled {result.labelled:,} of {counted(result.images, 'image')}, and skipped {result.skipped:,}."
    ]
    lines += [f"  Table  {printable(table)}" for table in result.tables]
    if result.labelled:
        options = ["-c", invocation.config_file] if invocation.config_file else []
        lines.append(f"  Next   {shlex.join(['everlens', 'run', *options])}")
    return Reply(result.model_dump(mode="json"), "\n".join(lines))


def suggest(
    invocation: Invocation,
    pool: Annotated[str, typer.Argument(help="A folder of unlabelled images.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many to pick.")],
    output: Output = None,
    random_share: RandomShare = RANDOM_SHARE,
) -> Reply:
    """Pick the unlabelled images that are most worth labelling."""
    invocation = invocation_to_read(invocation)
    with _telling_the_user(invocation, "suggest", output) as paths:
        picks = invocation.project().suggest(pool, count, output=output, random_share=random_share)
        paths += [pick.path for pick in picks]
        return _reply(picks)


def review(
    invocation: Invocation,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="Default: all that the model contradicts.")
    ] = None,
    output: Output = None,
) -> Reply:
    """Rank the labels that are most likely to be wrong."""
    invocation = invocation_to_read(invocation)
    with _telling_the_user(invocation, "review", output) as paths:
        doubts = invocation.project().review(count=count, output=output)
        paths += [doubt.path for doubt in doubts]
        return _reply(doubts)
