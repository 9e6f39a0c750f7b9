"""The methods, by the names that `method=` takes, and which one runs for a given solve.

Each but the default is imported when it is first chosen.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.solver.methods.bdf import BDF
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.system import System

TIGHT_RTOL = 5e-7
"""Below this, Vern9 overtakes Tsit5, and BDF overtakes Rodas5P even on the smallest models."""
_COSTLIEST_SERIES = 10_000
"""In `System.series_cost`. A series of this cost takes seconds to compile."""
_COSTLIEST_AUTOMATIC_SERIES = 800
"""This one takes a tenth of a second, and Runge-Kutta on a vectorised F begins to be faster. At a
tight tolerance, that happens at twice the cost."""


class Demands(NamedTuple):
    """What a choice of method may depend on, besides the model."""

    derivatives: bool
    is_tight: bool


@functools.cache
def _runge_kutta(name: str) -> Method:
    from diffsl_lab.solver.methods.erk import explicit_method
    from diffsl_lab.solver.methods.tableaux import TSIT5, VERN9

    return explicit_method(name, {"tsit5": TSIT5, "vern9": VERN9}[name])


def _rosenbrock(system: System, demands: Demands) -> Method:
    """Its derivatives would need second derivatives of F, and its formulas a constant M."""
    from diffsl_lab.solver.methods.rosenbrock import ROSENBROCK

    mass_moves = system.size("mass") > 0 and system.depends_on("mass", "time")
    return BDF if demands.derivatives or mass_moves else ROSENBROCK


def _taylor(system: System, demands: Demands, most_cost: int, otherwise: str) -> Method:
    """A series ends at a kink, and a solution that slides along a surface has another F."""
    is_rough = system.has_kinks or system.size("surface") > 0
    if is_rough or demands.derivatives or system.size("mass") or system.series_cost > most_cost:
        return _runge_kutta(otherwise)
    from diffsl_lab.solver.methods.taylor import TAYLOR

    return TAYLOR


def _automatic(system: System, demands: Demands) -> Method:
    from diffsl_lab.solver.methods.switching import switching_method

    if demands.is_tight:
        explicit = _taylor(system, demands, 2 * _COSTLIEST_AUTOMATIC_SERIES, "vern9")
        return switching_method(explicit, with_rosenbrock=False)
    explicit = _taylor(system, demands, _COSTLIEST_AUTOMATIC_SERIES, "tsit5")
    return switching_method(explicit, with_rosenbrock=_rosenbrock(system, demands) is not BDF)


METHODS: dict[str, Callable[[System, Demands], Method]] = {
    "bdf": lambda *_: BDF,
    "tsit5": lambda *_: _runge_kutta("tsit5"),
    "vern9": lambda *_: _runge_kutta("vern9"),
    "taylor": functools.partial(_taylor, most_cost=_COSTLIEST_SERIES, otherwise="vern9"),
    "rodas5p": _rosenbrock,
    "auto": _automatic,
}
