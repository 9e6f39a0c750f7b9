"""What stands in for `rhs` and all its derivatives while the solution slides, so that methods know
nothing of that. `sliding.py` has the symbols.

`out` is blended by the same shares, which gives the duty of a relay or the force of static
friction. Derivatives also need the *turns* Ġ, the change of G along the solution. Along a tangent
dx, θ changes by -A⁻¹ (C dF + Ġ dx), where dF is the change of F at a fixed θ.
"""

from diffsl_lab.native import Address, Floats, fma, native
from diffsl_lab.solver.algebra.low_rank import add_dots, add_rows, multiply
from diffsl_lab.solver.algebra.mass import is_loaded
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.events.sliding import add_normal, add_pulled, blend, flip, refresh_mass
from diffsl_lab.solver.model import (
    JACOBIAN,
    JVP,
    LINEARIZE,
    MASS_TIMES,
    OUT,
    RHS,
    VALUE,
    VJP,
    call,
    call_kernel,
)
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import EPS, MASS, TAPE
from diffsl_lab.solver.stepping.vectors import combine, copy, fill
from diffsl_lab.solver.system import Flag

_DIFFERENCE, _EXACT_DIFFERENCE = 1e-5, 1e-2
"""The relative step of the central difference that gives Ġ. It is exact for affine conditions."""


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
        blend(s, t, x)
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
        flip(s, k)
        if operation == JVP:
            call(s.model, OUT + LINEARIZE, point.t, point.x, point.out)
        call(s.model, OUT + (JVP if operation == JVP else VALUE), t, x, point.out)
        flip(s, k)
        if k < 0:
            copy(y, point.out, count)
            copy(point.first_out, point.out, count)
            continue
        for i in range(count):
            # An infinite output that does not jump must stay so, and not become NaN.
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
        flip(s, k)
        add_pulled(s, OUT, point.t, point.x, seed, _share(s, k), y, point.others)
        flip(s, k)
    copy(s.model.cotangent, point.others, params)
    s.model.time_cotangent[0] = point.others[params]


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
def _find_turns(s: Run, t: float, x: Floats, has_others: bool) -> None:
    """Set Ġ by a central difference along the solution, and keep the point for a later `jvp`."""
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
        refresh_mass(s, t + offset, point.x)
        for k in range(m):
            turn, others = point.turns[k * stride :], point.other_turns[k * width :]
            add_normal(s, k, t + offset, point.x, 0.5 / offset, turn, others)
    refresh_mass(s, t, x)
    if MASS.value and has_others and is_loaded(s.mass):
        for k in range(m):
            gauge, others = point.gauges[k * stride :], point.other_turns[k * width :]
            add_pulled(s, MASS_TIMES, t, v, gauge, -1.0, point.b, others)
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
        flip(s, k)
        call(s.model, RHS + JACOBIAN, t, x, point.jacobian)
        flip(s, k)
        share = _share(s, k)
        for entry in range(s.sizes.jacobian_entries):
            y[entry] = fma(share, point.jacobian[entry], y[entry])
    copy(rest.jumps, point.jumps, length)
    copy(rest.normals, point.normals, length)
    copy(rest.turns, point.turns, length)
    copy(rest.gauges, point.gauges, length)


@native(rolled=True)
def _push(s: Run, dt: float, dx: Floats, y: Floats) -> None:
    """Give the `jvp` of the blend. Leaves in `found` the change of -θ."""
    point, model, m, stride = s.sliding_point, s.model, s.sliding.count, s.sizes.stride
    total, params = point.b, s.sizes.params
    fill(total, 0.0, stride)
    for k in range(-1, m):
        flip(s, k)
        call_kernel(model, RHS + LINEARIZE, point.t, point.x, model.discard)
        call(model, RHS + JVP, dt, dx, point.a)
        flip(s, k)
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
        flip(s, k)
        add_pulled(s, RHS, point.t, point.x, projected, _share(s, k), total, point.others)
        flip(s, k)
    add_rows(point.turns, m, stride, -1.0, point.found, total)
    for k in range(m):
        for i in range(params + 1):
            point.others[i] -= point.found[k] * point.other_turns[k * (params + 1) + i]
    copy(y, total, s.sizes.n)
    copy(model.cotangent, point.others, params)
    model.time_cotangent[0] = point.others[params]
