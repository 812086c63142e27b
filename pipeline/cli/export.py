"""`everlens export`."""

import enum
from typing import Annotated

import typer

from components.io.wording import counted, percent, points, printable
from pipeline.cli.command import Invocation, Reply, Version
from pipeline.cli.demo import invocation_to_read
from pipeline.inference.results import ExportResult, StudentScores

_CLASSES_SHOWN = 10


class Format(str, enum.Enum):
    onnx = "onnx"
    litert = "litert"


def _measured(result: ExportResult) -> str:
    test_images = counted(result.test_images, "test image")
    if result.score_difference is None:
        return (
            f"Its accuracy on {test_images} is {percent(result.accuracy)}, "
            f"against {percent(result.saved_model_accuracy)}: "
            f"{points(result.accuracy - result.saved_model_accuracy)} points."
        )
    shares = {"the sound ones": result.false_alarms, "the defects": result.defects_found}
    flagged = " and ".join(
        f"{percent(share)} of {kind}" for kind, share in shares.items() if share is not None
    )
    return (
        f"No score differs by more than {result.score_difference:.2g}. Of {test_images}, it flags {flagged}."
    )


def _beside_teacher(student: StudentScores, latency_ms: float) -> list[str]:
    images = counted(student.images, "image")
    if student.pool_images:
        images += f", {student.pool_images:,} of them from the pool"
    lines = [
        f"It is {student.network} at {student.image_size} px, has learnt from {images}, "
        f"and is {student.teacher_latency_ms / latency_ms:.3g} times as fast as its teacher."
    ]
    if student.score is not None and student.teacher_score is not None and student.interval:
        low, high = map(points, student.interval)
        metric = student.metric.replace("_", " ")
        lines.append(
            f"On the test images it has {percent(student.score)} in {metric}, against "
            f"{percent(student.teacher_score)}: {points(student.score - student.teacher_score)} points "
            f"({low} to {high})."
        )
    worst_first = sorted(student.classes.items(), key=lambda item: item[1].recall - item[1].teacher_recall)
    for name, scores in worst_first[:_CLASSES_SHOWN]:
        lines.append(
            f"  {printable(name)}: {percent(scores.recall)} of {counted(scores.images, 'image')}, "
            f"against {percent(scores.teacher_recall)}"
        )
    return [*lines, *(f"As --accept-loss allows, {fault}." for fault in student.faults)]


def _beside_saved_model(result: ExportResult) -> list[str]:
    agreement = percent(result.agreement)
    if result.tag_agreement is not None:
        agreement += f" in every tag, and on {percent(result.tag_agreement)} of the tags at stake"
    images = counted(result.images, "image")
    return [f"On {images} it agrees with the SavedModel on {agreement}. {_measured(result)}"]


def _text(result: ExportResult) -> str:
    model = f"a student of version {result.version}" if result.student else f"version {result.version}"
    lines = [
        f"Wrote {model} to {printable(result.file)} "
        f"({result.bytes / 1e6:,.1f} MB, {result.latency_ms:.3g} ms an image here)."
    ]
    lines += (
        _beside_teacher(result.student, result.latency_ms) if result.student else _beside_saved_model(result)
    )
    if result.client:
        lines.append(f"{printable(result.client)} runs it, with only the runtime, NumPy and Pillow.")
    return "\n".join([*lines, *(f"warning: {warning}" for warning in result.warnings)])


def export(
    invocation: Invocation,
    format: Annotated[
        Format | None,
        typer.Option(help="The runtime that the file is for. Default: litert for .tflite, else onnx."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE", help="Default: model.onnx or model.tflite."),
    ] = None,
    version: Version = None,
    int8: Annotated[bool, typer.Option("--int8", help="Store the weights, and compute, in 8 bits.")] = False,
    small: Annotated[
        bool, typer.Option("--small", help="Teach a small, fast network, and write that.")
    ] = False,
    pool: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Unlabelled images that the small network also learns from."),
    ] = None,
    max_latency_ms: Annotated[
        float | None,
        typer.Option(metavar="N", help="The most that the small network may take for an image here."),
    ] = None,
    accept_loss: Annotated[
        bool,
        typer.Option(
            "--accept-loss", help="Write the small network even if it is much worse than its teacher."
        ),
    ] = False,
    unrelated_pool: Annotated[
        bool,
        typer.Option(
            "--unrelated-pool", help="Vouch that the pool shows no patient or part of the labelled images."
        ),
    ] = False,
) -> Reply:
    """Write a model for ONNX Runtime or LiteRT, once it has been tried there."""
    if output is None:
        output = "model.tflite" if format is Format.litert else "model.onnx"
    project = invocation_to_read(invocation).project()
    result = project.export(
        output,
        format=format.value if format else None,
        version=version,
        int8=int8,
        small=small,
        pool=pool,
        max_latency_ms=max_latency_ms,
        accept_loss=accept_loss,
        unrelated_pool=unrelated_pool,
    )
    return Reply(result.model_dump(mode="json"), _text(result))
