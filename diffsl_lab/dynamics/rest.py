"""Where the motion ends: integrate over ever longer spans, until Newton's method can finish."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics import algebra, unrest
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.jumps import held_on_jumps
from diffsl_lab.dynamics.laws import find_laws
from diffsl_lab.dynamics.newton import polish, rounding_level, with_exact_zeros
from diffsl_lab.dynamics.roots import Root, typical_sizes
from diffsl_lab.errors import SolveError
from diffsl_lab.request import Problem
from diffsl_lab.solution import Solution, attempt, finished
from diffsl_lab.solver.results import Trajectory

RTOL, ATOL = 1e-9, 1e-12
_AGREEMENT, _TIGHTEST = 1e-6, 1e-13
_GROWTH = 100.0
"""Each span is this many times as long as all before it."""
_LONGEST = 1e40
"""In units of the first span."""
_WATCHED = 1e10
"""How long a model that reads `t` is watched, at least: three centuries, in seconds."""
_FIRST_STEPS, _MOST_STEPS = 3000, 200_000
"""That one stretch may take, before it is cut short to look for an oscillation."""
_LEEWAY = 1e-6
"""How near an equilibrium the motion must have come, as a share of each state's peak."""
_E_FOLDINGS = 100.0
"""How long the motion is given to leave an unstable equilibrium, in units of its growth time."""
_DELICATE = (
    "where the motion ends depends on the way there, so delicately that tighter tolerances "
    "still moved it by {:.0e} of a state's size"
)
_ROUGH = (
    "the approach is too slow to follow to its end. If this is one of a curve of equilibria, its "
    "place on that curve may be out by about 1e-4"
)


@dataclass(frozen=True, eq=False)
class Rest:
    """An equilibrium, and the way there, on which its derivatives may depend."""

    root: Root
    problem: Problem
    """The solve that leads there."""
    path: tuple[tuple[VectorField, FloatArray], ...]
    """Some points on the way, of which the first is the start."""
    is_smooth: bool
    """Whether nothing but F moved the totals: no event, no jump, and no change in M."""
    is_reached: bool = True
    """If not, it was found by a search, and `path` holds only the start that gives its totals."""
    is_rough: bool = False
    """Whether the motion was followed only to within about 1e-4 of its end."""

    @property
    def u(self) -> FloatArray:
        return self.root.u

    @property
    def was_approached(self) -> bool:
        return not np.allclose(self.path[0][1], self.path[-1][1], rtol=1e-6, atol=0)


def find_rest(problem: Problem, progress: Callable[[float], None] | None = None) -> Rest:
    """Follow the motion from the start of `problem`, whose times are ignored, until it ends.

    Raises `SolveError`, with the last stretch as its `solution`, if it does not.
    """
    with np.errstate(all="ignore"):
        return _Approach(problem, progress).run()


def refined(
    rest: Rest, progress: Callable[[float], None] | None = None
) -> tuple[Rest, tuple[str, ...]]:
    """Where only the way decides the end, follow it ever more closely, until two ends agree.

    Also return a note if the end stays in doubt. Newton's method cannot remove errors along a
    curve of equilibria, and fast growth on the way may have magnified them.
    """
    if rest.is_rough:
        return rest, (_ROUGH,)
    if not (rest.root.zeros or (len(rest.root.laws.rows) and not rest.is_smooth)):
        return rest, ()
    change = 0.0
    while (options := rest.problem.options).rtol > 2 * _TIGHTEST:
        factor = max(1e-2, _TIGHTEST / options.rtol)
        tighter = rest.problem.with_options(rtol=factor * options.rtol, atol=factor * options.atol)
        try:
            closer = find_rest(tighter._replace(times=options.t0), progress)
        except SolveError:
            break
        if closer.is_rough:
            break
        rest, change = closer, float((abs(closer.u - rest.u) / rest.root.sizes).max())
        if change <= _AGREEMENT:
            break
    return rest, (_DELICATE.format(change),) if change > _AGREEMENT else ()


