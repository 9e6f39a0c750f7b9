"""A batch's gradients by forward sensitivities, where its model can run on lanes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.bridges.batches import BatchSolver

GROWTH = "in_i { k = 1, a = 2 } u_i { x = a, y = 1 } F_i { k * x * x, -y } out_i { x, sqrt(x - a) }"
T = np.array([0.0, 0.1, 0.2])


def test_they_need_no_adjoint_and_match_a_closed_form(monkeypatch):
    core = dl.compile(GROWTH)._core
    monkeypatch.setattr(core.solver, "pullback", None)
    batches = BatchSolver(core, T, {"method": "tsit5", "rtol": 1e-10, "atol": 1e-12})
    a, k = values = np.array([[1.0, 2, 3, 1.5], [0.5, 1, 9, 1]])
    by_output = np.zeros((4, 2, 3))
    by_output[:3, 0, -1] = 1  # The square root's slope is infinite at first, but does not count.
    with pytest.warns(RuntimeWarning, match="1 of 4 solves failed"):
        found = batches.gradients(np.array([1, 0]), values.T, by_output)
    square = (1 - k * a * 0.2) ** -2
    assert_allclose(found[:2], np.transpose([square, 0.2 * a * a * square])[:2], rtol=1e-8)
    assert np.isnan(found[2]).all() and not found[3].any()
