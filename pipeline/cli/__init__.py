"""The `everlens` command. Its modules import TensorFlow, TFX and Beam only inside functions."""

import importlib.metadata
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from components.errors import EverlensError, InvalidError
from pipeline import install
from pipeline.cli import (
    bench,
    check,
    clean,
    cluster,
    data_service,
    demo,
    environment,
    evaluate,
    export,
    init,
    labelling,
    predict,
    registry,
    run,
    schedule,
    serve,
    status,
)
from pipeline.cli.command import command, report_error

# In the order of the help page. A command is named after its function.
_COMMANDS = (
    demo.demo,
    init.init,
    check.check,
    run.run,
    predict.predict,
    evaluate.evaluate,
    serve.serve,
    export.export,
    labelling.label,
    labelling.suggest,
    labelling.review,
    status.status,
    status.models,
    status.report,
    registry.rollback,
    registry.release,
    registry.promote,
    clean.clean,
    cluster.compile_command,
    environment.doctor,
    environment.setup,
)
_GROUPS = {
    "schedule": (
        "Retrain at set times.",
        (schedule.apply, schedule.list_command, schedule.pause, schedule.resume, schedule.delete),
    ),
    "data-service": (
        "Run a tf.data service, which prepares training input on other machines.",
        (data_service.dispatcher, data_service.worker),
    ),
    "bench": ("Measure training speed on this machine.", (bench.step, bench.input_command)),
}


def _with_commands(app: typer.Typer, functions: Sequence[Any]) -> typer.Typer:
    for function in functions:
        app.command(function.__name__.removesuffix("_command"))(command(function))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("everlens"))
        raise typer.Exit


def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None: ...


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_own_options,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        help="Keeps an image classifier fresh. Start with `everlens demo`.",
    )
    for name, (summary, functions) in _GROUPS.items():
        app.add_typer(_with_commands(typer.Typer(help=summary), functions), name=name)
    return _with_commands(app, _COMMANDS)


def _explained(error: BaseException) -> BaseException:
    """Returns the error to report. One that nobody foresaw also gets its traceback printed."""
    # By shape, since Typer's usage errors are Click's in some releases and its own in others.
    if hasattr(error, "format_message"):
        context = getattr(error, "ctx", None)
        command_line = context.command_path if context else "everlens"
        return InvalidError(f"{error.format_message()}\nSee `{command_line} --help`.")
    if isinstance(error, typer.Abort | KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, ImportError) and (problem := install.platform_problem()):
        return EverlensError(problem)
    traceback.print_exception(error)
    return error


def execute(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    try:
        app = build_app()
        exit_status = app(list(arguments) or ["--help"], prog_name="everlens", standalone_mode=False)
        return exit_status or 0
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001
        return report_error(_explained(error), as_json="--json" in options)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A file's name must not crash the answer, whatever the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    sys.exit(execute(sys.argv[1:]))
