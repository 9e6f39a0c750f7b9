"""All equilibria in a box: damped Newton iterations from many starts, side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import ScaledLU, SingularError
from diffsl_lab.dynamics.equilibrium import Equilibrium, found_by_search, pose_rest, read_range
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.jumps import held_on_jumps
from diffsl_lab.dynamics.laws import Laws, find_laws
from diffsl_lab.dynamics.newton import polish, with_exact_zeros
from diffsl_lab.dynamics.roots import Root, typical_sizes
from diffsl_lab.progress import Progress
from diffsl_lab.request import Problem

_FIRST_STARTS, _MOST_STARTS = 256, 32_768
_ITERATIONS = 80
_LONGEST_STEP = 0.3
"""As a share of the box."""
_DECADES = 12
_MOST_DEGENERATE = 12
_ON_A_CURVE = "this seems to be one of a whole curve of equilibria, of which only a few are listed"


class Box(NamedTuple):
    """Bounds for each state, which are infinite for those that were not named."""

    low: FloatArray
    high: FloatArray
    groups: IntArray
    """The same number for the entries of one name, and -1 for those that were not named."""

    @classmethod
    def read(cls, core: Core, given: Any) -> Box:
        if not hasattr(given, "keys") or not len(given):
            raise TypeError("the box must map states to ranges, as in {'v': (-2, 2), 'w': (0, 1)}")
        size = core.states.count
        box = cls(np.full(size, -np.inf), np.full(size, np.inf), np.full(size, -1))
        for number, (name, ends) in enumerate(dict(given).items()):
            at = core.states.positions(name)
            box.low[at], box.high[at] = sorted(read_range(ends, f"the range of {name!r}"))
            box.groups[at] = number
        return box


def equilibria(
    core: Core, box: Any, params: Any, mode: Any, options: Mapping[str, Any]
) -> list[Equilibrium]:
    problem = pose_rest(core, params, options)
    checked, mode = Box.read(core, box), arguments.whole(mode, "N", 0)
    with closing(Progress("searching")) as progress:
        return find_equilibria(problem, checked, mode, progress)


def find_equilibria(
    problem: Problem, box: Box, mode: int = 0, progress: Callable[[float], None] | None = None
) -> list[Equilibrium]:
    """Return them in order of their states. Starts are doubled until a round finds no more."""
    core, _, params, options = problem
    field = VectorField(core, params, options.t0, mode)
    notes = [f"`F` reads `t`, which was held at {field.t:g}"] if field.reads_time else []
    search = _Search(field, box, field.start(options.u0))
    count = max(8, min(_FIRST_STARTS, 2_000_000 // field.size**2))
    most, random = count * _MOST_STARTS // _FIRST_STARTS, np.random.default_rng(0)
    try:
        with np.errstate(all="ignore"):
            search.add(search.starts(count, random))
            while search.add(search.starts(count, random)) and not search.has_curve:
                if (count := 2 * count) > most:
                    notes.append("the search was still finding more when it ended")
                    break
                if progress:
                    progress(count / most)
    except KeyboardInterrupt:
        notes.append("the search was interrupted, so there may be others")
    roots = sorted(search.roots, key=lambda root: tuple(np.round(root.u / search.sizes, 9)))
    return [
        found_by_search(
            root,
            problem,
            (*notes, _ON_A_CURVE) if search.has_curve and root.zeros else tuple(notes),
        )
        for root in roots
    ]


def nearby_root(
    field: VectorField, laws: Laws, guess: FloatArray, start: FloatArray
) -> Root | None:
    """Return the equilibrium, with the totals of `start`, that Newton's method finds."""
    sizes = typical_sizes(np.maximum(abs(guess), abs(start)))
    with np.errstate(all="ignore"):
        ends, steps = _iterate(field, laws, guess[None], start, sizes, np.zeros(field.size))
        return _polished(field, laws, ends[0], start, sizes) if steps[0] < 1e-4 else None


