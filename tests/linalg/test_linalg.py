"""The linear solvers, called as native code calls them, against residuals and dense NumPy."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import splu

from diffsl_lab import linalg
from diffsl_lab.linalg import (
    NEEDS_MEMORY,
    OK,
    SINGULAR,
    matching,
    minimum_fill,
    pivoting,
    sparse,
    tridiagonal,
)
from diffsl_lab.linalg import copies as side_by_side
from diffsl_lab.linalg.ordering import find_ordering
from diffsl_lab.linalg.pattern import Pattern, narrow
from diffsl_lab.linalg.tree import elimination_tree
from diffsl_lab.native import Floats, using
from diffsl_lab.threads import Team


class Caller:
    def __init__(self, plan, **options):
        self.workspace = plan.workspace(**options)
        self.factors, self.pauses = self.workspace.factors, 0
        self.reset()

    def reset(self, team=0):
        self.factors.reset(self.factors.address, team)

    def factor_once(self, a):
        return self.factors.factor(self.factors.address, a.data)

    def factor(self, a):
        while (status := self.factor_once(a)) == NEEDS_MEMORY:
            self.pauses += 1
            self.workspace.grow()
        return status

    def solve(self, b, transposed=False):
        fenced = np.concatenate([np.full(16, 7.0), b, np.full(16, 7.0)])
        code = self.factors.solve_transposed if transposed else self.factors.solve
        code(self.factors.address, fenced[16:])
        assert (fenced[:16] == 7).all()
        assert (fenced[-16:] == 7).all()
        return fenced[16:-16]

    def check(self, a, tolerance=1e-13):
        """Factorise, and require a small backward error both ways round."""
        assert self.factor(a) == OK
        b = np.cos(np.arange(a.shape[0]))
        for matrix, transposed in ((a, False), (a.T, True)):
            x = self.solve(b, transposed)
            assert abs(matrix @ x - b).max() <= tolerance * (abs(matrix) @ abs(x)).max()


def shape(matrix):
    pattern = sp.csr_array(matrix, dtype=float)
    pattern.eliminate_zeros()
    pattern.sort_indices()
    return pattern


def plan_for(a):
    return linalg.plan(a.shape[0], a.indptr.astype(np.int64), a.indices.astype(np.int64))


def pattern_of(a):
    return Pattern(a.shape[0], narrow(a.indptr), narrow(a.indices))


def rows_of(a):
    return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))


def filled(pattern, seed=0, diagonal=None):
    """Random values, with a diagonal that is dominant or else of about the size given."""
    a = pattern.copy()
    a.data = np.random.default_rng(seed).normal(size=a.nnz)
    on = a.indices == rows_of(a)
    a.data[on] = (
        (1 + abs(a).sum(axis=1))[a.indices[on]] if diagonal is None else a.data[on] * diagonal
    )
    return a


def line(n):
    return sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))


def ring(n):
    return line(n) + sp.eye_array(n, k=n - 1) + sp.eye_array(n, k=1 - n)


def grid(m, side=line):
    return sp.kronsum(side(m), side(m))


def arrow(n):
    return sp.block_array([[np.ones((1, 1)), np.ones((1, n))], [np.ones((n, 1)), sp.eye_array(n)]])


def copies(block, number):
    return sp.kron(block, sp.eye_array(number), format="csr")


def scattered(n, per_row, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(n, size=(2, int(n * per_row)))
    return sp.coo_array((np.ones(len(rows)), (rows, columns)), shape=(n, n)) + sp.eye_array(n)


KINETICS = np.array([[1, 1, 1], [1, 1, 1], [0, 1, 1]])
NO_DIAGONAL = np.array([[0, 1, 0, 1], [0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 1, 0]])
PATTERNS = {
    "even line": ("tridiagonal", line(40)),
    "odd line": ("tridiagonal", line(41)),
    "broken line": ("tridiagonal", sp.block_diag([line(19), np.tril(line(12).toarray()), [[1]]])),
    "ring": ("sparse", ring(50)),
    "arrow": ("sparse", arrow(300)),
    "grid": ("sparse", grid(23)),
    "two species on a torus": ("sparse", sp.kronsum(grid(12, ring), np.ones((2, 2)))),
    "cube": ("sparse", sp.kronsum(grid(8), line(8))),
    "blocks": ("sparse", sp.block_diag([np.ones((k, k)) for k in range(1, 26)])),
    "full": ("sparse", np.ones((133, 133))),
    "full, through LAPACK": ("lapack", np.ones((90, 90))),
    "few copies": ("copies", copies(KINETICS, 9)),
    "many copies": ("copies", copies(KINETICS, 301)),
    "copies of a grid": ("copies", copies(grid(5), 35)),
    "uneven copies": ("sparse", copies(KINETICS, 20) + sp.coo_array(([1], ([47], [7])), (60, 60))),
}


@pytest.fixture(scope="module", params=PATTERNS)
def case(request):
    kind, matrix = PATTERNS[request.param]
    pattern = shape(matrix)
    with pytest.MonkeyPatch.context() as patch:
        if kind == "lapack":  # At its real sizes LAPACK uses threads, and crawls on a busy machine.
            patch.setattr("diffsl_lab.linalg.choice._SMALLEST_FOR_LAPACK", 0)
        plan = plan_for(pattern)
    assert plan.kind == kind
    return pattern, plan


def test_dominant_matrices_match_numpy_without_asking_for_memory(case):
    pattern, plan = case
    caller, b = Caller(plan), np.sin(np.arange(pattern.shape[0]))
    for seed in range(2):
        a = filled(pattern, seed)
        assert caller.factor_once(a) == OK
        for dense, transposed in ((a.toarray(), False), (a.toarray().T, True)):
            expected = np.linalg.solve(dense, b)
            np.testing.assert_allclose(caller.solve(b, transposed), expected, rtol=0, atol=1e-14)


def test_pivots_that_degrade_are_replaced(case):
    pattern, plan = case
    caller = Caller(plan)
    for seed, diagonal in enumerate([None, 1.0, 1e-3, 1e-14, 1e-14, 1e-9, None, 1.0, None]):
        a = filled(pattern, seed, diagonal)
        # Pivots need not be the largest in their rows, so errors may grow somewhat.
        caller.check(a, tolerance=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("diagonal", [None, 1e-14], ids=["fixed", "pivoting"])
def test_a_value_that_is_not_finite_is_singular_and_leaves_no_trace(case, bad, diagonal):
    pattern, plan = case
    caller, good = Caller(plan), filled(pattern, diagonal=diagonal)
    for _ in range(2):
        caller.factor(good)
    for entry in np.linspace(0, pattern.nnz - 1, 7).astype(int):
        a = good.copy()
        a.data[entry] = bad
        assert caller.factor(a) == SINGULAR
    caller.check(good, tolerance=1e-10)
    assert not np.isfinite(caller.solve(np.full(pattern.shape[0], bad))).any()
    caller.check(good, tolerance=1e-10)


@pytest.mark.parametrize("along", ["row", "column"])
def test_a_line_of_zeros_is_singular(case, along):
    pattern, plan = case
    caller = Caller(plan)
    for position in (0, pattern.shape[0] // 2, pattern.shape[0] - 1):
        a = filled(pattern)
        a.data[(rows_of(a) if along == "row" else a.indices) == position] = 0
        assert caller.factor(a) == SINGULAR
    caller.check(filled(pattern))


def test_a_reset_forgets_earlier_pivots(case):
    pattern, plan = case
    b = np.sin(np.arange(pattern.shape[0]))

    def run(caller, seeds):
        caller.reset()
        solutions = []
        for seed in seeds:
            assert caller.factor(filled(pattern, seed, 1e-12 if seed % 2 else 1.0)) == OK
            solutions.append(caller.solve(b))
        return solutions

    used = Caller(plan)
    run(used, [5, 7])
    np.testing.assert_array_equal(run(used, [0, 1, 3, 2]), run(Caller(plan), [0, 1, 3, 2]))


@pytest.mark.parametrize("diagonal", [None, 1e-14], ids=["fixed", "pivoting"])
@pytest.mark.parametrize("name", ["odd line", "ring", "many copies", "grid"])
def test_optimising_midway_changes_no_bits(name, diagonal, monkeypatch):
    monkeypatch.setattr("diffsl_lab.linalg.factors.is_built", lambda *_, **__: False)
    monkeypatch.setattr("diffsl_lab.linalg.choice._MOST_WORK_UNOPTIMISED", np.inf)
    a = filled(shape(PATTERNS[name][1]), diagonal=diagonal)
    plan, b = plan_for(a), np.sin(np.arange(a.shape[0]))
    quick, best = Caller(plan, optimised=False), Caller(plan)
    assert quick.factors.solve.address != best.factors.solve.address
    assert quick.factor(a) == best.factor(a) == OK
    np.testing.assert_array_equal(quick.solve(b), best.solve(b))
    quick.workspace.optimise()
    assert quick.factors.solve.address == best.factors.solve.address
    np.testing.assert_array_equal(quick.solve(b), best.solve(b))


def test_the_scale_of_an_equation_does_not_matter(case):
    pattern, plan = case
    caller, a, b = Caller(plan), filled(pattern), np.ones(pattern.shape[0])
    assert caller.factor(a) == OK
    expected = caller.solve(b)
    scale = 2.0 ** np.random.default_rng(0).integers(-60, 60, len(b))
    a.data *= scale[rows_of(a)]
    assert caller.factor_once(a) == OK
    np.testing.assert_array_equal(caller.solve(b * scale), expected)


def test_badly_scaled_unknowns_are_solved_each_to_its_own_size(case):
    pattern, plan = case
    caller, a = Caller(plan), filled(pattern)
    scale = 10.0 ** np.random.default_rng(0).uniform(-3, 3, pattern.shape[0])
    a.data /= scale[a.indices]
    assert caller.factor(a) == OK
    np.testing.assert_allclose(caller.solve(a @ scale), scale, rtol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_patterns_with_their_equations_out_of_order(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(25, 260))
    order = np.arange(n)
    moved = rng.choice(n, int(n * rng.choice([0, 0.1, 1])), replace=False)
    order[np.sort(moved)] = moved
    pattern = shape(scattered(n, rng.choice([0.3, 1, 2, 5]), seed))
    caller = Caller(plan_for(shape(pattern[order])))
    for diagonal in (None, 1.0, 0.01, None):
        caller.check(shape(filled(pattern, seed, diagonal)[order]), tolerance=1e-10)


@pytest.mark.parametrize(
    "matrix",
    [
        copies(NO_DIAGONAL, 150),
        sp.block_array([[grid(9), sp.eye_array(81, 20)], [sp.eye_array(20, 81), None]]),
        np.eye(30)[::-1],
    ],
    ids=["copies", "constraints", "reversed"],
)
def test_structural_zeros_on_the_diagonal_need_no_pivoting(matrix):
    a = shape(matrix)
    a.data = np.random.default_rng(0).uniform(1, 2, a.nnz)
    a.data[a.indices == rows_of(a)] += 8
    caller = Caller(plan_for(a))
    caller.check(a, tolerance=1e-11)
    assert caller.pauses == 0


@pytest.mark.parametrize("matrix", [np.zeros((30, 30)), np.eye(30, k=1), np.eye(30)[[0] * 30]])
def test_a_pattern_of_too_low_a_rank_is_singular(matrix):
    assert Caller(plan_for(shape(matrix))).factor(shape(matrix)) == SINGULAR


def test_lapack_may_have_64_bit_integers(monkeypatch):
    """SciPy's wheels have 32, so a stand-in reads and writes whole words as another build would."""
    word, floats = ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_double)
    size, view, seen = 30, np.ctypeslib.as_array, []

    @ctypes.CFUNCTYPE(None, word, word, floats, word, word, word)
    def dgetrf(m, n, a, lda, pivots, info):
        seen.append((m[0], n[0], lda[0]))
        matrix = view(a, (size, size)).T
        matrix[:], view(pivots, (size,))[:], info[0] = scipy.linalg.lapack.dgetrf(matrix)

    @ctypes.CFUNCTYPE(None, ctypes.c_char_p, word, word, floats, word, word, floats, word, word)
    def dgetrs(letter, n, count, a, lda, pivots, b, ldb, info):
        seen.append((n[0], lda[0], ldb[0] * count[0]))
        factors, x = (view(a, (size, size)).T, view(pivots, (size,))), view(b, (size,))
        x[:], info[0] = scipy.linalg.lapack.dgetrs(*factors, x, letter[:1] == b"T")

    routines = {"dgetrf": dgetrf, "dgetrs": dgetrs}
    monkeypatch.setattr(
        "diffsl_lab.linalg.lapack._routine",
        lambda name: ctypes.cast(routines[name], ctypes.c_void_p).value,
    )
    monkeypatch.setattr("diffsl_lab.linalg.choice._SMALLEST_FOR_LAPACK", 0)
    pattern = shape(np.ones((size, size)))
    Caller(plan_for(pattern)).check(filled(pattern, diagonal=1e-3))
    assert seen == [(size, size, size)] * 3


