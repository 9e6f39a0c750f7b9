"""The backward pass of BDF keeps its factors, and its gradients are none the worse for that."""

import numpy as np
import pytest
from scipy.linalg import expm

import diffsl_lab as dl
from benchmarks.generated_networks import as_diffsl, generate
from diffsl_lab.request import pose

TIMES = np.array([0.5, 3.0, 20.0])


def backward(model, weights, by_u0=False, **options):
    """Return the cotangents, and the factorisations per step of the backward pass."""
    core, times, params, options = pose(model._core, TIMES, None, options)
    forward = core.solver.pullback(times, params, options)
    counts, stats = forward._unused[0].workspace.run.counts, forward.trajectory.stats
    return forward.pull(weights, by_u0=by_u0), (
        counts.factorizations - stats.factorizations
    ) / stats.steps


@pytest.mark.parametrize("rtol", [1e-5, 1e-9])
def test_a_network_has_the_gradient_of_its_sensitivities(rtol):
    model = dl.compile(as_diffsl(generate(24)))
    weights = np.random.default_rng(0).normal(size=(8, len(TIMES)))
    sens = model.solve(TIMES, sensitivities=True, rtol=1e-11, atol=1e-13).sens
    expected = (sens * weights).sum(axis=(1, 2))
    by, factorisations = backward(model, weights, rtol=rtol, atol=rtol / 100)
    # The global error of a solve is some tens of tolerances.
    np.testing.assert_allclose(by.params, expected, 100 * rtol, 100 * rtol)
    assert factorisations < 0.6


@pytest.mark.parametrize("seed", [0.0, 1e-13, 1e-9, 1e-5])
def test_a_fast_transient_that_is_hardly_set_off_has_its_derivatives(seed):
    model = dl.compile(f"""
        in {{ k = 1, seed = {seed} }} u_i {{ x = 1, y = 0, idle = 0, fast = seed }}
        F_i {{ -k * x + 3e5 * fast, k * x - 0.1 * y, -2e3 * idle, 2e3 * idle - 4e5 * fast }}
    """)
    jacobian, weights = model.jacobian(0, model.y0()).toarray(), np.ones((4, len(TIMES)))
    by_start = sum(expm(jacobian * t).sum(axis=0) for t in TIMES)
    by, _ = backward(model, weights, rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(by.params[1], by_start[3], 1e-4)
    by, _ = backward(model, weights, by_u0=True, rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(by.u0, by_start, 1e-4)


@pytest.mark.parametrize("rtol", [1e-4, 1e-8])
def test_the_gradient_of_a_relaxation_oscillator_survives_its_jumps(rtol):
    """In a jump the sensitivity is huge, and what is left of it afterwards is small."""
    model = dl.compile(
        "in { mu = 100 } u_i { x = 2, v = 0 } F_i { v, mu * (1 - x * x) * v - x } out { x }"
    )
    times = [30, 120, 200]
    expected = model.solve(times, sensitivities=True, rtol=1e-11, atol=1e-13).sens.sum()
    _, gradient = model.gradient(
        times, lambda y: (y.sum(), np.ones_like(y)), rtol=rtol, atol=rtol / 100
    )
    assert gradient[0] == pytest.approx(expected, rel=1000 * rtol)
