"""Compile errors that fail a cell without a Python traceback."""

from __future__ import annotations

import re

import diffsl_lab

_STYLES = {
    re.compile(r"^error:", re.MULTILINE): "1;31",
    re.compile(r"^hint:", re.MULTILINE): "1;36",
    re.compile(r"(?<= )\^+(?= |$)", re.MULTILINE): "1;31",
}


class CompileError(diffsl_lab.CompileError):
    """IPython shows the diagnostics alone, as nothing in the call stack is the user's."""

    def _render_traceback_(self) -> list[str]:
        text = str(self)
        for pattern, style in _STYLES.items():
            text = pattern.sub(rf"\033[{style}m\g<0>\033[0m", text)
        return [text]
