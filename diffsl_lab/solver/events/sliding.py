"""Sliding along surfaces that the flow points at from both sides.

There F is the blend of its values on the two sides that keeps each condition g constant (Filippov
1988, "Differential Equations with Discontinuous Righthand Sides", section 4):

    F = F₀ + B θ,  with  C F + ∂g/∂t = 0,  so that θ solves a system with the matrix A = C B.

Column k of B is the jump of F across surface k. Row k of G is the gradient of its condition, and
C = G M⁻¹ turns a right-hand side into rates of the conditions. A surface lets go when its θ leaves
the range from 0 to 1. Derivatives also need Ġ, the change of G along the solution.

`call_sliding` stands in for `rhs` and all its derivatives, so methods know nothing of this. It
blends `out` by the same shares, which gives the duty of a relay or the force of static friction.
"""

from diffsl_lab.native import Address, Floats, fma, native
from diffsl_lab.solver.algebra.linear import evaluate_mass, factor_constraints
from diffsl_lab.solver.algebra.low_rank import add_dots, add_rows, invert, multiply
from diffsl_lab.solver.algebra.mass import is_loaded
from diffsl_lab.solver.algebra.matrix import constrain, constrain_transposed
from diffsl_lab.solver.model import (
    JACOBIAN,
    JVP,
    LINEARIZE,
    MASS_TIMES,
    OUT,
    RHS,
    SURFACE,
    VALUE,
    VJP,
    call,
    call_kernel,
)
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import EPS, MASS, TAPE
from diffsl_lab.solver.stepping.vectors import combine, copy, dot, fill
from diffsl_lab.solver.system import Flag

_DIFFERENCE, _EXACT_DIFFERENCE = 1e-5, 1e-2
"""The relative step of the central difference that gives Ġ. It is exact for affine conditions."""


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


@native(inline=False)
def call_sliding(run: Address, entry: int, t: float, x: Floats, y: Floats) -> None:
    s = Run.at(run)
    s.sliding.is_on[0] = 0
    if entry >= OUT:
        _call_out(s, entry - OUT, t, x, y)
    else:
        _call_rhs(s, entry - RHS, t, x, y)
    s.sliding.is_on[0] = 1


@native(inline=False)
def _call_rhs(s: Run, operation: int, t: float, x: Floats, y: Floats) -> None:
    point = s.sliding_point
    if TAPE.value and operation == VJP:
        fill(point.given, 0.0, s.sliding.count)
        _pull(s, x, y)
    elif operation == JVP:
        _push(s, t, x, y)
    else:
        _blend(s, t, x)
        if operation != VALUE:
            _find_turns(s, t, x, operation == LINEARIZE)
        if operation == LINEARIZE and s.model.is_infusing:  # That has derivatives of its own.
            call(s.model, RHS + LINEARIZE, t, x, s.model.discard)
        if operation == JACOBIAN:
            _blend_jacobians(s, t, x, y)
        else:
            copy(y, point.f, s.sizes.n)


@native(rolled=True)
def _call_out(s: Run, operation: int, t: float, x: Floats, y: Floats) -> None:
    point, m, count = s.sliding_point, s.sliding.count, s.sizes.outputs
    if TAPE.value and operation == VJP:
        _pull_out(s, x, y)
        return
    _call_rhs(s, operation, t, x, point.d)
    for k in range(-1, m):
        _flip(s, k)
        if operation == JVP:
            call(s.model, OUT + LINEARIZE, point.t, point.x, point.out)
        call(s.model, OUT + (JVP if operation == JVP else VALUE), t, x, point.out)
        _flip(s, k)
        if k < 0:
            copy(y, point.out, count)
            copy(point.first_out, point.out, count)
        for i in range(count if k >= 0 else 0):
            jump = point.out[i] - point.first_out[i] if point.out[i] != point.first_out[i] else 0.0
            y[i] += point.shares[k] * jump
            if operation == JVP:
                y[i] -= point.found[k] * point.out_jumps[k * count + i]
            else:
                point.out_jumps[k * count + i] = jump


@native(rolled=True)
def _pull_out(s: Run, seed: Floats, y: Floats) -> None:
    point, count, params = s.sliding_point, s.sizes.outputs, s.sizes.params
    for k in range(s.sliding.count):
        point.given[k] = 0.0
        for i in range(count):
            point.given[k] += seed[i] * point.out_jumps[k * count + i]
    _pull(s, s.work.zeros, y)
    for k in range(-1, s.sliding.count):
        _flip(s, k)
        _add_pulled(s, OUT, point.t, point.x, seed, _share(s, k), y, point.others)
        _flip(s, k)
    copy(s.model.cotangent, point.others, params)
    s.model.time_cotangent[0] = point.others[params]


