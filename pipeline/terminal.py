"""Draws a progress bar on the terminal."""

from collections.abc import Callable


def run_with_bar(task: Callable[[int], None], count: int) -> None:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    # Drawn only between tasks, since a task may silence the terminal.
    for number in track(
        range(count),
        "Reading",
        auto_refresh=False,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ):
        task(number)
