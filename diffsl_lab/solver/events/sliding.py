"""Sliding along surfaces that the flow points at from both sides.

There F is the blend of its values on the two sides that keeps each condition g constant (Filippov
1988, "Differential Equations with Discontinuous Righthand Sides", section 4):

    F = F₀ + B θ,  with  C F + ∂g/∂t = 0,  so that θ solves a system with the matrix A = C B.

Column k of B is the jump of F across surface k. Row k of G is the gradient of its condition, and
C = G M⁻¹ turns a right-hand side into rates of the conditions. A surface lets go when its θ leaves
the range from 0 to 1. In the code B is `jumps`, G `normals`, C `gauges` and θ `shares`.
"""

from diffsl_lab.native import Floats, fma, native
from diffsl_lab.solver.algebra.linear import evaluate_mass, factor_constraints
from diffsl_lab.solver.algebra.low_rank import add_dots, add_rows, invert, multiply
from diffsl_lab.solver.algebra.matrix import constrain_transposed
from diffsl_lab.solver.model import (
    LINEARIZE,
    RHS,
    SURFACE,
    VJP,
    call,
    call_kernel,
)
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.stepping.vectors import combine, copy, dot, fill


@native(inline=False, rolled=True)
def regroup(s: Run) -> None:
    """List the surfaces, and the conditions of each, after a change of `group`."""
    sliding, count = s.sliding, 0
    for i in range(s.surfaces.count):
        first = int(sliding.group[i]) - 1
        if first == i:
            sliding.first[count], sliding.following[i] = i, -1
            count += 1
        elif first >= 0:
            sliding.following[i], sliding.following[first] = sliding.following[first], i
    sliding.count, sliding.is_on[0], sliding.needs_mass = count, count > 0, True
    sliding.has_slid |= count > 0


@native(inline=False, rolled=True)
def write_exits(s: Run, t: float, x: Floats, g: Floats) -> None:
    """Replace each surface's first condition by a number that is negative if it lets go."""
    s.sliding.is_on[0] = 0
    blend(s, t, x)
    s.sliding.is_on[0] = 1
    for k in range(s.sliding.count):
        here, across = inward_rates(s, k)
        g[s.sliding.first[k]] = min(here, across)


@native
def inward_rates(s: Run, k: int) -> tuple[float, float]:
    """Return how fast the flow on each side comes at a surface, while the others are kept to."""
    point, sliding, stride = s.sliding_point, s.sliding, s.sizes.stride
    first, left, pull = sliding.first[k], 0.0, point.diagonal[k]
    way = (sliding.across[first] - s.surfaces.side[first]) * s.clock.direction
    inverse = point.inverse[k * sliding.count + k]
    if inverse == 0.0:  # No blend changes this one's rate.
        left = point.speeds[k] + dot(point.gauges[k * stride :], point.f, stride)
    elif way * pull > 0.0:  # It repels on its own, but may attract through the others.
        pull = 1.0 / inverse
    rate = left - pull * point.shares[k]
    return way * rate, -way * (rate + pull)


@native(inline=False, rolled=True)
def is_ambiguous(s: Run) -> bool:
    """Say whether the jumps, at the point last blended, fail to add up in a way that matters.

    Then many blends keep to all the surfaces, and they move along them differently.
    """
    point, m, stride, left = s.sliding_point, s.sliding.count, s.sizes.stride, s.sliding_point.d
    s.sliding.is_on[0] = 0
    blend(s, s.clock.t, s.work.x)
    for k in range(m):
        flip(s, k)
    call(s.model, RHS, s.clock.t, s.work.x, left)
    size = 0.0
    for k in range(m):
        flip(s, k)
        point.given[k], jump = 1.0 - point.shares[k], point.jumps[k * stride :]
        size += dot(jump, jump, stride)
    s.sliding.is_on[0] = 1
    combine(left, left, -1.0, point.f, stride)
    add_rows(point.jumps, m, stride, -1.0, point.given, left)
    fill(point.given, 0.0, m)
    add_dots(point.gauges, m, stride, 1.0, left, point.given)
    multiply(point.inverse, m, False, point.given, point.found)
    add_rows(point.jumps, m, stride, -1.0, point.found, left)
    return dot(left, left, stride) > 1e-12 * size + 1e-24 * dot(point.f, point.f, stride)