def motion(problem: Problem) -> tuple[Trajectory, FloatArray]:
    """Solve as far as that goes, and return the result with its `states[state, time]`."""
    result = attempt(problem)._result
    if result.interrupted:
        raise KeyboardInterrupt
    assert result.states is not None
    return result, result.states


class _Approach:
    """Integrates one stretch after another. `field` and `u` are where the last of them ended."""

    def __init__(self, problem: Problem, progress: Callable[[float], None] | None) -> None:
        core, _, params, options = problem
        core.check_complete("solved")
        self.problem = problem.with_options(sensitivities=(), keep_states=True)
        self.options, self.progress = self.problem.options, progress
        compiled = core.compiled
        self.reads_time = any(compiled.depends_on(f, "time") for f in ("rhs", "mass", "stop"))
        self.field = VectorField(core, params, options.t0)
        self.u = self.field.start(options.u0)
        self.extremes = self.u
        """The value of each state that has been furthest from zero."""
        # A seed far below `atol` may yet grow, so it must not be lost or change its sign.
        is_seed = self.u != with_exact_zeros(self.field, self.u, np.asarray(1e3 * options.atol))
        self.seeds = np.where(is_seed, np.maximum(1e-3 * self.peaks, 1e-200), np.inf)
        self.quiet_from = options.t0
        """The time of a pulse or an event that is known to come. No rest counts before it."""
        self.pending: tuple[int, ...] = ()
        self.first_span = self._first_span()
        self.path: list[tuple[VectorField, FloatArray]] = []
        self.elapsed, self.steps, self.events = 0.0, 0, 0

    @property
    def peaks(self) -> FloatArray:
        return abs(self.extremes)

    @property
    def atol(self) -> FloatArray:
        """A model whose states are all tiny is measured by its own size."""
        size = min(1.0, float(self.peaks.max()) or 1.0)
        return np.minimum(self.options.atol * size, self.seeds)

    @property
    def tolerance(self) -> FloatArray:
        return self.atol + self.options.rtol * abs(self.u)

    def run(self) -> Rest:
        try:
            return self._rest(self._follow())
        except SolveError:
            if root := self._last_resort():
                return replace(self._rest(root), is_rough=True)
            raise

    def _follow(self) -> Root:
        """Return the first equilibrium that is stable, or that the motion will not leave."""
        span = self.first_span
        allowance, max_step = _FIRST_STEPS, self.options.max_step
        repelled: Root | None = None
        while True:
            stretch, is_cut = self._advance(span, allowance, max_step)
            max_step = self.options.max_step
            if is_cut:
                allowance = min(3 * allowance, _MOST_STEPS)
            else:
                span = _GROWTH * self.elapsed
            if root := self._nearby_root():
                rate = root.eigenvalues[0] if len(root.eigenvalues) else 0j
                has_stayed = repelled is not None and np.allclose(
                    repelled.u, root.u, rtol=1e-6, atol=float(self.atol.min())
                )
                if not rate.real > 0 or has_stayed or (self.path[0][1] == self.u).all():
                    return root
                # Long implicit steps would damp what is still too small for the error control.
                repelled, span = root, _E_FOLDINGS / rate.real
                max_step = min(max_step, 0.2 / abs(rate))
            elif self._is_stuck(stretch):
                raise SolveError(unrest.stuck(self.field, self.u), self.field.t, stretch)
            has_steps = self.steps < self.options.max_steps
            is_final = not has_steps or self.elapsed > _LONGEST * self.first_span
            if not (is_cut or is_final):
                continue
            if reason := unrest.explain(self.field, stretch, self.tolerance, is_final, has_steps):
                raise SolveError(reason, self.options.t0 + self.elapsed, stretch)

    def _first_span(self) -> float:
        fastest = algebra.largest(self.field.jacobian(self.u), 1)
        if self.field.has_mass:
            fastest = fastest / algebra.largest(self.field.mass, 1)
        rates = fastest[np.isfinite(fastest) & (fastest > 0)]
        span = 100 / float(np.exp(np.log(rates).mean())) if len(rates) else 1.0
        span = min(span, 1.0) if self.reads_time else span
        return max(min(span, 1e12), 1e-9 * abs(self.options.t0))

    def _advance(self, span: float, allowance: int, max_step: float) -> tuple[Solution, bool]:
        """Integrate for `span` more. Tell whether the `allowance` of steps cut that short."""
        t0, budget = self.options.t0, self.options.max_steps
        # Far from zero, time is too coarse for a short first step, so set the clock back.
        start = t0 + self.elapsed if self.reads_time or not self.path else 0.0
        end, offset = start + span, t0 + self.elapsed - start
        allowance = max(min(allowance, budget - self.steps), 1)
        problem = self.problem.with_options(
            t0=start, atol=self.atol, max_step=max_step, max_steps=allowance
        )
        if self.path:
            problem = problem.with_options(u0=self.u, mode=self.field.mode, pending=self.pending)
        stretch = attempt(problem._replace(times=end), self._report if self.progress else None)
        result = stretch._result
        work = result.stats.steps + result.stats.rejected
        is_cut = result.failure is not None and 2 * work >= allowance and len(result.t) > 0
        if result.interrupted:
            finished(stretch)
        if result.failure and not is_cut:
            raise self._failure(stretch, offset)
        if result.stopped:
            raise SolveError(unrest.stopped(stretch, offset), result.t[-1] + offset, stretch)
        self.steps += allowance if is_cut else result.stats.steps
        self._record(stretch, offset)
        return stretch, is_cut

    def _failure(self, stretch: Solution, offset: float) -> SolveError:
        """Explain a stretch that failed, and whose clock began at `offset`."""
        if offset:  # Solve it again in one piece, so that the solver's message has the true time.
            problem = self.problem.with_options(atol=self.atol)
            again = attempt(problem._replace(times=offset + stretch._problem.end))
            if again._result.failure:
                stretch, offset = again, 0.0
        failure = stretch._result.failure
        assert failure is not None
        reason = unrest.failed(self.field, self.u, failure.message, offset)
        return SolveError(reason, failure.t + offset, stretch)

    def _record(self, stretch: Solution, offset: float) -> None:
        result = stretch._result
        states = result.states
        assert states is not None
        times = result.t + offset
        last = len(times) - 1
        for at in sorted({0, last // 9, last // 3, last}):
            self.field = replace(self.field, t=float(times[at]), mode=int(result.modes[at]))
            self.u = states[:, at].copy()
            self.path.append((self.field, self.u))
        highest, lowest = states.max(axis=1), states.min(axis=1)
        furthest = np.where(highest >= -lowest, highest, lowest)
        self.extremes = np.where(abs(furthest) > self.peaks, furthest, self.extremes)
        self.elapsed = float(times[-1]) - self.options.t0
        self.events += len(result.events)
        self.pending = stretch._ending().pending

    def _report(self, _: float) -> None:
        if self.progress:
            self.progress(self.steps / self.options.max_steps)

    @property
    def is_smooth(self) -> bool:
        compiled = self.field.core.compiled
        return not (self.events or compiled.size("surface") or compiled.depends_on("mass", "time"))

    def _reach(self, leeway: float) -> FloatArray:
        return leeway * (100 * abs(self.u) + self.peaks) + 100 * self.tolerance

    def _is_stuck(self, stretch: Solution) -> bool:
        """Tell whether a large model stood still all through, on jumps that cannot be analysed.

        It would cost far more to slide on, and the solver's errors would come to look like motion.
        """
        result, sizes = stretch._result, typical_sizes(self.peaks)
        if self.field.is_small or self.reads_time or not result.has_slid:
            return False
        assert result.states is not None
        is_still = (np.ptp(result.states, axis=1) <= 10 * self.tolerance).all()
        return bool(is_still) and not held_on_jumps(self.field, self.u, self._reach(_LEEWAY), sizes)

    def _nearby_root(self, leeway: float = _LEEWAY) -> Root | None:
        """Return the equilibrium that the motion has all but reached, if there is one."""
        field, u, rtol, atol = self.field, self.u, self.options.rtol, self.atol
        if field.t < self.quiet_from or self.pending:
            return None
        tolerance, reach = self.tolerance, self._reach(leeway)
        sizes, plain = typical_sizes(self.peaks), field
        field = held_on_jumps(plain, u, reach, sizes) or plain
        if not (abs(field.rate(u)) <= 10 * (abs(field.jacobian(u)) @ reach)).all():
            return None
        signs = np.sign(self.extremes)
        laws = find_laws([plain, field], np.copysign(u, signs), sizes)
        # Long steps let the totals wander a little, so take those of the start where they agree.
        start, totals = self.path[0][1], laws.totals(field)
        is_kept = (abs(totals @ (u - start)) <= abs(totals) @ (1e-6 * self.peaks)).all()
        anchor = start if is_kept and self.is_smooth else u
        for shift in (0.0, 1e-2 / self.elapsed):
            if (found := polish(field, laws, u, anchor, tolerance, reach, shift)) is not None:
                break
        else:
            return None
        has_strayed = found * signs < 0  # Past zero, within the tolerance.
        negligible = np.where(has_strayed, 10, 1e-3) * np.minimum(atol, rtol * sizes)
        found = with_exact_zeros(field, found, negligible)
        root = Root(field, laws, found, sizes)
        # Along a curve of equilibria, only the motion can say where it ends.
        is_there = (abs(found - u) <= 10 * (atol + rtol * self.peaks)).all()
        is_sure = is_there or not root.zeros or leeway > _LEEWAY
        return root if is_sure and self._lasts(root, tolerance) else None

    def _last_resort(self) -> Root | None:
        """Return the end of an approach like 1 / t, which no solver can follow for ever."""
        root = self._nearby_root(100 * _LEEWAY) if self.elapsed > 1e6 * self.first_span else None
        return root if root and root.zeros else None

    def _lasts(self, root: Root, tolerance: FloatArray) -> bool:
        """Tell whether no event lies on the rest of the way, and time brings no more change."""
        field, u = root.field, root.u
        later = field.later(self.elapsed) if self.reads_time else []
        if any(
            (np.sign(then.stop(u)) * np.sign(field.stop(self.u)) < 0).any()
            for then in [field, *later]
        ):
            return False
        if not later:
            return True
        level, now = rounding_level(root.jacobian, abs(u) + tolerance), field.rate(u)
        if any((abs(then.rate(u) - now) > level).any() for then in later):
            return False
        change = abs(later[-1].jacobian(u) - root.jacobian) @ root.sizes
        if (change > 1e-6 * (abs(root.jacobian) @ root.sizes)).any():
            return False
        return self._is_left_alone(root)

    def _is_left_alone(self, root: Root) -> bool:
        """Solve on from the equilibrium, since the solver finds pulses that samples would miss."""
        now = root.field.t
        problem = self.problem.with_options(
            t0=now, u0=root.u, atol=self.atol, max_step=math.inf, max_steps=_FIRST_STEPS
        ).with_options(mode=root.field.mode, pending=())
        result, states = motion(problem._replace(times=now + max(_WATCHED, self.elapsed)))
        if result.events:
            self.quiet_from = np.nextafter(result.events[0].t, math.inf)
            return False
        allowed = 100 * (self.atol + self.options.rtol * root.sizes)
        has_left = (abs(states - root.u[:, None]) > allowed[:, None]).any(axis=0)
        # Rounding alone may lead away too, in very long steps: time is to blame if F has changed.
        first = int(has_left.argmax())
        times = [now, *result.t[max(first - 3, 0) : first + 1]] if has_left.any() else [now]
        if np.ptp(root.field.rates_over(times, root.u), axis=0).any():
            self.quiet_from = times[-1]
            return False
        return True

    def _rest(self, root: Root) -> Rest:
        end = self.options.t0 + self.elapsed
        problem = self.problem.with_options(atol=self.atol)._replace(times=np.array([end]))
        return Rest(root, problem, tuple(self.path), self.is_smooth)
