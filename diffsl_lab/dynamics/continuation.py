"""Pseudo-arclength continuation: follow the curve on which F(u, p) = 0, wherever it turns.

Each step goes along the tangent, and Newton's method returns to the curve at right angles to it.
Lengths are in shares of each state's size and of the input's range, so no unit matters.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics import algebra, spectrum
from diffsl_lab.dynamics.algebra import Matrix, ScaledLU, SingularError
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.laws import Laws, moved_laws
from diffsl_lab.dynamics.newton import rounding_level
from diffsl_lab.dynamics.roots import Root

_LONGEST, _LONGEST_IN_INPUT, _SHORTEST = 0.08, 0.02, 1e-8
_FINEST_LOOK = 2e-4
"""The step below which nothing is done to tell bifurcations apart."""
_TURN = 0.12
"""The angle that the tangent should turn through in one step."""
_ITERATIONS = 8
_MOST_STEPS = 5000


class Stuck(Exception):
    """The curve cannot be followed further. The message says why."""


@dataclass(frozen=True, eq=False)
class Curve:
    """The equations, in the unknowns x = (u, p)."""

    field: VectorField
    position: int
    """That of p among the inputs."""
    span: tuple[float, float]
    laws: Laws
    do_laws_move: bool
    """Whether their weights depend on p, as they do on a volume."""
    sizes: FloatArray
    """A typical magnitude for each state."""
    t0: float
    u0: FloatArray | None
    """The start, as it was given. It sets the totals, which may so depend on p."""
    gained: FloatArray
    """What events added to the start."""

    @property
    def is_logarithmic(self) -> bool:
        low, high = sorted(self.span)
        return low > 0 and high >= 100 * low

    def input_size(self, value: float) -> float:
        low, high = sorted(self.span)
        return max(value, low) * math.log(high / low) if self.is_logarithmic else high - low

    def at(self, value: float) -> tuple[VectorField, Laws]:
        field = self.field.with_input(self.position, value)
        if self.do_laws_move:
            return field, moved_laws(field, self.laws, self.sizes, self.sizes)
        return field, self.laws

    def start(self, field: VectorField) -> FloatArray:
        return field.at_time(self.t0).start(self.u0) + self.gained

    def residual(self, x: FloatArray) -> FloatArray:
        field, laws = self.at(x[-1])
        return laws.residual(field, x[:-1], self.start(field) if len(laws.places) else x[:-1])

    def derivative(self, x: FloatArray, row: FloatArray) -> Matrix:
        """Return that of `residual`, with one more `row` to make it square."""
        (field, laws), u = self.at(x[-1]), x[:-1]
        by_input = field.by_inputs("rhs", u, [self.position])[:, 0]
        if len(laws.places):  # Only the tangent depends on these, so a difference will do.
            step = 1e-7 * self.input_size(x[-1])
            change = self.residual(np.append(u, x[-1] + step)) - self.residual(x)
            by_input[laws.places] = change[laws.places] / step
        return algebra.bordered(laws.matrix(field, field.jacobian(u)), by_input, row)


@dataclass(frozen=True, eq=False)
class Station:
    """A point of the curve, with the direction of travel."""

    curve: Curve
    x: FloatArray
    tangent: FloatArray
    known_eigenvalues: spectrum.Spectrum | None = None
    """As for a `Root`."""

    @property
    def value(self) -> float:
        return float(self.x[-1])

    @cached_property
    def eigenvalues(self) -> spectrum.Spectrum:
        if self.known_eigenvalues is not None:
            return self.known_eigenvalues
        field, laws = self.curve.at(self.value)
        return spectrum.eigenvalues(field, laws, field.jacobian(self.x[:-1]))

    @property
    def unstable(self) -> int:
        """The number of eigenvalues with a positive real part."""
        return int((self.eigenvalues.real > 0).sum())

    def root(self) -> Root:
        sizes = np.maximum(self.curve.sizes, abs(self.x[:-1]))
        field, laws = self.curve.at(self.value)
        return Root(field, laws, self.x[:-1].copy(), sizes, known_eigenvalues=self.eigenvalues)


class Follower:
    """Steps along a curve. It measures each state by the largest that it has been."""

    def __init__(self, curve: Curve, x: FloatArray) -> None:
        self.curve = curve
        self.scales = np.append(curve.sizes, 1.0)
        self._rescale(x)

    def _rescale(self, x: FloatArray) -> None:
        self.scales = np.append(np.maximum(self.scales[:-1], abs(x[:-1])), 1.0)
        self.scales[-1] = self.curve.input_size(x[-1])
        # The states share one unit of length, lest a fine grid drown the input.
        self.weights = 1 / self.scales**2
        self.weights[:-1] /= len(x) - 1

    def dot(self, a: FloatArray, b: FloatArray) -> float:
        return float(a @ (self.weights * b))

    def length(self, a: FloatArray) -> float:
        return math.sqrt(self.dot(a, a))

    def unit(self, a: FloatArray) -> FloatArray:
        return a / self.length(a)

    def correct(
        self,
        guess: FloatArray,
        heading: FloatArray,
        *,
        fix_input: bool = False,
        close: float = 1e-8,
    ) -> Station:
        """Return to the curve from `guess`, across `heading` or at the same input.

        The tangent is good to about `close`, and the point to its square. Raises `SingularError`
        if Newton's method does not converge.
        """
        row = self.weights * heading
        if fix_input:
            row = np.append(np.zeros(len(guess) - 1), math.copysign(1, heading[-1]))
        x, last = guess, math.inf
        for _ in range(_ITERATIONS):
            residual, matrix = self.curve.residual(x), self.curve.derivative(x, row)
            factors = ScaledLU(algebra.scaled(matrix, None, self.scales))
            step = self.scales * factors.solve(np.append(residual, 0.0))
            size = self.length(step)
            # Beside a branch point the matrix is all but singular, and a step would be noise.
            if (abs(residual) <= rounding_level(matrix, abs(x))[:-1]).all():
                break
            x = x - step
            if size < close or last / 2 < size < 1e-7:
                break
            if not size < last:
                raise SingularError
            last = size
        else:
            raise SingularError
        if fix_input:
            x = np.append(x[:-1], guess[-1])
        return Station(self.curve, x, self._tangent(factors))

    def _tangent(self, factors: ScaledLU) -> FloatArray:
        last = np.append(np.zeros(len(self.scales) - 1), 1.0)
        tangent = self.unit(self.scales * factors.solve(last))
        if not np.isfinite(tangent).all():
            raise SingularError
        return tangent

    def between(self, a: Station, b: Station, share: float) -> Station:
        """Return the point that lies about this `share` of the way from `a` to `b`."""
        chord = b.x - a.x
        da, db = (self.length(chord) * self.unit(end.tangent) - chord for end in (a, b))
        guess = a.x + share * chord + share * (1 - share) * ((1 - share) * da - share * db)
        return self.correct(guess, chord)

    def follow(self, here: Station) -> Iterator[tuple[Station, Station]]:
        """Yield the two ends of each step, until the input leaves its range."""
        step, runaway = _LONGEST / 8, 0.0
        stride = 1 if self.curve.field.is_small else 2.5  # A large model's steps are dear.
        for _ in range(_MOST_STEPS):
            self._rescale(here.x)
            heading = self.unit(here.tangent)
            slope = abs(heading[-1]) / self.scales[-1] or 1e-300
            step = min(step, stride * _LONGEST_IN_INPUT / slope)
            there, step, is_last = self._step(here, heading, step)
            yield here, there
            if is_last:
                return
            turn = self.length(self.unit(there.tangent) - heading)
            growth = min(2.0, _TURN / max(turn, 1e-9))
            # Far beyond its first size, a state may grow by a quarter in a step.
            has_grown = (self.scales[:-1] > 8 * self.curve.sizes).any()
            is_upright = abs(there.value - here.value) < 1e-5 * step * self.scales[-1]
            runaway = runaway + step if has_grown and is_upright else 0.0
            if runaway > 2 * _LONGEST:
                raise Stuck("the states grow without bound")
            step = min(step * growth, step * _approach(here, there) + _FINEST_LOOK * 5)
            here, step = there, max(min(step, _LONGEST * (3 if has_grown else stride)), _SHORTEST)
        raise Stuck(f"it took more than {_MOST_STEPS:,} steps")

    def _step(self, here: Station, heading: FloatArray, step: float) -> tuple[Station, float, bool]:
        """Return the next station, the step to it, and whether it is on the edge of the range."""
        low, high = sorted(self.curve.span)
        while step >= _SHORTEST:
            guess = here.x + step * heading
            edge = min(max(guess[-1], low), high)
            if is_last := edge != guess[-1]:
                step *= (edge - here.value) / (guess[-1] - here.value)
                guess = np.append((here.x + step * heading)[:-1], edge)
            try:
                close = 1e-8 if is_last else max(1e-4 * step, 1e-10)
                there = self.correct(guess, heading, fix_input=is_last, close=close)
                if not low <= there.value <= high:
                    there, is_last = self._edge(here, there), True
                if self._is_plain(here, there, step):
                    return there, step, is_last
            except SingularError:
                pass
            step /= 2
        return self._round_corner(here, heading), 100 * _SHORTEST, False

    def _edge(self, here: Station, beyond: Station) -> Station:
        edge = min(max(beyond.value, min(self.curve.span)), max(self.curve.span))
        chord = beyond.x - here.x
        guess = here.x + chord * (edge - here.value) / chord[-1]
        return self.correct(np.append(guess[:-1], edge), chord, fix_input=True)

    def _is_plain(self, a: Station, b: Station, step: float) -> bool:
        """Tell whether a step stayed on its curve, and holds at most one bifurcation."""
        chord, ta, tb = b.x - a.x, self.unit(a.tangent), self.unit(b.tangent)
        reach = self.length(chord)
        if reach == 0:
            return True
        if self.length(tb - ta) > 2.5 * _TURN or self.length(chord / reach - ta) > 2 * _TURN:
            return False
        if step < _FINEST_LOOK:
            return True
        # Two folds close together show as a dip in the slope of p, which a cubic would give.
        middle = 1.5 * chord[-1] / reach - (ta[-1] + tb[-1]) / 4
        is_flat = max(abs(ta[-1]), abs(tb[-1])) < 1e-7 * self.scales[-1]
        if ta[-1] * tb[-1] > 0 and middle / min(ta[-1], tb[-1], key=abs) < 0.5 and not is_flat:
            return False
        change = abs(b.unstable - a.unstable)
        return change == 1 if ta[-1] * tb[-1] < 0 else change <= 2

    def _round_corner(self, here: Station, heading: FloatArray) -> Station:
        """At a kink of F the curve has a corner: take up the tangent from just beyond it."""
        beyond = here.x + 20 * _SHORTEST * heading
        try:
            # A generic last row serves where the new tangent is at right angles to the old.
            row = self.weights * (heading + 0.1 * self.scales * np.cos(np.arange(len(heading))))
            matrix = algebra.scaled(self.curve.derivative(beyond, row), None, self.scales)
            onward = self._tangent(ScaledLU(matrix))
        except SingularError:
            onward = heading
        if 1 - abs(self.dot(onward, heading)) > _TURN**2 / 2:
            for way in (onward, -onward):
                try:
                    there = self.correct(here.x + 100 * _SHORTEST * way, way)
                except SingularError:
                    continue
                if self.length(self.unit(there.tangent) - way) < _TURN:
                    return there
        raise Stuck("no equilibrium is near: `F` may jump here, or be undefined beyond")


def _approach(a: Station, b: Station) -> float:
    """Return in how many steps like this one an eigenvalue would reach the imaginary axis."""
    count = min(len(a.eigenvalues), len(b.eigenvalues))
    before, after = a.eigenvalues.real[:count], b.eigenvalues.real[:count]
    nears = (before * after > 0) & (abs(after) < abs(before))
    return float((after[nears] / (before[nears] - after[nears])).min(initial=math.inf))
