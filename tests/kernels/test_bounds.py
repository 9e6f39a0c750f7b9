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
TWICE = [*(f"{entry} - x * y" for entry in [*TIGHT, *OTHERS]), "x * x - 2 * x * y + y * y"]


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_bounds_enclose_samples_along_a_path(backend):
    entries = [*TIGHT, *OTHERS, *TWICE]
    system = compile_system(
        "X_i { -1, 0, 0.5, 2 } Y_i { 1, -2, 3, 0 } u_i { x = 0, y = 0 } w { Y_i * exp(X_i * x) }"
        f"F_i {{ 0, 0 }} stop_i {{ {', '.join(f'1 * ({entry})' for entry in entries)} }}",
        backend=backend,
    )
    linked, random = system.link([("stop", "value"), ("stop", "bounds")]), np.random.default_rng(0)
    frame, shares = np.zeros(linked.frame_size), np.linspace(0, 1, 17)
    for _ in range(100 if backend == "llvm" else 3):
        first, reach = random.normal(size=3) * 1.5, random.choice([0.1, 1, 5])
        move = reach * random.uniform([0, -1, -1], 1)
        bow = reach * random.choice([0, 0.3]) * random.normal(size=3) * [0, 1, 1]
        points = first + np.outer(shares, move) + np.outer(4 * shares * (1 - shares), bow)
        parts = [points.min(axis=0), points.max(axis=0), first, first + move, abs(bow)]
        given, bounds = np.zeros((6, 4)), np.empty((2, len(entries)))
        given[0, :2], given[1:, :2] = points[[0, -1], 0], np.array(parts)[:, 1:]
        linked.call(("stop", "bounds"), frame, 0.0, given.ravel(), bounds.reshape(-1))
        values = np.empty((len(points), len(entries)))
        for point, row in zip(points, values, strict=True):
            linked.call(("stop", "value"), frame, point[0], point[1:].copy(), row)
        slack = 1e-11 * (1 + abs(values))
        outside = ((values < bounds[0] - slack) | (values > bounds[1] + slack)).any(axis=0)
        assert not [entry for entry, bad in zip(entries, outside, strict=True) if bad]
        seen = np.ptp(values, axis=0)
        if reach == 0.1 and not bow.any():
            is_wide = (
                np.ptp(np.where(np.isfinite(bounds), bounds, np.nan), axis=0) > 2 * seen + 0.01
            )
            assert not is_wide[: len(UNARY)].any()
            assert np.ptp(bounds[:, -1]) < seen[-1] + 0.05  # Intervals alone give up to 1.


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("knots", "values"),
    [("0, 1", "inf, inf"), ("0, 1", "-1e308, 1e308"), ("-1e308, 1e308", "0, 1")],
)
def test_a_table_that_overflows_brings_no_warning_from_numpy(knots, values):
    system = compile_system(
        f"X_i {{ {knots} }} Y_i {{ {values} }} u {{ 1 }} F {{ interp1d(X_k, Y_k, t) }}"
        "stop { interp1d(X_k, Y_k, u) }",
        backend="interpreter",
    )
    assert system.link([("stop", "bounds")]).loops["stop", "bounds"]
