"""Small matrices, which are inverted outright."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffsl_lab.linalg import dense
from diffsl_lab.native import Floats, Ints, build
from diffsl_lab.solver.sizes import padded


def inverted(matrix):
    size, pitch = len(matrix), padded(len(matrix))
    columns, unit = np.zeros((pitch, pitch)), np.eye(2 * dense.LARGEST)[dense.LARGEST]
    columns[:size, :size] = matrix.T
    regular = build(dense.invert)(Floats(columns), size, pitch, Ints.zeros(size), Floats(unit))
    return Floats(columns) if regular else None


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 13, 24])
def test_a_dense_system_is_solved_with_pivoting(size):
    random = np.random.default_rng(size)
    matrix = random.standard_normal((size, size)) * (1 - np.eye(size) if size > 1 else 1)
    b, x = Floats.zeros(padded(size)), Floats.zeros(padded(size))
    b.numpy[:size] = random.standard_normal(size)
    for multiply, operator in ((dense.multiply, matrix), (dense.multiply_transposed, matrix.T)):
        build(multiply)(inverted(matrix), padded(size), b, x)
        assert_allclose(operator @ x.numpy[:size], b.numpy[:size], atol=1e-12)


@pytest.mark.parametrize("corner", [4, math.nan, math.inf])
def test_a_singular_dense_system_is_reported(corner):
    assert inverted(np.array([[1, 2], [2, corner]])) is None
