"""Write, understand and solve differential equations in a notebook.

The names exported here are the public API. The modules below are internal, and may change.
"""

from typing import Any

from diffsl_lab.errors import CompileError, ModelWarning, SolveError
from diffsl_lab.model import Model, compile, load, load_petab
from diffsl_lab.solution import Solution
from diffsl_lab.version import __version__ as __version__

__all__ = [
    "CompileError",
    "Model",
    "ModelWarning",
    "Solution",
    "SolveError",
    "compile",
    "load",
    "load_petab",
]


def load_ipython_extension(shell: Any) -> None:
    """Make `%load_ext diffsl_lab` add the `%%diffsl` magic."""
    from kernel_magics import load_ipython_extension as load_magics

    load_magics(shell)
