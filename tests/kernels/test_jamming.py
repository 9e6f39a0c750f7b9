"""Dense products give the same bits when several rows are taken at once."""

import math

import numpy as np
import pytest

import diffsl_lab as dl
from benchmarks.problems import scalable
from diffsl_lab.kernels.jamming import jam_rows


@pytest.mark.parametrize("width", [17, 18])
def test_a_network_and_its_jacobian_keep_their_bits(width):
    model, x = dl.compile(scalable.neural_ode(width), threads=1), np.array([0.3, -0.7])
    p = np.random.default_rng(width).normal(0, 0.3, scalable.neural_ode_nparams(width))
    before = model.rhs(0.0, x, p), model.jacobian(0.0, x, p).toarray()
    compiled = model._core.compiled
    for linked in list(compiled._linked.values()):
        linked.account(math.inf)
    np.testing.assert_array_equal(model.rhs(0.0, x, p), before[0])
    np.testing.assert_array_equal(model.jacobian(0.0, x, p).toarray(), before[1])

    loops = compiled.programs.program("rhs", "jacobian")
    largest = jam_rows(max(loops, key=lambda loop: loop.nest.points))
    assert len(largest.stores) > 1
    assert all(access.table is None for access in largest.accesses())
