"""What every command shares: `-c`, `--set`, `--json`, and how it answers."""

import contextlib
import dataclasses
import functools
import inspect
import json
import re
import sys
from collections.abc import Callable
from typing import IO, Annotated, Any

import typer

from components.artifacts.result import EXIT_STATUS, RunResult
from components.errors import EverlensError, InvalidError
from components.io.wording import printable
from components.settings import Settings
from pipeline.config import load_settings
from pipeline.project import Project

Version = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="A published version. Default: the served one.")
]
CandidateRun = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="Use the candidate that this run held or refused.")
]


@dataclasses.dataclass(frozen=True)
class Invocation:
    config_file: str | None
    overrides: list[str]
    as_json: bool
    # The real standard output, for an answer that is too long to hold.
    output: IO[str]

    def settings(self, *overrides: str, needs_source: bool = True) -> Settings:
        """Loads the configuration. `overrides` come from the command's own flags, and win over `--set`."""
        return load_settings(self.config_file, [*self.overrides, *overrides], needs_source=needs_source)

    def project(self, *overrides: str) -> Project:
        return Project(self.config_file, overrides=[*self.overrides, *overrides])


@dataclasses.dataclass(frozen=True)
class Reply:
    """A command's answer in both forms. The text is never markup. With neither, the command has printed."""

    document: Any
    text: str
    exit_status: int = 0


def _without_control_codes(text: str) -> str:
    """Escapes all but line breaks and tabs. A name's own are escaped where it is put in."""
    return re.sub(r"[^\n\t]+", lambda part: printable(part[0]), text)


def _common_options(
    config_file: Annotated[
        str | None,
        typer.Option("-c", "--config", metavar="FILE", help="Default: ./everlens.yaml, if there is one."),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one configuration key.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document and nothing else.")
    ] = False,
) -> None: ...


def report_error(error: BaseException, *, as_json: bool) -> int:
    """Prints an error in the shape of a run's result, and returns the exit status."""
    if isinstance(error, KeyboardInterrupt):
        reason = "Interrupted."
    elif isinstance(error, EverlensError | OSError):
        reason = str(error)
    else:
        reason = f"{type(error).__name__}: {error}"
    result = RunResult(outcome="invalid" if isinstance(error, InvalidError) else "failed", reason=reason)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print(f"{result.outcome}: {_without_control_codes(reason)}", file=sys.stderr)
    return EXIT_STATUS[result.outcome]


def command(function: Callable[..., Reply]) -> Callable[..., None]:
    """Turns `function(invocation, ...its own options) -> Reply` into a Typer command."""

    @functools.wraps(function)
    def run(config_file: str | None, overrides: list[str] | None, as_json: bool, **options: Any) -> None:
        invocation = Invocation(config_file, overrides or [], as_json, sys.stdout)
        try:
            # Standard output is for the reply alone, whatever a library prints.
            with contextlib.redirect_stdout(sys.stderr):
                reply = function(invocation, **options)
        except (EverlensError, OSError, KeyboardInterrupt) as error:
            raise typer.Exit(report_error(error, as_json=as_json)) from None
        if as_json and reply.document is not None:
            print(json.dumps(reply.document, indent=2))
        elif not as_json and reply.text:
            print(_without_control_codes(reply.text))
        raise typer.Exit(reply.exit_status)

    _, *own_options = inspect.signature(function).parameters.values()
    parameters = [*own_options, *inspect.signature(_common_options).parameters.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
