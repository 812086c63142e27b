"""`everlens predict`."""

from typing import Annotated, Any

import typer

from components.errors import EverlensError, InvalidError
from components.push.serving import served_model
from pipeline import install
from pipeline.cli.command import Invocation, Reply, command
from pipeline.cli.demo import root_to_read
from pipeline.cli.progress_bar import run_with_bar
from pipeline.native_output import silenced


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
    root = root_to_read(invocation)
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
        classifier = prediction.Classifier(served.model_dir)
    starts = range(0, len(files), prediction.BATCH_FILES)
    answers: list[dict[str, Any]] = []

    def classify(number: int) -> None:
        with silenced():
            answers.extend(classifier.classify(files[starts[number] : starts[number] + starts.step]))

    run_with_bar(classify, len(starts))
    return Reply(answers, "\n".join(map(_line, answers)), 0 if any("label" in one for one in answers) else 1)


def register(app: typer.Typer) -> None:
    app.command()(command(predict))
