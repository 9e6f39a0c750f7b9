"""Errors that fail a cell without a Python traceback."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import diffsl_lab

# Bold, not red: JupyterLab shows errors on red.
_STRESSED = re.compile(r"^error:.*|^hint:|(?<= )\^+(?= |$)", re.MULTILINE)


class CompileError(diffsl_lab.CompileError):
    """IPython shows the diagnostics alone, as nothing in the call stack is the user's."""

    def _render_traceback_(self) -> list[str]:
        return [_STRESSED.sub("\033[1m\\g<0>\033[0m", str(self))]


class Interrupted(KeyboardInterrupt):
    """It stops Run All like any interrupt, but shows nothing of where we happened to be."""

    def _render_traceback_(self) -> list[str]:
        return ["Interrupted."]


@contextmanager
def quiet_interrupts() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted from None
