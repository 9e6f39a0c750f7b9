"""Bounds hold every value that a function takes, and for one operation not much more."""

import numpy as np
import pytest

from diffsl_lab.analysis.functions import SIGNATURES
from diffsl_lab.runtime import compile_system

UNARY = [f"{name}(x)" for name, call in SIGNATURES.items() if call.endswith("(x)")]
TIGHT = [*UNARY, "x * y", "x / y", "x - y", "x^2", "min(x, y)", "max(x, 0)", "hypot(x, y)", "x < y"]
OTHERS = [
    *("pow(x, 5)", "pow(x, -2)", "pow(abs(x), y)", "atan2(x, y)", "copysign(x, y)", "mod(x, 0.7)"),
    *("piecewise(x, y, t)", "interp1d(X_k, Y_k, x)", "x == y", "x * sin(t * y)", "w"),
]


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_bounds_enclose_samples(backend):
    entries = [*TIGHT, *OTHERS]
    system = compile_system(
        "X_i { -1, 0, 0.5, 2 } Y_i { 1, -2, 3, 0 } u_i { x = 0, y = 0 } w { Y_i * exp(X_i * x) }"
        f"F_i {{ 0, 0 }} stop_i {{ {', '.join(f'1 * ({entry})' for entry in entries)} }}",
        backend=backend,
    )
    linked, random = system.link([("stop", "value"), ("stop", "bounds")]), np.random.default_rng(0)
    frame, shares = np.zeros(linked.frame_size), np.linspace(0, 1, 9)
    for _ in range(100 if backend == "llvm" else 3):
        low = random.normal(size=3) * 1.5
        width = random.choice([0.1, 1, 5]) * random.random(3)
        given, bounds = np.zeros(12), np.empty((2, len(entries)))
        given[[0, 4, 5]], given[[1, 8, 9]] = low, low + width
        linked.call(("stop", "bounds"), frame, 0.0, given, bounds.reshape(-1))
        points = [low + width * [a, a, b] for a in shares for b in shares[::4]]
        values = np.empty((len(points), len(entries)))
        for point, row in zip(points, values, strict=True):
            linked.call(("stop", "value"), frame, point[0], point[1:].copy(), row)
        slack = 1e-12 * (1 + abs(values))
        outside = ((values < bounds[0] - slack) | (values > bounds[1] + slack)).any(axis=0)
        assert not [entry for entry, bad in zip(entries, outside, strict=True) if bad]
        seen = np.ptp(values, axis=0)
        if width.max() < 0.1:
            is_wide = (
                np.ptp(np.where(np.isfinite(bounds), bounds, np.nan), axis=0) > 2 * seen + 0.01
            )
            assert not is_wide[: len(TIGHT)].any()