class _Search:
    """Collects the `roots` in a box, with the totals of `start`."""

    def __init__(self, field: VectorField, box: Box, start: FloatArray) -> None:
        self.field, self.box, self.start = field, box, start
        self.named = box.groups >= 0
        self.widths = np.where(self.named, box.high - box.low, 0.0)
        reach = np.where(self.named, np.maximum(abs(box.low), abs(box.high)), abs(start))
        self.sizes = typical_sizes(reach)
        with np.errstate(all="ignore"):
            self.laws = find_laws([field], np.clip(start, box.low, box.high), self.sizes)
        self.roots: list[Root] = []
        self.has_curve = False

    def starts(self, count: int, random: np.random.Generator) -> FloatArray:
        """Spread them evenly, but put a quarter ever nearer zero, and move vectors as wholes."""
        box, size = self.box, self.field.size
        strata = random.permuted(np.tile(np.arange(count)[:, None], size), axis=0)
        shares = (strata + random.random((count, size))) / count
        shares[::2] = np.where(self.named, shares[::2, box.groups], shares[::2])
        guesses = self.start + (np.arange(count)[:, None] % 3 > 0) * shares * self.sizes
        starts = np.where(self.named, box.low + shares * self.widths, guesses)
        nearest = np.where(self.named, np.clip(0.0, box.low, box.high), self.start)
        shrink = 10 ** (-_DECADES * random.random(starts[3::4].shape) ** 2)
        starts[3::4] = nearest + (starts[3::4] - nearest) * shrink
        starts[1], starts[2] = nearest, np.clip(self.start, box.low, box.high)
        return np.asarray(starts)

    def add(self, starts: FloatArray) -> bool:
        """Tell whether these starts lead to any new equilibrium."""
        field, sizes, before = self.field, self.sizes, len(self.roots)
        ends, steps = _iterate(field, self.laws, starts, self.start, sizes, self.widths)
        blur = 1e-11 * sizes + 10 * steps[:, None] * sizes
        is_inside = ((ends >= self.box.low - blur) & (ends <= self.box.high + blur)).all(axis=1)
        is_open = is_inside & (steps < 1e-4)

        def close(u: FloatArray) -> None:
            """Strike off the ends that are this equilibrium again."""
            is_open[(abs(ends - u) <= 1e-7 * abs(u) + blur).all(axis=1)] = False

        tries_on_curve = 0
        for root in self.roots:
            close(root.u)
        for at in np.argsort(steps):
            if not is_open[at]:
                continue
            if self.has_curve and (tries_on_curve := tries_on_curve + 1) > _MOST_DEGENERATE + 1:
                break
            close(ends[at])
            found = _polished(field, self.laws, ends[at], self.start, sizes)
            if found and self._is_new(found):
                self.roots.append(found)
        return len(self.roots) > before

    def _is_new(self, root: Root) -> bool:
        slack = 1e-10 * self.sizes
        if ((root.u < self.box.low - slack) | (root.u > self.box.high + slack)).any():
            return False
        # Rounding smears a multiple root out. Between two roots, F is not zero.
        for known in self.roots:
            gap = abs(known.u - root.u)
            if (gap <= 1e-7 * abs(root.u) + 1e-13 * self.sizes).all():
                return False
            if (root.zeros or known.zeros) and (gap <= 1e-4 * self.sizes).all():
                return False
        if root.zeros and sum(known.zeros > 0 for known in self.roots) >= _MOST_DEGENERATE:
            self.has_curve = self.has_curve or self._lies_on_curve(root)
            return not self.has_curve
        return True

    def _lies_on_curve(self, root: Root) -> bool:
        starts = root.u + 1e-2 * self.sizes * np.random.default_rng(0).normal(size=(4, len(root.u)))
        ends, steps = _iterate(self.field, self.laws, starts, self.start, self.sizes, self.widths)
        gaps = (abs(ends - root.u) / self.sizes).max(axis=1)
        return bool(((steps < 1e-6) & (gaps > 1e-4) & (gaps < 0.05)).any())


