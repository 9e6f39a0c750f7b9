"""What a phase portrait shows, as plain data for matplotlib and the workbench alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from contourpy import contour_generator

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics import algebra, spectrum
from diffsl_lab.dynamics.algebra import ScaledLU, SingularError
from diffsl_lab.dynamics.equilibrium import (
    Equilibrium,
    describe,
    pose_rest,
    read_entry,
    read_range,
    show_spectrum,
)
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.rest import motion
from diffsl_lab.dynamics.search import Box, find_equilibria
from diffsl_lab.entries import is_by_name
from diffsl_lab.plots.choices import magnitude
from diffsl_lab.plots.geometry import Portrait, Spot, rate_name
from diffsl_lab.request import Problem, check_options

_ARROWS = 19
"""Along each axis."""
_STEPS = 2500
_MOST_AT_ONCE = 2_000_000
"""Entries of states, or of Jacobians, in one call."""
_MOST_NAMED = 4
_MOST_WITH_CONSTRAINTS = 40
"""In a model of more states, the algebraic ones are held like the rest."""


def portrait(
    core: Core,
    names: tuple[Any, Any],
    params: Any,
    limits: tuple[Any, Any],
    starts: Any,
    options: Mapping[str, Any],
) -> Portrait:
    plane = Plane(pose_rest(core, params, options), names)
    given = [
        None if x is None else read_range(x, f"{axis}lim")
        for x, axis in zip(limits, "xy", strict=True)
    ]
    states = plane.read_starts(starts)
    with np.errstate(all="ignore"):
        return plane.portrait(plane.frame(given, states), states)


class Plane:
    """Two states, with algebraic ones following them, and the rest held at their start."""

    def __init__(self, problem: Problem, names: tuple[Any, Any]) -> None:
        core, _, params, options = self.problem = problem
        self.field = field = VectorField(core, params, options.t0)
        self.axes = [read_entry(core.states, name) for name in names]
        if self.axes[0] == self.axes[1]:
            raise ValueError(f"a phase portrait needs two different states, not {names[0]!r} twice")
        self.start = field.start(options.u0)
        # The equations that are no constraints, and the states that have a rate.
        self.rows, self.moving = (algebra.largest(field.mass, axis) > 0 for axis in (1, 0))
        if fixed := [at for at in self.axes if not self.moving[at]]:
            name = core.states.names[fixed[0]]
            raise ValueError(f"{name!r} is algebraic, so it has no rate: choose another state")
        try:
            if self.rows.sum() != self.moving.sum():
                raise SingularError
            self._mass = ScaledLU(field.mass[self.rows][:, self.moving])
        except SingularError:
            raise ValueError(
                "a phase portrait needs each constraint to have a row of `M` and a state of its own"
            ) from None
        self.follows = ~self.moving & (field.size <= _MOST_WITH_CONSTRAINTS)
        self.held = ~self.follows
        self.held[self.axes] = False

    def read_starts(self, starts: Any) -> list[FloatArray]:
        """Accept pairs in the plane, or anything that `u0` may be. NaN is the model's own value."""
        core, own = self.field.core, self.problem.options.u0
        base = np.full(self.field.size, np.nan) if own is None else own
        if starts is None:
            return [base]
        is_one = is_by_name(starts) or hasattr(starts, "u") or not hasattr(starts, "__len__")
        if is_one or (len(starts) and all(np.isscalar(entry) for entry in starts)):
            starts = [starts]
        states = []
        for start in starts:
            if not is_by_name(start) and not hasattr(start, "u") and np.shape(start) == (2,):
                pair = arguments.reals(start, "starts")
                start = {core.states.names[at]: x for at, x in zip(self.axes, pair, strict=True)}
            given = check_options(core, {"u0": start}).u0
            states.append(base if given is None else np.where(np.isnan(given), base, given))
        return states

    def frame(
        self, given: Sequence[tuple[float, float] | None], starts: Sequence[FloatArray]
    ) -> FloatArray:
        """Return `[axis, end]`: as given, or else round the trajectories and equilibria nearby."""
        if given[0] and given[1]:
            return np.array(given)
        origin = self.start[self.axes]
        seen = np.hstack([origin[:, None], *(self._bounded(u0) for u0 in starts)])
        low, high = np.nanmin(seen, axis=1), np.nanmax(seen, axis=1)
        size = np.maximum(abs(low), abs(high))
        size = np.where(size > 0, size, size.max() or 1.0)
        around = np.column_stack([low - 3 * size, high + 3 * size])
        # The region where a population or a concentration is negative means nothing.
        is_positive = (low >= -1e-6 * size) & self._stays_positive(size)
        around[is_positive, 0] = 0
        for axis, ends in enumerate(given):
            around[axis] = ends or around[axis]
        found = [
            each.u[self.axes]
            for each in self.equilibria(around)
            if not each.notes or each.kind != "degenerate"
        ]
        for point in sorted(found, key=lambda point: (abs(point - origin) / size).max())[:5]:
            low, high = np.minimum(low, point), np.maximum(high, point)
        margins = np.where(high - low > 1e-3 * size, 0.25 * (high - low), size)
        low = np.where(is_positive, np.maximum(low - margins, -0.2 * margins), low - margins)
        chosen = np.column_stack([low, high + margins])
        return np.array([ends or own for ends, own in zip(given, chosen, strict=True)])

    def widened(self, frame: FloatArray, u0: FloatArray) -> FloatArray:
        """Return the `frame`, made larger if the trajectory from `u0` has outgrown it."""
        path = self._bounded(u0)
        if not ((path < frame[:, :1]) | (path > frame[:, 1:])).any():
            return frame
        fresh = self.frame([None, None], [u0])
        return np.column_stack([np.minimum(frame, fresh)[:, 0], np.maximum(frame, fresh)[:, 1]])

    def portrait(self, frame: FloatArray, starts: Sequence[FloatArray]) -> Portrait:
        names = self.field.core.states.names
        cells = (np.arange(_ARROWS) + 0.5) / _ARROWS
        places = _grid(*(low + cells * (high - low) for low, high in frame))
        rates, widths = self.rates(places), abs(frame[:, 1] - frame[:, 0])
        speeds = np.hypot(*(rates / widths).T)
        is_drawn = np.isfinite(speeds) & (speeds > 0)
        crossing = 1 / float(np.median(speeds[is_drawn])) if is_drawn.any() else 1.0
        duration = (30 if self.field.reads_time else 1e4) * crossing
        found = self.equilibria(frame)
        ways = [self._separatrices(each, frame, duration) for each in found]
        return Portrait(
            names=(names[self.axes[0]], names[self.axes[1]]),
            limits=frame,
            arrows=np.column_stack([places, rates / speeds[:, None] / _ARROWS])[is_drawn].T.copy(),
            nullclines=self._nullclines(frame),
            equilibria=[_spot(each, *each.u[self.axes]) for each in found],
            incoming=[path for paths in ways for path in paths[0]],
            outgoing=[path for paths in ways for path in paths[1]],
            trajectories=[self.trajectory(u0, duration, frame) for u0 in starts],
            caption=self._caption(),
            duration=duration,
        )

    def equilibria(self, frame: FloatArray) -> list[Equilibrium]:
        names = self.field.core.states.names
        box = {names[at]: ends for at, ends in zip(self.axes, frame, strict=True)}
        return find_equilibria(self.problem, Box.read(self.field.core, box))

    def rates(self, places: FloatArray) -> FloatArray:
        """Return the two states' rates at each row of `places`."""
        field, parts = self.field, []
        cost = field.size ** (2 if self.follows.any() else 1)
        for part in np.array_split(places, 1 + len(places) * cost // _MOST_AT_ONCE):
            u = np.tile(self.start, (len(part), 1))
            u[:, self.axes] = part
            rates = field.rate(self._constrained(u) if self.follows.any() else u)
            if field.has_mass:
                rates[:, self.moving] = self._mass.solve(rates[:, self.rows].T).T
            parts.append(rates[:, self.axes])
        return np.vstack(parts)

    def trajectory(self, u0: FloatArray, duration: float, frame: FloatArray | None) -> FloatArray:
        """Return `[axis, point]`, broken at resets, until it is far outside the `frame`."""
        size = abs(np.diff(frame)).min() if frame is not None else abs(self.start).max() or 1.0
        steps = _STEPS * (4 if self.held.any() else 1)
        posed = self.problem.with_options(u0=u0, rtol=1e-8, atol=min(1e-10 * size, 1e-9))
        t, path = self._solve(posed.with_options(max_steps=steps), duration)
        if frame is not None and len(t) > 1:
            shares = (path - frame.mean(axis=1)[:, None]) / abs(np.diff(frame))
            if (is_far := (abs(shares) > 20).any(axis=0)).any():
                t, path, shares = (each[..., : is_far.argmax() + 1] for each in (t, path, shares))
            # A polynomial, such as a ball's flight, takes too few steps to look like a curve.
            chords, gaps = np.hypot(*np.diff(shares)), abs(np.diff(t))
            is_coarse = (chords > 0.06) & (gaps > 0) & (abs(shares[:, :-1]) < 0.5).all(axis=0)
            if is_coarse.any():
                finer = max(0.02 * (gaps / chords)[is_coarse].min(), abs(t[-1] - t[0]) / steps)
                refined = posed.with_options(max_steps=2 * steps, max_step=finer)
                t, path = self._solve(refined, t[-1] - t[0])
        return np.insert(path, np.flatnonzero(np.diff(t) == 0) + 1, np.nan, axis=1)

    def _solve(self, posed: Problem, duration: float) -> tuple[FloatArray, FloatArray]:
        result, states = motion(posed._replace(times=self.field.t + float(duration)))
        return result.t, states[self.axes]

    def _constrained(self, u: FloatArray) -> FloatArray:
        """Solve for the algebraic states in each row; NaN where Newton's method cannot."""
        u[:, self.follows] = self._consistent_start[self.follows]
        live = np.arange(len(u))
        for _ in range(50):
            matrices = self.field.jacobian(u[live])[:, ~self.rows][:, :, self.follows]
            matrices[~(abs(np.linalg.det(matrices)) > 0)] = np.nan
            steps = np.linalg.solve(matrices, self.field.rate(u[live])[:, ~self.rows, None])[..., 0]
            sizes = abs(u[live][:, self.follows])
            u[np.ix_(live, self.follows)] -= steps
            if not len(live := live[(abs(steps) > 1e-8 * sizes + 1e-14).any(axis=1)]):
                break
        u[live] = np.nan
        return u

    @cached_property
    def _consistent_start(self) -> FloatArray:
        states = motion(self.problem._replace(times=np.array([self.field.t])))[1]
        return states[:, 0] if states.size else self.start

    def _bounded(self, u0: FloatArray) -> FloatArray:
        """Return a trajectory, or only its beginning if it runs away."""
        rates = algebra.largest(self.field.jacobian(self.start), 1)[self.axes]
        slowest = rates[np.isfinite(rates) & (rates > 0)].min(initial=np.inf)
        path = self.trajectory(u0, 1e3 / slowest if slowest < np.inf else 1.0, None)
        sizes = np.nan_to_num(abs(path)).max(axis=0, initial=0)
        if len(sizes) > 10 and sizes[-1] > 1.05 * sizes[: -len(sizes) // 10].max():
            is_far = sizes > (4 * sizes[0] or 1.0)
            return path[:, : max(is_far.argmax(), 1)]
        return path

    def _stays_positive(self, size: FloatArray) -> FloatArray:
        """Tell, for each axis, whether the flow at its zero never points below that."""
        across = np.linspace(0.05, 3, 12)
        edges = [_grid(np.zeros(1), across * size[1]), _grid(across * size[0], np.zeros(1))]
        return np.array([not (self.rates(edge)[:, k] < 0).any() for k, edge in enumerate(edges)])

    def _nullclines(self, frame: FloatArray) -> tuple[FloatArray, FloatArray]:
        count = 141 if self.field.size <= 1000 and not self.follows.any() else 61
        # A margin lets a nullcline on the very edge be seen.
        shares = np.linspace(-0.011, 1.013, count)
        low, width = frame[:, 0], frame[:, 1] - frame[:, 0]
        rates = self.rates(low + width * _grid(shares, shares)).reshape(count, count, 2)
        found = []
        for axis in range(2):
            heights = rates[..., axis]
            lines: Any = contour_generator(z=np.ma.masked_invalid(heights)).lines(0.0)
            cells = np.vstack([[np.nan] * 2, *(np.vstack([line, [np.nan] * 2]) for line in lines)])
            # The sign also changes at a pole. Half way along that cell's edge, the rate is larger
            # than at the corner on the same side.
            corners = [to(np.nan_to_num(cells).round(9)).astype(int) for to in (np.floor, np.ceil)]
            ends = np.array([heights[corner[:, 1], corner[:, 0]] for corner in corners])
            halfway = low + width * (shares[corners[0]] + shares[corners[1]]) / 2
            middle = self.rates(halfway)[:, axis]
            points = low + width * np.interp(cells, np.arange(count), shares)
            points[(middle / ends > 1.5).any(axis=0) & (ends[0] * ends[1] < 0)] = np.nan
            found.append(points.T.copy())
        return found[0], found[1]

    def _separatrices(
        self, saddle: Equilibrium, frame: FloatArray, duration: float
    ) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the paths into a saddle of a planar flow, and those out of it."""
        root = saddle._rest.root
        paths: tuple[list[FloatArray], list[FloatArray]] = [], []
        if saddle.kind != "saddle" or len(saddle.eigenvalues) != 2 or self.field.reads_time:
            return paths
        matrix, basis = spectrum.reduced_matrix(root.field, root.laws, algebra.dense(root.jacobian))
        rates, vectors = np.linalg.eig(matrix)
        for rate, vector in zip(rates.real, (basis @ vectors.real).T, strict=True):
            if reach := (abs(vector[self.axes]) / abs(frame[:, 1] - frame[:, 0])).max():
                span = np.sign(rate) * (duration + 20 / abs(rate))
                for sign in (1, -1):
                    path = self.trajectory(saddle.u + sign * 1e-4 * vector / reach, span, frame)
                    paths[int(rate > 0)].append(path if rate > 0 else path[:, ::-1].copy())
        return paths

    def _caption(self) -> str:
        names, held = self.field.core.states.names, np.flatnonzero(self.held)
        parts = [f"{names[at]} = {self.start[at]:.4g}" for at in held[:_MOST_NAMED]]
        if len(held) > _MOST_NAMED:
            parts.append(f"{len(held) - _MOST_NAMED:,} more at their start")
        if self.field.reads_time:
            parts.append(f"t = {self.field.t:g}")
        if not parts:
            return ""
        rest = (
            "trajectories and equilibria are the whole model's"
            if len(held)
            else "t runs on in trajectories"
        )
        return f"Arrows and nullclines hold {', '.join(parts)}; {rest}."


def phase_line(problem: Problem, ends: tuple[float, float] | None) -> Portrait:
    """Return the portrait of a model with one state: its rate against its value."""
    field = VectorField(problem.core, problem.params, problem.options.t0)
    (name,), (start,) = field.core.states.names, field.start(problem.options.u0)
    size = abs(start) or 1.0
    box = Box.read(field.core, {name: ends or (-10 * size, 10 * size)})
    found = find_equilibria(problem, box)
    if ends is None:
        near = [start, *sorted((each.u[0] for each in found), key=lambda x: abs(x - start))[:5]]
        margin = 0.3 * np.ptp(near) or size
        ends = min(near) - margin, max(near) + margin
    found = [each for each in found if ends[0] <= each.u[0] <= ends[1]]
    x = np.linspace(*ends, 20 * _ARROWS + 1)
    rates = field.rate(x[:, None])[:, 0] / field.mass[0, 0]
    # Scale the rate by how it swings between the equilibria, which is what there is to see.
    inner = (x >= found[0].u[0]) & (x <= found[-1].u[0]) if len(found) > 1 else np.isfinite(x)
    reach = (2 if len(found) > 1 else 1.1) * magnitude(rates[inner])
    places, ways = x[10::20], np.nan_to_num(np.sign(rates[10::20])) * np.ptp(x) / _ARROWS
    return Portrait(
        names=(name, rate_name(name)),
        limits=np.array([ends, (-reach, reach)]),
        arrows=np.array([places, 0 * places, ways, 0 * places])[:, ways != 0],
        nullclines=(np.array([x, rates]), np.zeros((2, 0))),
        equilibria=[_spot(each, each.u[0], 0.0) for each in found],
        incoming=[],
        outgoing=[],
        trajectories=[],
        caption=f"The rate is that at t = {field.t:g}." if field.reads_time else "",
        duration=0.0,
    )


def _spot(at: Equilibrium, x: float, y: float) -> Spot:
    return Spot(float(x), float(y), at.kind, at.stable, describe(at), show_spectrum(at.eigenvalues))


def _grid(xs: FloatArray, ys: FloatArray) -> FloatArray:
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
