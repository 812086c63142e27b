"""`everlens predict`."""

from typing import Annotated, Any

import typer

from components.errors import EverlensError, InvalidError
from components.io.processes import silenced
from components.registry.serving import served_model
from pipeline import install
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import root_to_read
from pipeline.cli.terminal import run_with_bar


def _line(answer: dict[str, Any]) -> str:
    if "error" in answer:
        return f"{answer['path']}\tunreadable: {answer['error']}"
    return f"{answer['path']}\t{answer['label']}\t{answer['probabilities'][answer['label']]:.1%}"


def predict(
    invocation: Invocation,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")],
) -> Reply:
    """Classify files or folders with the served model."""
    from pipeline.inference import predictor

    install.require_supported_platform()
    root = root_to_read(invocation)
    served = served_model(root)
    if served is None:
        raise EverlensError(
            f"No model is served under {root.location}. Run `everlens run` first, "
            "or name the project with -c FILE or --set root=FOLDER."
        )
    files = list(predictor.files_under(paths))
    if not files:
        raise InvalidError(
            f"There are no files in {', '.join(paths)}. Name images, or folders that hold some."
        )
    with silenced():
        classifier = predictor.Predictor(served.model_dir)
    starts = range(0, len(files), predictor.BATCH_FILES)
    answers: list[dict[str, Any]] = []

    def classify(number: int) -> None:
        with silenced():
            answers.extend(classifier.classify(files[starts[number] : starts[number] + starts.step]))

    run_with_bar(classify, len(starts))
    return Reply(answers, "\n".join(map(_line, answers)), 0 if any("label" in one for one in answers) else 1)
