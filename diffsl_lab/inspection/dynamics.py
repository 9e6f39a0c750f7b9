"""Phase portraits and bifurcation diagrams as plain data, thinned for the workbench."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics.branch import Branch
from diffsl_lab.dynamics.equilibrium import pose_rest
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.portrait import Plane, phase_line
from diffsl_lab.dynamics.tracing import trace
from diffsl_lab.errors import SolveError
from diffsl_lab.model import Model
from diffsl_lab.request import check_options

Data = dict[str, Any]

_MOST_STATES = 200
_MOST_INPUTS = 300
_PIXELS = 600
"""A path needs no points closer than one part in this many of the frame."""


class Dynamics:
    """The model at some inputs, from the start that the `options` of a solve give."""

    def __init__(self, model: Model, values: FloatArray, options: Mapping[str, Any]) -> None:
        core = model._core
        if core.states.count > _MOST_STATES:
            raise ValueError(
                f"This tab is for models of up to {_MOST_STATES} states. `steady_state`, `branch` "
                "and `plot_phase` take larger ones, from Python."
            )
        checked = check_options(core, options)
        self._problem = pose_rest(core, values, {"t0": checked.t0}).with_options(u0=checked.u0)
        self._names = core.states.names
        self._remark = "Doses and changes are left out." if checked.schedule else ""

    def choices(self) -> Data:
        """Return the states that have a rate, and the inputs, for the tab's menus."""
        core, _, values, options = self._problem
        has_rate = VectorField(core, values, options.t0).mass.any(axis=0)
        return {
            "states": [name for name, moves in zip(self._names, has_rate, strict=True) if moves],
            "inputs": core.inputs.names[:_MOST_INPUTS],
        }

    def portrait(self, names: Sequence[str], limits: Any, may_grow: bool) -> Data:
        """Keep to the `limits`, if any. With `may_grow`, they widen to hold the trajectory."""
        with np.errstate(all="ignore"):
            if len(self._names) == 1:
                shown = phase_line(self._problem, None if may_grow or not limits else limits[0])
            elif len(names) < 2:
                raise ValueError("A phase portrait needs two states that have a rate.")
            else:
                plane = Plane(self._problem, (names[0], names[1]))
                starts = plane.read_starts(None)
                frame = np.array(limits, float) if limits else plane.frame([None, None], starts)
                if limits and may_grow:
                    frame = plane.widened(frame, starts[0])
                shown = plane.portrait(frame, starts)
        paths = {
            name: [_one_point_a_pixel(path, shown.limits) for path in getattr(shown, name)]
            for name in ("nullclines", "incoming", "outgoing", "trajectories")
        }
        return (
            shown._asdict()
            | paths
            | {
                "limits": shown.limits.tolist(),
                "equilibria": [spot._asdict() for spot in shown.equilibria],
                "caption": f"{shown.caption} {self._remark}".strip(),
                "values": self._problem.params[:_MOST_INPUTS].tolist(),
            }
        )

    def trajectory(
        self, names: Sequence[str], start: Sequence[float], limits: Any, duration: float
    ) -> Data:
        plane, frame = Plane(self._problem, (names[0], names[1])), np.array(limits, float)
        path = plane.trajectory(plane.read_starts([start])[0], duration, frame)
        return {"path": _one_point_a_pixel(path, frame)}

    def diagram(
        self, position: int, name: str, span: Sequence[float], report: Callable[[float], None]
    ) -> Data:
        """Follow the branch from each end of `span`, since the two need not be joined."""
        found, failures = list[Branch](), list[Exception]()
        for ends in (span[0], span[1]), (span[1], span[0]):
            drawn = [each for main in found for each in (main, *main._forks(report))]
            tips = [(each, at) for each in drawn for at in (0, -1)]
            try:
                other = Branch(self._problem, trace(self._problem, position, ends, report))
            except (SolveError, ValueError) as failure:
                failures.append(failure)
                continue
            # It is new unless it starts where a branch that is drawn already ends.
            blur = 1e-9 * abs(other.u).max()
            if not any(np.allclose(each.u[:, at], other.u[:, 0], 1e-6, blur) for each, at in tips):
                found.append(other)
        if not found:
            raise ValueError(str(failures[0]))
        shown = found[0]._diagram(name, True, report, found[1:])
        parts = {
            key: [part._asdict() for part in getattr(shown, key)]
            for key in ("pieces", "landmarks", "bands")
        }
        return shown._asdict() | parts | {"heights": shown.heights()}


def _one_point_a_pixel(path: FloatArray, frame: FloatArray) -> FloatArray:
    """Drop the points that lie in the same pixel as the one before."""
    pixels = np.floor((path - frame[:, :1]) * _PIXELS / np.diff(frame))
    return np.asarray(path[:, (np.diff(pixels, prepend=np.nan) != 0).any(axis=0)])
