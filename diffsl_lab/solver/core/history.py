"""The polynomial that a stepper leaves behind, which outputs and events are read from.

It is in Newton's form: with divided differences D and `nodes[j]` the distance back to the j-th
point, it is D0 + (t - s.t + nodes[0]) (D1 + (t - s.t + nodes[1]) (D2 + ...)), up to `degree`.
Points may repeat. The `ROWS` differences of each SIMD vector of states lie together in memory.
"""

from diffsl_lab.native import LANES, Floats, Lanes, fma, larger, native, smaller, splat
from diffsl_lab.solver.core.state import EPS, ROWS, SENS, Run, Shape
from diffsl_lab.solver.core.vectors import columns_of

_MOST_TIGHTENING = 0.01
_SHORTEST_STEP = 1e-150


@native(inline=True)
def differences(history: Floats, position: int) -> Floats:
    """Return the differences of the states at `position`; row j is at `j * LANES`."""
    return history[position * ROWS :]


@native(inline=False)
def interpolate(s: Run, t: float, columns: int, x: Floats) -> None:
    elapsed = t - s.t
    for i in range(0, columns * s.stride, LANES):
        rows = differences(s.history, i)
        value = rows.load(s.degree * LANES)
        for j in reversed(range(s.degree)):
            value = fma(elapsed + s.nodes[j], value, rows.load(j * LANES))
        x.store(i, value)


@native(inline=True)
def value_and_slope(rows: Floats, degree: int, offsets: Floats) -> tuple[Lanes, Lanes]:
    """Evaluate by Horner's rule, where `offsets` are the distances from the points."""
    value, slope = rows.load(degree * LANES), splat(0.0)
    for j in reversed(range(degree)):
        slope = fma(offsets[j], slope, value)
        value = fma(offsets[j], value, rows.load(j * LANES))
    return value, slope


@native
def differentiate(s: Run, t: float, v: Floats) -> None:
    """Set `v` to the derivative of the state."""
    for j in range(s.degree):
        s.psi[j] = t - s.t + s.nodes[j]
    for i in range(0, s.stride, LANES):
        _, slope = value_and_slope(differences(s.history, i), s.degree, s.psi)
        v.store(i, slope)


@native
def start_history(s: Run) -> None:
    """Begin with the line through `x` that has the slope `v`."""
    for i in range(0, columns_of(s) * s.stride, LANES):
        rows = differences(s.history, i)
        rows.store(0, s.x.load(i))
        rows.store(LANES, s.v.load(i))
        for j in range(2, ROWS):
            rows.store(j * LANES, splat(0.0))
    for j in range(ROWS):
        s.nodes[j] = 0.0
    s.degree, s.started, s.lag = 1, s.t, 0.0


@native(inline=True)
def weight(s: Run, column: int, i: int, a: Lanes, b: Lanes) -> Lanes:
    """Return the reciprocal of the tolerance of entries that go from `a` to `b`."""
    size, atol = larger(abs(a), abs(b)), s.atol.load(i)
    if SENS.value and column:
        # A sensitivity that dwarfs its state is mostly a shift in time, and what is left once that
        # has passed is no more accurate than the state's size allows: so that size counts.
        scale = s.atol_scale[column]
        least = size * max(_MOST_TIGHTENING, 100.0 * EPS / s.request.rtol)
        of_state = abs(s.x.load(i)) * scale
        size, atol = smaller(size, larger(of_state, least)), atol * scale
        if s.is_cramped:
            return _weight_at_kink(s, i, fma(s.request.rtol, larger(size, of_state), atol))
    return 1.0 / fma(s.request.rtol, size, atol)


@native(inline=True)
def _weight_at_kink(s: Run, i: int, tolerance: Lanes) -> Lanes:
    """At a kink of F a sensitivity's rate jumps, and no step may be short enough to meet `atol`.

    That of an algebraic state jumps itself. It has no memory, so its error may go uncounted.
    """
    if s.mass.shape == Shape.DIAGONAL:
        return smaller(abs(s.mass.diagonal.load(i)) * 1e300, 1.0) / tolerance
    return 1.0 / tolerance


@native(inline=True)
def aim(s: Run, limit: float) -> bool:
    """Choose `t_new` and `taken` for the next attempt; False if time can no longer move."""
    h = min(s.h, s.request.max_step)
    if h <= fma(2.0 * EPS, abs(s.t), _SHORTEST_STEP) or s.lag != 0.0:
        return _aim_between_floats(s, h)
    if abs(limit - s.t) <= min(1.1 * h, s.request.max_step):
        s.t_new = limit
    else:
        s.t_new = fma(s.direction, h, s.t)
    s.taken, s.lag_new = s.t_new - s.t, 0.0
    return True


@native(inline=False)
def _aim_between_floats(s: Run, h: float) -> bool:
    """Follow the transient after a start, which may be over before a large `t` can change.

    Steps land on each float that they pass, so that outputs and events see nothing in between.
    """
    following = fma(s.direction * EPS, abs(s.t), s.t)
    left = abs(following - s.t) - s.lag
    if 1.1 * h < left:
        s.t_new, s.taken, s.lag_new = s.t, s.direction * h, s.lag + h
    else:
        s.t_new, s.taken, s.lag_new = following, s.direction * left, 0.0
    return h > _SHORTEST_STEP and abs(s.t - s.started) <= 1e3 * EPS * abs(s.t)
