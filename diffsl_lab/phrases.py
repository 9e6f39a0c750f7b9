"""Counts and lists, as messages and captions word them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Return "1 step" or "2,000 steps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(first: Sequence[str], count: int) -> str:
    """Return "a, b, ..." for the `first` of `count` items."""
    return ", ".join([*first, "..."] if count > len(first) else first)
