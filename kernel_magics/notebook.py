"""What we know of the front end, and which widgets are still on show in it."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

_MOST_LIVE_WIDGETS = 40
"""Nothing tells us that a cell was deleted, so the oldest widgets are closed beyond this many."""


class _Shown(NamedTuple):
    widget: Any
    cell: Hashable
    execution: object


_live: list[_Shown] = []


def runs_widgets(shell: Any) -> bool:
    return getattr(shell, "kernel", None) is not None


def shows_pictures(shell: Any) -> bool:
    return shell is None or "image/png" in shell.display_formatter.active_types


def lines_before_body(shell: Any) -> int:
    """Count the magic's own line, and any blank lines above it, which IPython drops."""
    code = _request(shell).get("content", {}).get("code", "")
    header = re.match(r"\s*%%diffsl", code)
    return 1 + (header[0].count("\n") if header else 0)


def close_earlier(shell: Any, likeness: Hashable = None) -> None:
    """Close the widgets that earlier runs of the running cell made."""
    cell, execution = _place(shell, likeness)
    for shown in list(_live):
        is_earlier = execution is None or shown.execution != execution
        if cell is not None and shown.cell == cell and is_earlier:
            _close(shown)


def keep(shell: Any, widget: Any, likeness: Hashable = None) -> None:
    _live.append(_Shown(widget, *_place(shell, likeness)))
    for shown in _live[:-_MOST_LIVE_WIDGETS]:
        _close(shown)


def _close(shown: _Shown) -> None:
    _live.remove(shown)
    shown.widget.close()


def _request(shell: Any) -> dict[str, Any]:
    return getattr(shell, "parent_header", None) or {}


def _place(shell: Any, likeness: Hashable) -> tuple[Hashable, object]:
    """Return what stands for the running cell, and for this run of it if the front end says."""
    request = _request(shell)
    metadata = request.get("metadata", {})
    if cell := metadata.get("cellId") or metadata.get("colab", {}).get("cell_id"):
        return cell, request["header"]["msg_id"]
    return likeness, None