def test_a_large_full_matrix_goes_to_lapack():
    a = filled(shape(np.ones((800, 800))), diagonal=1.0)
    plan = plan_for(a)
    assert plan.kind == "lapack"
    Caller(plan).check(a)


def test_memory_grows_with_the_fill_and_is_kept():
    a = filled(shape(grid(40)), diagonal=1e-14)
    caller = Caller(plan_for(a))
    caller.check(a, tolerance=1e-10)
    assert caller.pauses >= 3
    caller.reset()
    # It may still pause, but must finish with what it has.
    assert OK in (caller.factor_once(a) for _ in range(10))


def test_a_long_factorisation_pauses_and_can_be_abandoned():
    a = filled(shape(sp.kronsum(grid(22), line(22))))
    caller = Caller(plan_for(a))
    assert caller.factor_once(filled(a, seed=1)) == NEEDS_MEMORY
    caller.reset()
    caller.check(a)
    assert caller.pauses >= 1


def test_a_dense_row_and_column_cause_no_fill_even_when_pivoting():
    a = filled(shape(arrow(100_000)))
    caller = Caller(plan_for(a))
    caller.check(a, tolerance=1e-12)
    a.data[a.indices == 0] *= 100  # Its column is now the largest in most rows...
    a.data[-1] = 0  # ...and one of them has no other pivot.
    caller.check(a, tolerance=1e-10)
    assert caller.pauses == 1


