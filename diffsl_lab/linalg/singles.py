"""Eliminate single pivots, whose borders are short. See `layout` for the storage."""

from __future__ import annotations

from diffsl_lab.linalg.layout import FactorLayout
from diffsl_lab.native import Floats, fma, native


@native(inline=False, rolled=True)
def factor_singles(layout: FactorLayout, lower: Floats, upper: Floats) -> None:
    starts, targets = layout.front_start, layout.single_targets
    update = 0
    for pivot in range(layout.singles):
        diagonal = starts[pivot]
        reciprocal = 1.0 / lower[diagonal]
        lower[diagonal] = reciprocal
        for a in range(diagonal + 1, starts[pivot + 1]):
            left, above = lower[a], upper[a]
            for b in range(diagonal + 1, a):
                target = targets[update]
                lower[target] = fma(-left, upper[b], lower[target])
                upper[target] = fma(-above, lower[b], upper[target])
                update += 1
            target = targets[update]
            update += 1
            lower[target] = fma(-left, above * reciprocal, lower[target])
            lower[a], upper[a] = left * reciprocal, above * reciprocal


@native(inline=False, rolled=True)
def forward_singles(layout: FactorLayout, factor: Floats, lower: Floats, x: Floats) -> None:
    """Solve with one triangular factor, and with the diagonal, which `lower` holds."""
    starts, fronts = layout.front_start, layout.fronts
    for pivot in range(layout.singles):
        known, diagonal = x[pivot], starts[pivot]
        for entry in range(diagonal + 1, starts[pivot + 1]):
            x[fronts[entry]] = fma(-factor[entry], known, x[fronts[entry]])
        x[pivot] = known * lower[diagonal]


@native(inline=False, rolled=True)
def backward_singles(layout: FactorLayout, factor: Floats, x: Floats) -> None:
    """Solve with the transpose of one triangular factor."""
    starts, fronts = layout.front_start, layout.fronts
    for pivot in reversed(range(layout.singles)):
        value = x[pivot]
        for entry in reversed(range(starts[pivot] + 1, starts[pivot + 1])):
            value = fma(-factor[entry], x[fronts[entry]], value)
        x[pivot] = value
