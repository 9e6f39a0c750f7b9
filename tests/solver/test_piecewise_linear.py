"""Random models x' = A x + b + B sign(G x - c), against matrix exponentials between events."""

from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import diffsl_lab as dl
from diffsl_lab.solver.host import program

N, SURFACES, TIMES, GAP = 3, 2, np.array([1.0, 2.5, 4.0]), 0.01
SHAPES = {
    "A": (N, N),
    "b": (N,),
    "B": (N, SURFACES),
    "G": (SURFACES, N),
    "c": (SURFACES,),
    "s": (N,),
}
SOURCE = f"""
    in = [A, b, B, G, c, s]
    A_ij {{ (0:{N}, 0:{N}): 1 }} b_i {{ (0:{N}): 1 }} B_ij {{ (0:{N}, 0:{SURFACES}): 1 }}
    G_ij {{ (0:{SURFACES}, 0:{N}): 1 }} c_i {{ (0:{SURFACES}): 1 }} s_i {{ (0:{N}): 1 }}
    u_i {{ x = s_i }} g_i {{ G_ij * x_j }} side_i {{ sign(g_i - c_i) }}
    free_i {{ A_ij * x_j }} push_i {{ B_ij * side_j }} F_i {{ free_i + b_i + push_i }}
"""


def unpack(params):
    ends = np.cumsum([np.prod(shape) for shape in SHAPES.values()])[:-1]
    return [
        p.reshape(shape) for p, shape in zip(np.split(params, ends), SHAPES.values(), strict=True)
    ]


def draw(seed):
    """Each jump bends its own condition towards its surface, more than the other's does."""
    random = np.random.default_rng(seed)
    A, b, B, G, c, s = (random.normal(size=shape) for shape in SHAPES.values())
    pull = np.diag(random.uniform(0.4, 1.5, SURFACES)) + random.uniform(
        -0.15, 0.15, (SURFACES,) * 2
    )
    B = B - np.linalg.pinv(G) @ (G @ B + pull)
    return np.concatenate(
        [p.ravel() for p in (1.5 * (A - A.T) / 2 - 0.1 * np.eye(N), b, B, G, 0.3 * c, s)]
    )


def expm(small):
    """Sum the series, which for so short a time is exact, and quicker than SciPy."""
    total = unit = np.eye(len(small))
    for k in range(14, 0, -1):
        total = unit + small @ total / k
    return total


def mode(params, sides):
    """Return, as matrices on (x, 1): the flow, and what stays positive. A side of 0 slides."""
    A, b, B, G, c, _ = unpack(params)
    slides, signs = sides == 0, np.c_[np.zeros((SURFACES, N)), sides]
    flow = np.c_[A, b] + B @ signs
    signs[slides] = -np.linalg.solve(G[slides] @ B[:, slides], G[slides] @ flow)
    one = np.eye(N + 1)[-1]
    guards = [(k, side * np.r_[G[k], -c[k]]) for k, side in enumerate(sides) if side]
    guards += [(k, one - way * signs[k]) for k in np.flatnonzero(slides) for way in (-1, 1)]
    return np.r_[np.c_[A, b] + B @ signs, [0 * one]], guards


def next_sides(params, sides, k, z):
    """Try every choice for the surfaces that the state is on, and take the one that holds."""
    on = [j == k or side == 0 for j, side in enumerate(sides)]
    for tried in product(*((0, -1, 1) if on[j] else (side,) for j, side in enumerate(sides))):
        flow, guards = mode(params, np.array(tried, float))
        soon = expm(1e-4 * flow) @ z
        if all(guard @ soon > 0 for j, guard in guards if on[j]):
            return np.array(tried, float)
    raise AssertionError("no mode holds")


def exact(params):
    """Return the states at `TIMES`, and each mode in turn."""
    *_, G, c, s = unpack(params)
    t, z, modes, found = 0.0, np.r_[s, 1], [np.sign(G @ s - c)], []
    for end in TIMES:
        while t < end:
            flow, guards = mode(params, modes[-1])
            step, watched = expm(GAP * flow), np.array([guard for _, guard in guards])
            while t + GAP < end and (watched @ step @ z > 0).all():
                t, z = t + GAP, step @ z
            gap = min(GAP, end - t)
            roots = [
                (brentq(lambda h, g=g, f=flow, z=z: g @ expm(h * f) @ z, 1e-6, gap, xtol=1e-15), k)
                for k, g in guards
                if g @ expm(gap * flow) @ z <= 0
            ]
            h, k = min(roots, default=(gap, None))
            t, z = t + h, expm(h * flow) @ z
            if k is not None:
                modes.append(next_sides(params, modes[-1], k, z))
        found.append(z[:N])
    return np.transpose(found), np.array(modes)


@pytest.fixture(scope="module")
def model():
    return dl.compile(SOURCE)


def test_the_draws_cross_slide_on_one_and_both_and_let_go():
    sliding = [(exact(draw(seed))[1] == 0).sum(axis=1) for seed in range(40)]
    changes = {pair for counts in sliding for pair in pairwise(counts.tolist())}
    assert changes >= {(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 1)}


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 100))]
)
def test_solutions_and_derivatives_are_those_of_filippov(model, seed, monkeypatch):
    for name in ("_SOLVES_BEFORE_OPTIMISING", "_SECONDS_BEFORE_OPTIMISING"):
        monkeypatch.setattr(program, name, np.inf)  # Optimising six builds would cost the most.
    params, random = draw(seed), np.random.default_rng(seed)
    direction, weights = random.normal(size=len(params)), random.normal(size=(N, len(TIMES)))
    truth, _ = exact(params)
    slope = (exact(params + 1e-6 * direction)[0] - exact(params - 1e-6 * direction)[0]) / 2e-6
    for method in ("bdf", "tsit5"):
        options = {"method": method, "rtol": 1e-10, "atol": 1e-10}
        assert_allclose(model.solve(TIMES, params, method=method).y, truth, rtol=1e-3, atol=1e-3)
        sol = model.solve(TIMES, params, sensitivities=True, **options)
        assert_allclose(sol.y, truth, rtol=1e-6, atol=1e-6)
        close = {"rtol": 0, "atol": 1e-5 * (1 + abs(slope).max())}
        assert_allclose(np.tensordot(direction, sol.sens, 1), slope, **close)
        _, gradient = model.gradient(TIMES, lambda y: (0, weights), params, **options)
        assert_allclose(gradient @ direction, (weights * slope).sum(), **close)
        assert not sol.notes
