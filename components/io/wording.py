"""Numbers and lists, as messages put them."""

from collections.abc import Iterable


def percent(share: float) -> str:
    return f"{100 * share:.2f}".removesuffix("0").removesuffix(".0") + "%"


def points(difference: float) -> str:
    return f"{100 * difference:+.2f}".removesuffix("0")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Iterable[str], limit: int = 5) -> str:
    """The first few, and how many more there are."""
    names = list(items)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
