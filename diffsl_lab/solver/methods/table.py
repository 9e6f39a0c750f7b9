"""The methods, by the names that `method=` takes, and which one runs for a given solve."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.solver.methods.bdf import BDF
from diffsl_lab.solver.methods.erk import explicit_method
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.rosenbrock import ROSENBROCK
from diffsl_lab.solver.methods.switching import switching_method
from diffsl_lab.solver.methods.tableaux import TSIT5, VERN9
from diffsl_lab.solver.system import System

_TSIT5 = explicit_method("tsit5", TSIT5)
_VERN9 = explicit_method("vern9", VERN9)
_pair: Callable[[Method, Method], Method] = functools.cache(switching_method)

TIGHT_RTOL = 5e-7
"""Below this, Vern9 overtakes Tsit5, and BDF overtakes Rodas5P even on the smallest models."""
_LARGEST_FOR_ROSENBROCK = 4


class Demands(NamedTuple):
    """What a choice of method may depend on, besides the model."""

    derivatives: bool
    is_tight: bool


def _rosenbrock(system: System, demands: Demands) -> Method:
    """Its derivatives would need second derivatives of F, and its formulas a constant M."""
    mass_moves = system.size("mass") > 0 and system.depends_on("mass", "time")
    return BDF if demands.derivatives or mass_moves else ROSENBROCK


def _automatic(system: System, demands: Demands) -> Method:
    if demands.is_tight:
        return _pair(_VERN9, BDF)
    is_simple = system.n_states <= _LARGEST_FOR_ROSENBROCK and not system.has_kinks
    return _pair(_TSIT5, _rosenbrock(system, demands) if is_simple else BDF)


METHODS: dict[str, Callable[[System, Demands], Method]] = {
    "bdf": lambda *_: BDF,
    "tsit5": lambda *_: _TSIT5,
    "vern9": lambda *_: _VERN9,
    "rodas5p": _rosenbrock,
    "auto": _automatic,
}
