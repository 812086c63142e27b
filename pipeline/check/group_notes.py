"""What `everlens check` says about groups, in the terminal and on its page."""

from collections.abc import Iterator
from typing import Any

from components.io.wording import counted


def group_notes(groups: dict[str, Any]) -> Iterator[str]:
    if groups["count"]:
        yield (
            f"{groups['images']:,} images share a split with others, in {counted(groups['count'], 'group')} "
            f"of up to {groups['largest']:,}."
        )
    if groups["pattern"]:
        yield (
            "The paths explain these groups. To catch also the views that do not look alike, set "
            f"data.group_pattern to '{groups['pattern']}'"
        )
    if groups["crowded"]:
        yield (
            f"{groups['crowded']:,} new images look much like many others, as under a fixed camera, and are "
            "no video. If some show one object, name it with data.group_pattern or a "
            "`group` column."
        )
    if groups["passed_over"]:
        yield (
            f"{groups['passed_over']:,} new images were checked only for near-duplicates, since the "
            "likeliest ones had few relatives."
        )
