"""The methods, by the names that `method=` takes, and which one runs for a given solve."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.solver.methods.bdf import BDF
from diffsl_lab.solver.methods.erk import explicit_method
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.rosenbrock import ROSENBROCK
from diffsl_lab.solver.methods.switching import switching_method
from diffsl_lab.solver.methods.tableaux import TSIT5, VERN9
from diffsl_lab.solver.methods.taylor import TAYLOR
from diffsl_lab.solver.system import System

_TSIT5 = explicit_method("tsit5", TSIT5)
_VERN9 = explicit_method("vern9", VERN9)
_TIGHT_AUTO = switching_method(_VERN9, with_rosenbrock=False)
_AUTO = switching_method(_TSIT5, with_rosenbrock=False)
_FULL_AUTO = switching_method(_TSIT5, with_rosenbrock=True)

TIGHT_RTOL = 5e-7
"""Below this, Vern9 overtakes Tsit5, and BDF overtakes Rodas5P even on the smallest models."""
_COSTLIEST_SERIES = 10_000


class Demands(NamedTuple):
    """What a choice of method may depend on, besides the model."""

    derivatives: bool
    is_tight: bool


def _rosenbrock(system: System, demands: Demands) -> Method:
    """Its derivatives would need second derivatives of F, and its formulas a constant M."""
    mass_moves = system.size("mass") > 0 and system.depends_on("mass", "time")
    return BDF if demands.derivatives or mass_moves else ROSENBROCK


def _has_series(system: System, demands: Demands, most_cost: int) -> bool:
    """A series ends at a kink, and a solution that slides along a surface has another F."""
    is_rough = system.has_kinks or system.size("surface") > 0
    if is_rough or demands.derivatives or system.size("mass") > 0:
        return False
    return system.series_cost <= most_cost


def _taylor(system: System, demands: Demands) -> Method:
    return TAYLOR if _has_series(system, demands, _COSTLIEST_SERIES) else _VERN9


def _automatic(system: System, demands: Demands) -> Method:
    if demands.is_tight:
        return _TIGHT_AUTO
    return _FULL_AUTO if _rosenbrock(system, demands) is ROSENBROCK else _AUTO


METHODS: dict[str, Callable[[System, Demands], Method]] = {
    "bdf": lambda *_: BDF,
    "tsit5": lambda *_: _TSIT5,
    "vern9": lambda *_: _VERN9,
    "taylor": _taylor,
    "rodas5p": _rosenbrock,
    "auto": _automatic,
}
