"""`everlens rollback`, `release` and `promote`: the commands that change what is served."""

from typing import Annotated

import typer

from pipeline.cli.command import Invocation, Reply
from pipeline.project import Project

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. `everlens models` shows it.")]


def _change_of_task(project: Project) -> str:
    """Returns a line for the clients' sake, if the served model has another task than the one before it."""
    tasks = {entry.version: entry.task or "single" for entry in project.models() if entry.run}
    *_, before, now = [None, *tasks.values()]
    if before in (None, now):
        return ""
    if now == "multi":
        return "\nUnlike the model before it, it gives `tags`, and an image may have no `label`."
    if now == "anomaly":
        return "\nUnlike the model before it, it gives `anomaly_score`, and a `label` may be `anomalous`."
    lost_output = "tags" if before == "multi" else "anomaly_score"
    return f"\nUnlike the model before it, it gives one label an image, and no `{lost_output}`."


def rollback(
    invocation: Invocation,
    reason: Reason,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the model served before.")] = None,
) -> Reply:
    """Serve an earlier model again, under a new number, and hold publishing."""
    project = invocation.project()
    event = project.rollback(reason, to=to)
    text = (
        f"Version {event.version}, a copy of version {event.restored}, is now served: "
        f"{event.model_dir}{_change_of_task(project)}\n"
        "Runs will not publish until `everlens release` or `everlens promote`."
    )
    return Reply(event.model_dump(mode="json"), text)


def release(invocation: Invocation, reason: Reason = "The hold was lifted.") -> Reply:
    """Let runs publish again after a rollback."""
    if event := invocation.project().release(reason):
        return Reply(event.model_dump(mode="json"), "Runs may publish again.")
    return Reply({"action": None, "held": False}, "Publishing was not held.")


def promote(
    invocation: Invocation,
    run: Annotated[str, typer.Argument(help="The run that was held or refused.")],
    reason: Reason,
) -> Reply:
    """Serve a candidate that was held or refused, and lift any hold."""
    project = invocation.project()
    promoted = project.promote(run, reason)
    text = f"Version {promoted.version}, from run {run}, is now served: {promoted.model_dir}"
    return Reply(promoted.model_dump(mode="json"), text + _change_of_task(project))