def _iterate(
    field: VectorField,
    laws: Laws,
    starts: FloatArray,
    start: FloatArray,
    sizes: FloatArray,
    widths: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return where each row of `starts` leads, and its last step as a share of `sizes`."""
    u, lengths = starts.copy(), np.full(len(starts), np.inf)
    last, live = np.zeros(u.shape), np.arange(len(u))
    for _ in range(_ITERATIONS):
        here = u[live]
        steps = _newton_steps(field, laws, here, start, sizes)
        is_lost = ~np.asarray(np.isfinite(steps).all(axis=1))
        room = np.where(widths > 0, _LONGEST_STEP * widths, sizes + abs(here))
        taken = steps / np.maximum((abs(steps) / room).max(axis=1, keepdims=True), 1)
        taken[is_lost] = -last[live[is_lost]] / 2  # F is undefined here, so go half way back.
        u[live] -= taken
        last[live] = np.where(is_lost[:, None], -taken, taken)
        lengths[live] = np.where(is_lost, np.inf, (abs(steps) / sizes).max(axis=1))
        is_done = (abs(taken) <= 1e-9 * abs(here) + 1e-15 * sizes).all(axis=1)
        is_gone = ((abs(here) > 3 * sizes) & (widths > 0)).any(axis=1)
        if not len(live := live[~is_done & ~is_gone]):
            break
    return u, lengths


def _newton_steps(
    field: VectorField, laws: Laws, u: FloatArray, start: FloatArray, sizes: FloatArray
) -> FloatArray:
    """Return the step from each row of `u`; NaN where there is none."""
    residuals, steps = laws.residual(field, u, start), np.full(u.shape, np.nan)
    if not field.is_small:
        for at, state in enumerate(u):
            with suppress(SingularError):
                steps[at] = ScaledLU(laws.matrix(field, field.jacobian(state))).solve(residuals[at])
        return steps
    matrices = laws.matrix(field, field.jacobian(u)) * sizes
    rows = algebra.reciprocal(abs(matrices).max(axis=2))
    is_finite = np.isfinite(matrices).all(axis=(1, 2)) & np.isfinite(residuals).all(axis=1)
    matrices = (matrices * rows[..., None])[is_finite]
    right = (residuals * rows)[is_finite, :, None]
    try:
        scaled = np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        scaled = np.linalg.pinv(matrices) @ right
        is_flat = ~scaled.any(axis=(1, 2)) & right.any(axis=(1, 2))
        scaled[is_flat] = np.nan
    steps[is_finite] = scaled[..., 0] * sizes
    return steps


def _polished(
    field: VectorField, laws: Laws, u: FloatArray, start: FloatArray, sizes: FloatArray
) -> Root | None:
    """Finish the iteration that ended at `u`, and tell whether that is a multiple root."""
    tolerance, reach = 1e-9 * abs(u) + 1e-13 * sizes, 1e-3 * sizes
    found = polish(field, laws, u, start, tolerance, reach)
    if found is not None:
        u = with_exact_zeros(field, found, 1e-14 * sizes)
    own = np.where(u == 0, sizes, np.maximum(abs(u), 1e-6 * sizes))
    if found is not None and (held := held_on_jumps(field, u, tolerance, own)):
        return Root(held, laws, u, own)
    if not field.is_small or field.core.compiled.has_kinks:
        return None if found is None else Root(field, laws, u, own)

    # At a multiple root, rounding in F is all that Newton's method sees, so measure that.
    matrix, residual = laws.matrix(field, field.jacobian(u)), laws.residual(field, u, start)
    changes = 1e-10 * u * np.cos(np.arange(8 * len(u))).reshape(8, -1)
    around = np.array([laws.residual(field, u + change, start) for change in changes])
    noise = abs(around - residual - changes @ matrix.T).max(axis=0)
    if found is None and not (abs(residual) <= 4 * noise).all():
        return None
    try:
        blur = 4 * ScaledLU(matrix).solve(noise) + 1e3 * changes[0]
    except SingularError:
        return Root(field, laws, u, own)
    here, there = (
        np.linalg.slogdet(a) for a in (matrix, laws.matrix(field, field.jacobian(u + blur)))
    )
    is_multiple = here.sign != there.sign or abs(here.logabsdet - there.logabsdet) > 0.3
    return Root(field, laws, u, own, bool(is_multiple))
