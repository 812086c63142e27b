"""`everlens rollback`, `release` and `promote`: the commands that change what is served."""

from typing import Annotated

import typer

from components.errors import InvalidError
from components.registry import publishing
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.status import described_event

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. `everlens models` shows it.")]


def _checked_reason(reason: str) -> str:
    if not reason.strip():
        raise InvalidError("--reason is empty. Say why, for whoever reads the history later.")
    return reason.strip().encode(errors="replace").decode()


def rollback(
    invocation: Invocation,
    reason: Reason,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the model served before.")] = None,
) -> Reply:
    """Serve an earlier model again, under a new number, and hold publishing."""
    root = invocation.root()
    event = publishing.rollback(root, to, _checked_reason(reason))
    text = (
        f"Version {event.version}, a copy of version {event.restored}, is now served: "
        f"{root.serving(event.version)}\n"
        "Runs will not publish until `everlens release` or `everlens promote`."
    )
    return Reply(described_event(root, event), text)


def release(invocation: Invocation, reason: Reason = "The hold was lifted.") -> Reply:
    """Let runs publish again after a rollback."""
    root = invocation.root()
    if event := publishing.release(root, _checked_reason(reason)):
        return Reply(described_event(root, event), "Runs may publish again.")
    return Reply({"action": None, "held": False}, "Publishing was not held.")


def promote(
    invocation: Invocation,
    run: Annotated[str, typer.Argument(help="The run that was refused.")],
    reason: Reason,
) -> Reply:
    """Serve a candidate that was refused, and lift any hold."""
    from components.push import ending

    promoted = ending.promote(invocation.root(), run, _checked_reason(reason))
    text = f"Version {promoted.version}, from run {run}, is now served: {promoted.model_dir}"
    return Reply(promoted.model_dump(mode="json"), text)