@native(inline=False, rolled=True)
def write_exits(s: Run, t: float, x: Floats, g: Floats) -> None:
    """Replace each surface's first condition by a number that is negative if it lets go."""
    s.sliding.is_on[0] = 0
    _blend(s, t, x)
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
    write_exits(s, s.clock.t, s.work.x, s.model.discard)
    s.sliding.is_on[0] = 0
    for k in range(m):
        _flip(s, k)
    call(s.model, RHS, s.clock.t, s.work.x, left)
    size = 0.0
    for k in range(m):
        _flip(s, k)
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
def _flip(s: Run, k: int) -> None:
    """Hold the conditions of a surface on their other side, or back again. -1 does nothing."""
    sliding, held = s.sliding, s.model.held[s.switches.count :]
    i = sliding.first[k] if k >= 0 else -1
    while i >= 0:
        held[i], sliding.across[i] = sliding.across[i], held[i]
        i = sliding.following[i]


@native(rolled=True)
def _share(s: Run, k: int) -> float:
    """Return the weight of F across surface k; or for -1, of F₀."""
    if k >= 0:
        return s.sliding_point.shares[k]
    rest = 1.0
    for j in range(s.sliding.count):
        rest -= s.sliding_point.shares[j]
    return rest


@native(inline=False, rolled=True)
def _blend(s: Run, t: float, x: Floats) -> None:
    point, m, stride = s.sliding_point, s.sliding.count, s.sizes.stride
    _refresh_mass(s, t, x)
    fill(point.f, 0.0, stride)
    call(s.model, RHS, t, x, point.f)
    s.counts.rhs_calls += m
    fill(point.normals, 0.0, m * stride)
    fill(point.jumps, 0.0, m * stride)
    for k in range(m):
        jump = point.jumps[k * stride :]
        _flip(s, k)
        call(s.model, RHS, t, x, jump)
        _flip(s, k)
        combine(jump, jump, -1.0, point.f, stride)
        point.others[s.sizes.params] = 0.0
        _add_normal(s, k, t, x, 1.0, point.normals[k * stride :], point.others)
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
def _refresh_mass(s: Run, t: float, x: Floats) -> None:
    if MASS.value and (s.mass.singular or s.mass.has_time or s.sliding.needs_mass):
        evaluate_mass(s, t)
        factor_constraints(s, t, x)
        s.sliding.needs_mass = False


@native(inline=False)
def _add_normal(
    s: Run, k: int, t: float, x: Floats, factor: float, by_states: Floats, by_others: Floats
) -> None:
    """Add `factor` times a condition's gradient, with any algebraic states eliminated."""
    point, first = s.sliding_point, s.sliding.first[k]
    point.seed[first] = 1.0
    _add_pulled(s, SURFACE, t, x, point.seed, factor, by_states, by_others)
    point.seed[first] = 0.0
    if MASS.value and s.mass.singular:
        constrain_transposed(s.mass.rates, point.a, point.b, point.c)
        _add_pulled(s, RHS, t, x, point.b, factor, by_states, by_others)