@native(inline=False)
def flip(s: Run, k: int) -> None:
    """Hold the conditions of a surface on their other side, or back again. -1 does nothing."""
    sliding, held = s.sliding, s.model.held[s.switches.count :]
    i = sliding.first[k] if k >= 0 else -1
    while i >= 0:
        held[i], sliding.across[i] = sliding.across[i], held[i]
        i = sliding.following[i]


@native(inline=False, rolled=True)
def blend(s: Run, t: float, x: Floats) -> None:
    """Work out the `sliding_point`. `is_on` must be off, so that calls reach the model itself."""
    point, m, stride = s.sliding_point, s.sliding.count, s.sizes.stride
    refresh_mass(s, t, x)
    fill(point.f, 0.0, stride)
    call(s.model, RHS, t, x, point.f)
    s.counts.rhs_calls += m
    fill(point.normals, 0.0, m * stride)
    fill(point.jumps, 0.0, m * stride)
    for k in range(m):
        jump = point.jumps[k * stride :]
        flip(s, k)
        call(s.model, RHS, t, x, jump)
        flip(s, k)
        combine(jump, jump, -1.0, point.f, stride)
        point.others[s.sizes.params] = 0.0
        add_normal(s, k, t, x, 1.0, point.normals[k * stride :], point.others)
        point.given[k] = point.speeds[k] = point.others[s.sizes.params]
        point.shares[k] = 0.5
        _find_gauge(s, t, x, point.normals[k * stride :], point.gauges[k * stride :])
    add_rows(point.jumps, m, stride, 1.0, point.shares, point.f)
    add_dots(point.gauges, m, stride, 1.0, point.f, point.given)
    fill(point.inverse, 0.0, m * m)
    for k in range(m):
        add_dots(point.jumps, m, stride, 1.0, point.gauges[k * stride :], point.inverse[k * m :])
    invert(point.inverse, m, point.diagonal)
    multiply(point.inverse, m, False, point.given, point.found)
    add_rows(point.jumps, m, stride, -1.0, point.found, point.f)
    for k in range(m):
        point.shares[k] -= point.found[k]


@native
def refresh_mass(s: Run, t: float, x: Floats) -> None:
    if MASS.value and (s.mass.singular or s.mass.has_time or s.sliding.needs_mass):
        evaluate_mass(s, t)
        factor_constraints(s, t, x)
        s.sliding.needs_mass = False


@native(inline=False)
def add_normal(
    s: Run, k: int, t: float, x: Floats, factor: float, by_states: Floats, by_others: Floats
) -> None:
    """Add `factor` times a condition's gradient, with any algebraic states eliminated."""
    point, first = s.sliding_point, s.sliding.first[k]
    point.seed[first] = 1.0
    add_pulled(s, SURFACE, t, x, point.seed, factor, by_states, by_others)
    point.seed[first] = 0.0
    if MASS.value and s.mass.singular:
        constrain_transposed(s.mass.rates, point.a, point.b, point.c)
        add_pulled(s, RHS, t, x, point.b, factor, by_states, by_others)


@native(inline=False, rolled=True)
def add_pulled(
    s: Run,
    function: int,
    t: float,
    x: Floats,
    seed: Floats,
    factor: float,
    by_states: Floats,
    by_others: Floats,
) -> None:
    """Carry `seed` back through a function: into `a`, and times `factor` into the sums."""
    model, pulled, params = s.model, s.sliding_point.a, s.sizes.params
    call_kernel(model, function + LINEARIZE, t, x, model.discard)
    call(model, function + VJP, t, seed, pulled)
    for i in range(s.sizes.n):
        by_states[i] = fma(factor, pulled[i], by_states[i])
    for i in range(params):
        by_others[i] = fma(factor, model.cotangent[i], by_others[i])
    by_others[params] = fma(factor, model.time_cotangent[0], by_others[params])


@native
def _find_gauge(s: Run, t: float, x: Floats, normal: Floats, gauge: Floats) -> None:
    """Set a row of C. What a right-hand side leaves of the constraints counts through the move of
    the algebraic states that would mend it, since a switch may act through those alone.
    """
    point, stride = s.sliding_point, s.sizes.stride
    if not MASS.value:
        copy(gauge, normal, stride)
        return
    constrain_transposed(s.mass.rates, normal, point.b, gauge)
    if s.mass.singular:
        call_kernel(s.model, RHS + LINEARIZE, t, x, s.model.discard)
        call(s.model, RHS + VJP, t, gauge, point.a)
        constrain_transposed(s.mass.mover, point.a, point.b, point.c)
        for i in range(s.sizes.n):
            gauge[i] += point.b[i]
