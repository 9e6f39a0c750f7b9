"""The order conditions of each tableau, one for each rooted tree (Butcher)."""

import functools
import itertools
import math

import numpy as np
import pytest
from numpy.polynomial import Polynomial

from diffsl_lab.solver.methods.tableaux import RODAS5P, TSIT5, VERN9

# The coefficients have 16 digits and reach 1,600; a wrong order misses by 1e-6 or more.
ROUNDING = 1e-12
THETAS = (0.1, 0.37, 0.5, 0.93)
explicit = pytest.mark.parametrize("tableau", [TSIT5, VERN9], ids=["tsit5", "vern9"])


@functools.cache
def trees(size):
    """A tree is the sorted tuple of the trees at its root."""
    grown = (
        (*tree, branch) for k in range(1, size) for tree in trees(size - k) for branch in trees(k)
    )
    return [()] if size == 1 else sorted({tuple(sorted(tree)) for tree in grown})


def size_of(tree):
    return 1 + sum(map(size_of, tree))


def density(tree):
    return size_of(tree) * math.prod(map(density, tree))


def square(triangle, stages):
    matrix = np.zeros((stages, stages))
    matrix[np.tril_indices(stages, -1)] = triangle
    return matrix


def order_of(weights, a, linear=None, theta=1.0):
    """Return the order of these weights. `linear` is a Rosenbrock method's, for lone branches."""

    @functools.cache
    def products(tree):
        matrix = linear if linear is not None and len(tree) == 1 else a
        return math.prod((matrix @ products(branch) for branch in tree), start=np.ones(len(a)))

    for size in itertools.count(1):
        misses = [weights @ products(tree) - theta**size / density(tree) for tree in trees(size)]
        if max(map(abs, misses)) > ROUNDING:
            break
    return size - 1


def test_there_are_as_many_trees_as_cayley_counted():
    assert [len(trees(size)) for size in range(1, 11)] == [1, 1, 2, 4, 9, 20, 48, 115, 286, 719]


@explicit
def test_an_explicit_pair_has_its_two_orders(tableau):
    a = square(tableau.a, tableau.stages)
    error = np.pad(tableau.error, (0, tableau.stages - len(tableau.error)))
    assert a.sum(axis=1) == pytest.approx(tableau.nodes, abs=1e-14)
    assert tableau.nodes[tableau.twin] == tableau.nodes[tableau.last] == 1
    assert order_of(a[tableau.last], a) == tableau.order
    assert order_of(a[tableau.last] - error, a) == tableau.order - 1


@explicit
@pytest.mark.parametrize("theta", THETAS)
def test_an_explicit_interpolant_is_one_order_lower(tableau, theta):
    a, each = square(tableau.a, tableau.stages), np.eye(tableau.stages)
    cubic = theta**2 * (3 - 2 * theta) * a[tableau.last]
    cubic += theta * (theta - 1) * ((theta - 1) * each[0] + theta * each[tableau.last])
    dense = np.reshape(tableau.dense, (-1, tableau.stages))
    rest = (theta * (theta - 1)) ** 2 * (theta - 0.5) ** np.arange(len(dense)) @ dense
    assert order_of(cubic + rest, a, theta=theta) >= tableau.degree == tableau.order - 1


@explicit
def test_the_region_of_stability_ends_a_little_beyond_the_bound(tableau):
    a = square(tableau.a, tableau.stages)
    terms = [a[tableau.last] @ np.linalg.matrix_power(a, k).sum(axis=1) for k in range(len(a))]
    growth = Polynomial([1, *terms])
    assert abs(growth(-tableau.stable_up_to)) < 1 < abs(growth(-1.1 * tableau.stable_up_to))


def test_rodas5p_has_its_orders_and_damps_stiff_components():
    stages = len(RODAS5P.nodes)
    a, each = square(RODAS5P.a, stages), np.eye(stages)
    # Back to the classical coefficients: Hairer & Wanner II, (IV.7.17).
    gammas = np.linalg.inv(each / RODAS5P.gamma - square(RODAS5P.carry, stages))
    alphas, step = a @ gammas, a[-1] + each[-1]
    betas = alphas + gammas
    assert alphas.sum(axis=1) == pytest.approx(RODAS5P.nodes, abs=ROUNDING)
    assert gammas.sum(axis=1) == pytest.approx(RODAS5P.d, abs=ROUNDING)
    assert order_of(step @ gammas, alphas, betas) == 5
    assert order_of(a[-1] @ gammas, alphas, betas) == 4
    assert 1 - step @ gammas @ np.linalg.solve(betas, np.ones(stages)) == pytest.approx(0, abs=1e-9)
    for theta in THETAS:
        bend = theta ** np.arange(3) @ np.reshape(RODAS5P.dense, (3, stages))
        assert order_of(theta * (step + (1 - theta) * bend) @ gammas, alphas, betas, theta) == 4
