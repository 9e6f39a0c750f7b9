"""Patterns that are too large to list, and windows that the mode picks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import diffsl_lab as dl

BACKENDS = pytest.mark.parametrize("backend", ["llvm", "interpreter"])


@pytest.mark.parametrize(
    ("term", "truth"),
    [
        ("W_ij * (h_j - h_i)", lambda a, b: b - a),
        ("h_j * h_i * W_ij", lambda a, b: a * b),
        ("-(h_i * h_j + h_i) / 2 * W_ij", lambda a, b: -(a * b + a) / 2),
        ("W_ij * exp(h_i * h_j - h_j)", lambda a, b: np.exp(a * b - b)),
    ],
)
def test_a_sparse_factor_bounds_the_work_on_vectors_with_gaps(term, truth):
    n = 30_000
    links = sparse.diags([np.ones(n - 1)] * 2, [-1, 1]).tocoo()
    text = f"W_ij {{ {{{{W}}}} }} u_i {{ (0:{n}): 1 }} h_i {{ (2:{n}): u_i[2:{n}] }}"
    model = dl.compile(f"{text} F_i {{ {term} }}", data={"W": links})
    u = np.random.default_rng(0).random(n)
    h = np.r_[0, 0, u[2:]]
    expected = np.bincount(links.row, truth(h[links.row], h[links.col]))
    assert_allclose(model.rhs(0, u), expected, atol=1e-14)


@BACKENDS
def test_an_outer_sum_keeps_its_structural_zeros(backend):
    model = dl.compile(
        """u_i { (0:3): 1 } a_i { (1): 2, (2): 0 } b_i { (2): 5 }
        P_ij { (a_i + b_j) * log(u_i - u_j) } Q_ij { a_i * b_j * log(u_i - u_j) } F_i { u_i }""",
        backend=backend,
    )
    with np.errstate(all="ignore"):
        logs = np.log(np.subtract.outer([3, 4, 1], [3, 4, 1]))
        for name, join in (("P", np.add), ("Q", np.multiply)):
            weights = join.outer([0, 2, 0], [0, 0, 5])
            expected = np.where(weights != 0, weights * logs, 0)
            assert_allclose(model.tensor(name, u=[3, 4, 1]), expected)


@BACKENDS
def test_the_mode_picks_a_window_whatever_the_others_hold(backend):
    model = dl.compile(
        """u_i { (0:4): 1 } s_i { (1): 3, (4): 7 } stop_i { u_i[0:3] }
        F_i { u_i[N:N + 2] * u[N], s_i[2 * N + 1 - N % 2 - N / 2], u_j[N:N + 2] }""",
        backend=backend,
    )
    u = np.array([2, 3, np.nan, np.inf])
    assert_array_equal(model.rhs(0, u), [4, 6, 3, 5])
    assert_array_equal(model.jvp(0, u, [1, 1, 1, 1]), [4, 5, 0, 2])
    assert_array_equal(model.vjp(0, u, [1, 1, 1, 1]), [8, 3, 0, 0])
    assert_array_equal(model.rhs(0, [np.nan, np.inf, 2, 3], N=2), [4, 6, 7, 5])


def test_the_code_for_a_table_of_doses_does_not_grow_with_it():
    text = """T_i { {{T}} } D_i { {{D}} } u_i { (0:5): x = 1 } F_i { -x_i } stop_i { t - T_i }
    reset_i { x_i + D_i[5 * N:5 * N + 5] }"""
    short, long = (
        dl.compile(text, data={"T": np.arange(count), "D": np.arange(5 * count)})
        for count in (50, 5000)
    )
    assert len(long.ir("reset").splitlines()) == len(short.ir("reset").splitlines())
    assert_array_equal(long.reset(0, np.zeros(5), N=4321), 5 * 4321 + np.arange(5))


def test_two_dots_are_a_range_for_reading_a_vector(tmp_path):
    (tmp_path / "a.tns").write_text("3 7\n1 5\n")
    model = dl.compile(f"a_i {{ (0..3): read('{tmp_path / 'a.tns'}') }} u {{ 1 }} F {{ u }}")
    assert_array_equal(model.tensor("a"), [5, 0, 7])


@pytest.mark.parametrize("header", ["in_ij", "in = [A] A_ij"])
def test_the_label_of_a_diagonal_of_inputs_leaves_out_the_rest_of_its_box(header):
    blocks = "{ (0..2, 0..2): a = 1, (0, 1): b = 2, (1, 0): 3 }"
    model = dl.compile(header + blocks + "u_i { 1, 10 } F_i { a_ij * u_j }")
    assert model.param_names[:2] == ["a[0]", "b"]
    assert_array_equal(model.rhs(0, [1, 10], {"a": [5, 7]}), [5, 70])
    assert_array_equal(model.tensor("a"), np.eye(2))
    by_inputs = model.jacobian(0, [1, 10], wrt="params").toarray()
    assert_array_equal(by_inputs, [[1, 0, 0, 0], [0, 0, 0, 10]])


def test_a_vector_from_python_fills_a_diagonal(tmp_path):
    model = dl.compile("D_ij { (0..2, 1..3): {{v}} } u { 1 } F { u }", data={"v": [4, 5]})
    model.save(tmp_path / "model.ds")
    for each in (model, dl.load(tmp_path / "model.ds")):
        assert_array_equal(each.tensor("D"), [[0, 4, 0], [0, 0, 5]])


def test_a_gap_that_the_mode_picks_is_plus_zero():
    model = dl.compile("a_i { (1): 1 } u { 1 } F { copysign(1, a[N]) } stop_i { u, u }")
    assert model.rhs(0, [1]) == [1]


def test_the_sign_of_a_function_of_time_keeps_a_nan():
    model = dl.compile("u { 1 } F { sign(log(t)) }")
    assert_array_equal([model.rhs(t, [1])[0] for t in (-1, 0.5, 1, 2)], [np.nan, -1, 0, 1])
