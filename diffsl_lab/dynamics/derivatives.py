"""How an equilibrium moves with the inputs, and with the state that the motion started from.

Differentiating F = 0 gives J du = -dF/dp, which leaves open one direction for each total that is
conserved. Those come from the start if the totals hold along the whole way, and otherwise from
sensitivities that are integrated along it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import CANCELLED, ScaledLU, SingularError, vanishes
from diffsl_lab.dynamics.laws import law_slopes
from diffsl_lab.dynamics.rest import Rest, find_rest
from diffsl_lab.dynamics.roots import Root
from diffsl_lab.errors import SolveError
from diffsl_lab.solution import attempt, finished


def derivatives(rest: Rest, inputs: Sequence[int], start: FloatArray | None = None) -> FloatArray:
    """Return du/dp as `[state, input]`, for the inputs at these positions.

    `start` is the derivative of the given `u0` by the same inputs, in the same shape; its rows are
    ignored for the states that keep the model's own initial value. A column is NaN if there is no
    derivative, as at a fold, or for an input that would start a leak or a forcing.
    """
    positions, root = list(inputs), rest.root
    result = np.full((root.field.size, len(positions)), np.nan)
    with np.errstate(all="ignore"):
        exists = ~_starts_forcing(rest, positions)
        kept = [at for at, is_kept in zip(positions, exists, strict=True) if is_kept]
        carried = np.zeros((root.field.size, len(kept)))
        if start is not None:
            carried[_is_given(rest)] = start[_is_given(rest)][:, exists]
        if root.zeros and not rest.is_reached:
            return result
        if kept and root.zeros and root.open_directions(root.neutral):
            # One neutral state feeds another, so no totals settle it.
            result[:, exists] = _limit(rest, kept, carried)
        elif kept:
            totals = _totals(rest, kept, carried) if len(root.neutral.rows) else 0.0
            result[:, exists] = _at_fixed_totals(root, kept, totals)
    return result


def with_dormant_forcing(rest: Rest, inputs: Sequence[int]) -> Rest:
    """Lengthen the way to take in any pulse or step whose size is zero only at these inputs.

    It does nothing to the motion, so the search for rest did not wait for it.
    """
    root, problem, positions = rest.root, rest.problem, list(inputs)
    if not root.field.reads_time or not rest.is_reached:
        return rest
    params = problem.params.copy()
    params[positions] += (
        1e-3 * _input_sizes(root, positions) * np.sqrt(np.arange(len(positions)) + 2)
    )
    end = problem.end
    with suppress(SolveError):
        end = max(end, find_rest(problem._replace(params=params)).problem.end)
    root = replace(root, field=root.field.at_time(end))
    return replace(
        rest, root=root, problem=problem._replace(times=np.array([end])), is_smooth=False
    )


def _is_given(rest: Rest) -> Mask:
    given = rest.problem.options.u0
    return np.zeros(len(rest.u), bool) if given is None else ~np.isnan(given)


def _limit(rest: Rest, positions: list[int], carried: FloatArray) -> FloatArray:
    """Return the sensitivities where they have come to rest themselves, and NaN where not."""
    root, decays = rest.root, -rest.root.eigenvalues.real
    settling = 30 / decays[decays > 0].min(initial=np.inf)
    problem = rest.problem._replace(times=np.array([rest.problem.end + settling]))
    ends = _integrated(replace(rest, problem=problem), positions, carried)
    push = root.field.by_inputs("rhs", root.u, positions)
    terms = abs(root.jacobian) @ (
        abs(ends) + 1e-3 * root.sizes[:, None] / _input_sizes(root, positions)
    )
    is_still = (abs(root.jacobian @ ends + push) <= 1e-6 * (terms + abs(push))).all(axis=0)
    return np.where(is_still, ends, np.nan)


def _input_sizes(root: Root, positions: list[int]) -> FloatArray:
    values = root.field.params[positions]
    return np.where(values == 0, 1.0, abs(values))


def _starts_forcing(rest: Rest, positions: list[int]) -> Mask:
    """Tell which inputs are the amplitude, now zero, of something that never ends."""
    field, elapsed = rest.root.field, rest.problem.end - rest.problem.options.t0
    if not field.reads_time:
        return np.zeros(len(positions), bool)
    times = [field, *field.later(elapsed)[:2]]
    pushes = np.array([then.by_inputs("rhs", rest.u, positions) for then in times])
    level = abs(pushes).max(axis=0) + (abs(rest.root.jacobian) @ rest.root.sizes)[:, None]
    return np.asarray((np.ptp(pushes, axis=0) > CANCELLED * level).any(axis=0))


def _at_fixed_totals(root: Root, positions: list[int], totals: FloatArray | float) -> FloatArray:
    """Return du/dp, given that of what is conserved near the equilibrium."""
    field, neutral = root.field, root.neutral
    right = -field.by_inputs("rhs", root.u, positions)
    # A push along a neutral direction, unless it is only rounding, never ends.
    push = abs(neutral.rows @ right) - CANCELLED * (abs(neutral.rows) @ abs(right))
    level = abs(neutral.rows) @ (abs(root.jacobian) @ root.sizes)
    is_open = (push * _input_sizes(root, positions) > 1e-3 * CANCELLED * level[:, None]).any(axis=0)
    right[neutral.places] = totals
    try:
        result = ScaledLU(neutral.matrix(field, root.jacobian)).solve(right)
    except SingularError:
        return np.full(right.shape, np.nan)
    result[:, is_open] = np.nan
    return result + 0.0  # No negative zeros.


def _totals(rest: Rest, positions: list[int], carried: FloatArray) -> FloatArray:
    """Return the derivatives of what is conserved near the equilibrium, as `[total, input]`."""
    field, neutral = rest.root.field, rest.root.neutral
    first, u0 = rest.path[0]
    own = first.by_inputs("init", np.zeros(0), positions)
    tangent = np.where(_is_given(rest)[:, None], carried, own)
    totals = neutral.totals(field) @ tangent
    if field.has_mass:
        totals -= neutral.rows @ field.by_inputs("mass", rest.u - u0, positions)
    if not rest.is_reached:
        for column, position in enumerate(positions):
            slopes = law_slopes(field, neutral, rest.u, rest.root.sizes, position)
            totals[:, column] -= slopes @ (field.mass @ (rest.u - u0))
    elif len(loose := np.flatnonzero(~_holds_all_the_way(rest, positions, tangent))):
        ends = _integrated(rest, [positions[at] for at in loose], carried[:, loose])
        totals[:, loose] = neutral.totals(field) @ ends
    return np.asarray(totals)


def _holds_all_the_way(rest: Rest, positions: list[int], tangent: FloatArray) -> Mask:
    """Tell, for each input, whether the change that it makes to the totals is that at the start."""
    field, rows = rest.root.field, rest.root.neutral.rows
    holds = np.ones(len(positions), bool)
    if not rest.is_smooth or _start_moves_totals(rest):
        return ~holds
    if field.reads_time and not _forcing_is_internal(rest):
        return ~holds
    # What is zero all the way, such as a ligand that is not given, may hide reactions.
    is_absent = ~np.any([u for _, u in rest.path], axis=0)
    wakes = tangent[is_absent].any(axis=0)
    is_fragile = False
    early, later = rest.path[:3], rest.path[3:]
    for then, u in early + later[:: -1 - len(rest.path) // 4]:  # A few, back from the end.
        jacobian, by_inputs = then.jacobian(u), then.by_inputs("rhs", u, positions)
        leaks = ~vanishes(rows, jacobian)
        if leaks[~is_absent].any():
            return np.zeros(len(positions), bool)
        is_fragile |= bool(leaks.any())
        wakes |= by_inputs[is_absent].any(axis=0)
        holds &= vanishes(rows, by_inputs)
    return np.asarray(holds & ~(wakes & is_fragile))


def _forcing_is_internal(rest: Rest) -> bool:
    """Tell whether the totals are those of the start, so that no pulse between samples fed them."""
    totals = rest.root.neutral.totals(rest.root.field)
    change = totals @ (rest.u - rest.path[0][1])
    return bool((abs(change) <= CANCELLED * (abs(totals) @ rest.root.sizes)).all())


def _start_moves_totals(rest: Rest) -> bool:
    """Tell whether meeting the constraints changes M u, as it does for `M_i { dx + dy, 0 }`."""
    field = rest.root.field
    if not field.has_mass:
        return False
    empty_rows, empty_columns = (algebra.largest(field.mass, axis) == 0 for axis in (1, 0))
    return bool(empty_rows.sum() > empty_columns.sum())


def _integrated(rest: Rest, positions: list[int], carried: FloatArray) -> FloatArray:
    """Return du/dp at the end of the way. `carried` is the derivative of the given start."""
    problem = rest.problem.with_options(sensitivities=tuple(positions))
    if carried.any():
        problem = problem.with_options(u0_sens=carried.T.copy())
    ends = finished(attempt(problem))._result.state_sens
    assert ends is not None
    return ends[:, :, -1].T.copy()
