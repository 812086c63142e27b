"""The `everlens` command."""

import sys

import typer

app = typer.Typer(add_completion=False, help="Keeps an image classifier fresh.")


def main() -> None:
    sys.exit(app())
