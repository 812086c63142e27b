"""`everlens run`, and how any run's result is shown."""

import enum
import shlex
from collections.abc import Sequence
from typing import Annotated

import typer

from components.artifacts.result import EXIT_STATUS, REFUSALS, RunResult
from components.io.wording import printable
from components.registry.serving import served_model
from components.settings import Settings
from pipeline.cli.command import Invocation, Reply
from pipeline.project import InterruptedRun, RunError


class Engine(str, enum.Enum):
    local = "local"
    kubeflow = "kubeflow"
    vertex = "vertex"


def _next_commands(result: RunResult) -> list[list[str]]:
    if result.outcome == "promoted":
        return [["predict", "IMAGE"], ["report"]]
    if result.outcome in REFUSALS:
        return [["report"]]
    return [["check"]] if result.outcome == "bad-data" else []


def result_reply(result: RunResult, options: Sequence[str] = (), *, sample: str = "IMAGE") -> Reply:
    """The verdict first. `options` are what the next command needs to find the same root."""
    rows = [(title, text) for title, text in (("Source", result.reading), ("Network", result.model)) if text]
    if result.accuracy is not None and result.test_images:
        rows.append(("Accuracy", f"{result.accuracy:.2%} on {result.test_images:,} test images"))
        if result.far_accuracy is not None:
            rows.append(("", f"{result.far_accuracy:.2%} on the quarter least like the training images"))
    if result.model_dir:
        rows.append(("Model" if result.outcome == "promoted" else "Still served", result.model_dir))
    if result.report:
        rows.append(("Report", result.report))
    rows += [("Warning", warning) for warning in result.warnings if warning not in result.reason]
    for number, words in enumerate(_next_commands(result)):
        words = [sample if word == "IMAGE" else word for word in words]
        rows.append(("" if number else "Next", shlex.join(["everlens", *words, *options])))
    width = max((len(title) for title, _ in rows), default=0)
    lines = [
        f"{result.outcome}: {result.reason}",
        *(f"  {title:<{width}}  {printable(text)}" for title, text in rows),
    ]
    return Reply(result.model_dump(mode="json"), "\n".join(lines), EXIT_STATUS[result.outcome])


def _repeated_options(invocation: Invocation) -> list[str]:
    options = ["-c", invocation.config_file] if invocation.config_file else []
    for override in invocation.overrides:
        if override.startswith(("root=", "data.")):
            options += ["--set", override]
    return options


def _dry_run_reply(settings: Settings, *, force: bool) -> Reply:
    from components.plan.planning import make_plan, new_run_id

    plan = make_plan(settings, new_run_id(), force=force, read_only=True)
    served = served_model(plan.root)
    document = {
        "dry_run": True,
        "decision": plan.decision,
        "reason": plan.reason,
        "reading": plan.reading,
        "architecture": plan.architecture.model_dump(),
        "candidates": [shown.model_dump() for shown in plan.search.candidates] if plan.search else [],
        "version": plan.served_version,
        "model_dir": served and served.model_dir,
    }
    if plan.decision == "unchanged":
        return Reply(document, f"A run would do nothing. {plan.reason}")
    if plan.keeps_weights:
        return Reply(
            document, f"A run would give version {plan.served_version} new decisions, and train nothing."
        )
    baseline = "" if plan.served_version is None else f", and compare it with version {plan.served_version}"
    return Reply(
        document,
        f"A run would train {plan.describe_network()} on {plan.reason}{baseline}.\n{printable(plan.reading)}",
    )


def run(
    invocation: Invocation,
    engine: Annotated[Engine, typer.Option(help="Where the pipeline runs.")] = Engine.local,
    tf_data_service: Annotated[
        str | None,
        typer.Option(metavar="URI", help="grpc://host:port of a tf.data service, or `managed`."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run even if nothing changed.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be run or sent.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow a cluster's run to its verdict.")] = False,
) -> Reply:
    """Run the pipeline once: ingest, train, compare, and publish on good evidence."""
    overrides = [] if tf_data_service is None else [f"train.tf_data_service={tf_data_service}"]
    options = _repeated_options(invocation)
    if engine is not Engine.local:
        from pipeline.cli import cluster

        settings = invocation.settings(*overrides)
        return cluster.submit(settings, engine.value, options, force=force, dry_run=dry_run, wait=wait)
    if dry_run:
        return _dry_run_reply(invocation.settings(*overrides), force=force)
    try:
        return result_reply(invocation.project(*overrides).run(force=force), options)
    except (RunError, InterruptedRun) as error:
        return result_reply(error.result, options)
