"""`data.exclude`: files that are no part of the data."""

import fnmatch
import re
from collections.abc import Callable, Sequence

REASON = "it matches data.exclude"


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A pattern may match a file's name, a folder's, or several names in a row, in any letter case."""
    cleaned = (
        pattern.replace("\\", "/").removeprefix("./").removeprefix("**/").strip("/") for pattern in patterns
    )
    expression = re.compile("|".join(fnmatch.translate(f"*/{it}/*") for it in cleaned), re.IGNORECASE)
    return lambda path: bool(patterns) and expression.match(f"/{path}/") is not None