def test_threads_change_no_bits():
    a = filled(shape(copies(KINETICS, 20_001)))
    plan, b = plan_for(a), np.sin(np.arange(a.shape[0]))
    assert plan.threaded

    def run(threads):
        caller = Caller(plan)
        with Team(threads) as team:
            caller.reset(team.address)
            caller.check(a)
            return caller.solve(b), caller.solve(b, transposed=True)

    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(run, [1, 2, 5]):
            np.testing.assert_array_equal(result, run(1))


@pytest.mark.parametrize("matrix", [grid(50), grid(30, ring), sp.kronsum(grid(10), line(10))])
def test_the_ordering_fills_about_as_little_as_superlu(matrix):
    a = filled(shape(matrix))
    ordering = find_ordering(pattern_of(a))
    ours = elimination_tree(ordering.earlier).border.sum() + a.shape[0]
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    assert ours == splu(a[ordering.rows][:, ordering.rows].tocsc(), "NATURAL", **options).L.nnz
    assert ours < 1.1 * splu(a.tocsc(), "MMD_AT_PLUS_A", **options).L.nnz


@pytest.mark.parametrize("seed", range(6))
def test_the_analysis_stays_in_bounds_and_finds_the_structural_rank(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    a = shape(rng.random((70, 70)) < 0.02 * (seed + 1))
    compiled = find_ordering(pattern_of(a))
    for module in (matching, minimum_fill):  # CPython checks every index.
        monkeypatch.setattr(module, "build", lambda function, level: function)
    ordering = find_ordering(pattern_of(a))
    np.testing.assert_array_equal(ordering[:2], compiled[:2])
    assert sorted(ordering.rows) == sorted(ordering.columns) == list(range(70))
    assert a.toarray()[ordering.rows, ordering.columns].sum() == structural_rank(a)


@pytest.mark.parametrize(
    ("module", "matrix", "diagonal"),
    [
        (tridiagonal, line(26), None),
        (side_by_side, copies(NO_DIAGONAL + np.eye(4, k=2), 21), None),
        (sparse, sp.block_diag([grid(4), np.ones((26, 26))]) + line(42), None),
        (sparse, grid(15), None),
        (pivoting, grid(6), 1e-14),
    ],
)
def test_the_kernels_stay_in_bounds_under_cpython(module, matrix, diagonal, monkeypatch):
    a = filled(shape(matrix), diagonal=diagonal)
    caller, b = Caller(plan_for(a)), np.sin(np.arange(a.shape[0]))
    assert caller.factor(a) == OK
    expected = [caller.solve(b), caller.solve(b, transposed=True)]
    job = caller.factors.pivoting if diagonal else caller.factors.fixed
    # Python's own record knows the lengths of its arrays; one made from an address does not.
    monkeypatch.setattr(type(job), "at", lambda address: job)
    with using({sparse._WITH_SUPERNODES: 1}):
        module._reset(job.address, 0)
        module._factor(job.address, Floats(a.data))
        for solve, solution in zip(
            (module._solve, module._solve_transposed), expected, strict=True
        ):
            x = b.copy()
            solve(job.address, Floats(x))
            np.testing.assert_array_equal(x, solution)


def test_swapped_blocks_of_constraints_pivot_on_the_stencil_centre():
    laplacian, one = grid(20) - 7 * sp.eye_array(400), sp.eye_array(400)
    a = shape(sp.block_array([[None, laplacian], [laplacian, 0.1 * one]]))
    caller = Caller(plan_for(a))
    caller.check(a)
    assert caller.pauses == 0


def test_only_large_full_matrices_import_scipy_and_small_ones_import_nothing():
    script = """
import sys
import numpy as np
from diffsl_lab import linalg

def full(n):
    return linalg.plan(n, np.arange(n + 1) * n, np.tile(np.arange(n), n))

assert full(3).kind == "dense"
assert "diffsl_lab.linalg.choice" not in sys.modules
full(100).workspace()
assert "scipy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
