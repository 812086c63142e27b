"""`everlens predict`."""

import dataclasses
import os
from typing import Annotated, Any

import typer

from components.errors import EverlensError, InvalidError
from components.push.serving import served_model
from components.root import Root
from components.settings import DEFAULT_ROOT
from pipeline import install
from pipeline.cli import demo
from pipeline.cli.command import Invocation, Reply, command
from pipeline.config import DEFAULT_FILE
from pipeline.native_output import silenced


def _root(invocation: Invocation) -> Root:
    """Where the demo's is the only project in this folder, it is the one that is meant."""
    named = invocation.config_file or os.path.exists(DEFAULT_FILE) or os.path.exists(DEFAULT_ROOT)
    if not named and os.path.exists(demo.CONFIG_FILE):
        invocation = dataclasses.replace(invocation, config_file=demo.CONFIG_FILE)
    return Root(invocation.settings(needs_source=False).root)


def _line(answer: dict[str, Any]) -> str:
    if "error" in answer:
        return f"{answer['path']}\tunreadable: {answer['error']}"
    return f"{answer['path']}\t{answer['label']}\t{answer['probabilities'][answer['label']]:.1%}"


def predict(
    invocation: Invocation,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")],
) -> Reply:
    """Classify files or folders with the served model."""
    from pipeline import prediction

    install.require_supported_platform()
    root = _root(invocation)
    served = served_model(root)
    if served is None:
        raise EverlensError(
            f"No model is served under {root.location}. Run `everlens run` first, "
            "or name the project with -c FILE or --set root=FOLDER."
        )
    files = list(prediction.files_under(paths))
    if not files:
        raise InvalidError(
            f"There are no files in {', '.join(paths)}. Name images, or folders that hold some."
        )
    with silenced():
        answers = list(prediction.Classifier(served.model_dir).classify(files))
    return Reply(answers, "\n".join(map(_line, answers)), 0 if any("label" in one for one in answers) else 1)


def register(app: typer.Typer) -> None:
    app.command()(command(predict))
