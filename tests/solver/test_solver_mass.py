"""Mass matrices of every rank and shape, against the matrix exponential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import diffsl_lab as dl
from diffsl_lab.solver.algebra import rank

LINEAR = """
B_ij { {{mass}} } A_ij { {{jacobian}} }
u_i { {{start}} } dudt_i { (0:{{n}}): d = 0 }
M_i { B_ij * d_j } F_i { A_ij * u_j }
"""
TWO = "u_i { x = %s, z = %s } dudt_i { dx = 0, dz = 0 } M_i { %s } F_i { %s }"


def chain(n):
    """Capacitors in a row, none of them grounded."""
    edges = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(n - 1, n))
    return (edges.T @ sparse.diags_array(np.linspace(1, 3, n - 1)) @ edges).toarray()


def low_rank(n, kept):
    factor = np.random.default_rng(n).standard_normal((n, kept))
    return factor @ factor.T


MASSES = {
    "regular": low_rank(6, 9),
    "low rank": low_rank(6, 3),
    "zero rows": np.diag([1.0, 0, 2, 0, 0, 3]),
    "zero": np.zeros((3, 3)),
    "chain": chain(40),
    "many blocks": linalg.block_diag(*[chain(2), chain(3), np.eye(1), np.zeros((1, 1))] * 12),
    "regular and sparse": chain(70) + np.eye(70),
}


@pytest.mark.parametrize("name", MASSES)
def test_a_linear_system_keeps_its_charges_and_then_follows_the_exponential(name):
    mass = MASSES[name]
    n = len(mass)
    jacobian = -np.eye(n) - 0.3 * chain(n) + 0.1 * np.eye(n, k=1)
    start = np.cos(np.arange(n))
    data = {"mass": sparse.csr_array(mass), "jacobian": sparse.csr_array(jacobian)}
    model = dl.compile(LINEAR, data={**data, "start": start, "n": n})
    null = linalg.null_space(mass)
    settle = np.eye(n) - null @ np.linalg.solve(null.T @ jacobian @ null, null.T @ jacobian)
    flow = linalg.expm(settle @ np.linalg.pinv(mass, 1e-10) @ jacobian)
    expected = np.stack([settle @ start, flow @ settle @ start], axis=1)
    assert_allclose(model.solve([0, 1], rtol=1e-9, atol=1e-11).y, expected, atol=1e-7)


@pytest.mark.parametrize("blocks", [[60], [30, 50], [45, 45, 2]])
def test_the_rank_of_large_blocks_is_found_without_dense_elimination(monkeypatch, blocks):
    monkeypatch.setattr(rank, "_MOST_DENSE_WORK", 100)
    matrix = linalg.block_diag(*map(chain, blocks), chain(20) + np.eye(20))
    rows, columns = np.nonzero(matrix)
    found = rank.find_rank(len(matrix), rows, columns, matrix[rows, columns])
    assert found.rows.sum() == found.columns.sum() == len(matrix) - len(blocks)
    assert np.linalg.cond(matrix[found.rows][:, found.columns]) < 1e6


def test_with_too_few_zero_columns_the_states_of_the_zero_rows_move():
    model = dl.compile(TWO % (1, 5, "dx + dz, 0", "-x, z - 2 * x"))
    assert_allclose(model.solve([0, 3], rtol=1e-9).y, np.outer([1, 2], [1, 1 / np.e]), rtol=1e-6)


@pytest.mark.parametrize(
    ("guess", "constraint", "root"),
    [
        (0, "z * z - 4 * x", 2),
        (0, "log(z) - x", np.e),
        (5, "arctan(z - x)", 1),
        (0, "1e-12 * exp(z / 0.026) - x", 0.026 * np.log(1e12)),
        (2, "1e-12 * exp(z / 0.026) - x", 0.026 * np.log(1e12)),
        (1, "1e-20 * (z - 1e8 * x)", 1e8),
    ],
)
def test_the_start_is_found_from_a_poor_guess(guess, constraint, root):
    model = dl.compile(TWO % (1, guess, "dx, 0", f"-x, {constraint}"))
    assert_allclose(model.solve([0, 0.1]).y[:, 0], [1, root], rtol=1e-7)


def test_the_rank_follows_the_inputs():
    model = dl.compile("in { a = 0 }" + TWO % (1, 0, "dx + a * dz, a * dx + dz", "-x, -z"))
    for a, start in [(0, [1, 0]), (1, [0.5, 0.5]), (0.5, [1, 0]), (1, [0.5, 0.5])]:
        together, apart = np.exp(-1 / (1 + a)), np.exp(-1 / (1 - a)) if a < 1 else 0
        expected = np.array([start, [(together + apart) / 2, (together - apart) / 2]]).T
        assert_allclose(model.solve([0, 1], [a], rtol=1e-9).y, expected, atol=1e-7)


def test_the_rank_follows_the_mode():
    model = dl.compile(
        TWO % (1, 0, "dx, (1 - N) * dz", "-x, x - z") + "stop_i { 1, t - 1 } reset_i { x, z }"
    )
    exact = np.exp([[-0.5, -2], [-0.5, -2]]) * [[1, 1], [0.5, 1]]
    assert_allclose(model.solve([0.5, 2], rtol=1e-9).y, exact, rtol=1e-6)


@pytest.mark.parametrize("rtol", [1e-2, 1e-3, 7e-4, 1e-4])
def test_a_diode_is_solved_at_loose_tolerances(rtol):
    current = "1e-9 * (exp((z - x) / 0.05) - 1)"
    rates = f"{current} - x / 1000, (5 * sin(314 * t) - z) / 10 - {current}"
    model = dl.compile(TWO % (0, 0, "1e-4 * dx, 0", rates))
    exact = model.solve([0.06], rtol=1e-8).y
    assert_allclose(model.solve([0.06], rtol=rtol, atol=rtol).y, exact, atol=50 * rtol)


def test_a_rectifier_is_right_at_loose_and_tight_tolerances():
    model = dl.compile("""
        in { a = 5 } u_i { x = 0, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { 1e-4 * dx, 0 }
        diode { 1e-9 * (exp((z - x) / 0.05) - 1) } out { x }
        F_i { diode - x / 1000, (a * sin(314 * t) - z) / 10 - diode }
    """)
    for a in (4, 8, 9, 16, 21, 30):
        tight = model.solve([0.2], [a], rtol=1e-8, atol=1e-10)
        assert_allclose(model.solve([0.2], [a], rtol=0.1).y, tight.y, rtol=0.1)