@native(inline=False, rolled=True)
def _add_pulled(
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


@native(inline=False, rolled=True)
def _find_turns(s: Run, t: float, x: Floats, has_others: bool) -> None:
    point, m, n, stride = s.sliding_point, s.sliding.count, s.sizes.n, s.sizes.stride
    v, width = point.d, s.sizes.params + 1
    copy(v, point.f, n)
    if MASS.value:
        fill(point.a, 0.0, stride)
        if s.mass.singular:  # Constraints that change with time move the algebraic states.
            call_kernel(s.model, RHS + LINEARIZE, t, x, s.model.discard)
            call_kernel(s.model, RHS + JVP, 1.0, s.work.zeros, point.a)
            call_kernel(s.model, RHS + JVP, 0.0, s.work.zeros, point.b)
            combine(point.a, point.a, -1.0, point.b, stride)
        constrain(s.mass.rates, point.a, point.f, v)
    fill(point.turns, 0.0, m * stride)
    fill(point.other_turns, 0.0, m * width)
    length = (t + _difference_step(s, t, x, v)) - t
    for side in range(2):
        offset = length if side else -length
        for i in range(n):
            point.x[i] = fma(offset, v[i], x[i])
        _refresh_mass(s, t + offset, point.x)
        for k in range(m):
            turn, others = point.turns[k * stride :], point.other_turns[k * width :]
            _add_normal(s, k, t + offset, point.x, 0.5 / offset, turn, others)
    _refresh_mass(s, t, x)
    for k in range(m if MASS.value and has_others and is_loaded(s.mass) else 0):
        gauge, others = point.gauges[k * stride :], point.other_turns[k * width :]
        _add_pulled(s, MASS_TIMES, t, v, gauge, -1.0, point.b, others)
    point.t = t
    copy(point.x, x, n)


@native(rolled=True)
def _difference_step(s: Run, t: float, x: Floats, v: Floats) -> float:
    share, largest = _DIFFERENCE if MASS.value and s.mass.singular else _EXACT_DIFFERENCE, 0.0
    for k in range(s.sliding.count):
        share = _DIFFERENCE if s.surfaces.flags[s.sliding.first[k]] & Flag.CURVED else share
    for i in range(s.sizes.n):
        largest = max(largest, abs(x[i]))
    time = span_of(s.request)
    for i in range(s.sizes.n):
        time = min(time, (abs(x[i]) + 0.01 * largest + s.tolerances.atol[i]) / abs(v[i]))
    return max(share * time, 16.0 * EPS * abs(t), 1e-100)


@native(rolled=True)
def _blend_jacobians(s: Run, t: float, x: Floats, y: Floats) -> None:
    """Give the part of the Jacobian that has the usual pattern, and keep what the rest needs."""
    point, rest, length = s.sliding_point, s.algebra.update, s.sliding.count * s.sizes.stride
    fill(y, 0.0, s.sizes.jacobian_entries)
    for k in range(-1, s.sliding.count):
        _flip(s, k)
        call(s.model, RHS + JACOBIAN, t, x, point.jacobian)
        _flip(s, k)
        share = _share(s, k)
        for entry in range(s.sizes.jacobian_entries):
            y[entry] = fma(share, point.jacobian[entry], y[entry])
    copy(rest.jumps, point.jumps, length)
    copy(rest.normals, point.normals, length)
    copy(rest.turns, point.turns, length)
    copy(rest.gauges, point.gauges, length)


@native(rolled=True)
def _push(s: Run, dt: float, dx: Floats, y: Floats) -> None:
    point, model, m, stride = s.sliding_point, s.model, s.sliding.count, s.sizes.stride
    total, params = point.b, s.sizes.params
    fill(total, 0.0, stride)
    for k in range(-1, m):
        _flip(s, k)
        call_kernel(model, RHS + LINEARIZE, point.t, point.x, model.discard)
        call(model, RHS + JVP, dt, dx, point.a)
        _flip(s, k)
        combine(total, total, _share(s, k), point.a, stride)
    for k in range(m):
        others = point.other_turns[k * (params + 1) :]
        point.given[k] = others[params] * dt
        for i in range(params):
            point.given[k] += others[i] * model.tangent[i]
    add_dots(point.gauges, m, stride, 1.0, total, point.given)
    add_dots(point.turns, m, stride, 1.0, dx, point.given)
    multiply(point.inverse, m, False, point.given, point.found)
    add_rows(point.jumps, m, stride, -1.0, point.found, total)
    copy(y, total, s.sizes.n)
    fill(total, 0.0, stride)


@native(rolled=True)
def _pull(s: Run, seed: Floats, y: Floats) -> None:
    """Transpose `_push`, with `given` as the seed of θ. Leaves in `c` the seed as it reaches F."""
    point, model, m, stride = s.sliding_point, s.model, s.sliding.count, s.sizes.stride
    params, total, projected = s.sizes.params, point.b, point.c
    add_dots(point.jumps, m, stride, 1.0, seed, point.given)
    multiply(point.inverse, m, True, point.given, point.found)
    copy(projected, seed, stride)
    add_rows(point.gauges, m, stride, -1.0, point.found, projected)
    fill(total, 0.0, stride)
    fill(point.others, 0.0, params + 1)
    for k in range(-1, m):
        _flip(s, k)
        _add_pulled(s, RHS, point.t, point.x, projected, _share(s, k), total, point.others)
        _flip(s, k)
    add_rows(point.turns, m, stride, -1.0, point.found, total)
    for k in range(m):
        for i in range(params + 1):
            point.others[i] -= point.found[k] * point.other_turns[k * (params + 1) + i]
    copy(y, total, s.sizes.n)
    copy(model.cotangent, point.others, params)
    model.time_cotangent[0] = point.others[params]
