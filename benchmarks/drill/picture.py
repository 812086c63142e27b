"""Draws a drill's accuracy by week."""

import pathlib
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

_MARKS = {
    "promoted": (("promoted",), "^", "#1a7f37"),
    "refused or held": (("rejected", "inconclusive", "held"), "v", "#cf222e"),
    "bad data": (("bad-data",), "s", "#bf8700"),
    "killed or failed": (("killed", "failed"), "x", "#57606a"),
}


def draw(rows: Sequence[dict[str, Any]], title: str, location: pathlib.Path) -> None:
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    weeks = [row["week"] for row in rows]
    for field, label, style in (
        ("stock", "the stock rule would serve", {"color": "#8c959f", "linestyle": "--"}),
        ("served", "Everlens serves", {"color": "#0969da", "linewidth": 2}),
    ):
        axes.step(weeks, [100 * row[field] for row in rows], where="post", label=label, **style)
    lowest = 100 * min(min(row["served"], row["stock"]) for row in rows) - 1
    for label, (outcomes, marker, colour) in _MARKS.items():
        if chosen := [row for row in rows if row["outcome"] in outcomes]:
            # A candidate is marked at its own accuracy, and a ruined one at the bottom edge.
            heights = [max(100 * (row["candidate"] or row["served"]), lowest) for row in chosen]
            axes.scatter([row["week"] for row in chosen], heights, 26, colour, marker, label=label, zorder=3)
    axes.set(title=title, xlabel="Week", ylabel="Accuracy on the outside set (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(location)
