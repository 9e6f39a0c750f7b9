"""The transcendental functions, against mpmath and against C's special values."""

import ctypes
import itertools
import math
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from diffsl_lab import jit
from diffsl_lab.codegen import maths
from diffsl_lab.codegen.maths import constants
from diffsl_lab.codegen.maths.catalogue import arity
from ptxas import assemble

EXACT = {name: getattr(mp, name.replace("arc", "a"), None) for name in maths.NAMES}
EXACT |= {"sigmoid": lambda x: 1 / (1 + mp.exp(-x)), "pow": mp.power}
OTHER = {name: getattr(np, name, None) for name in maths.NAMES}
OTHER |= {"erf": scipy.special.erf, "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x))}

EDGES = [0.0, 5e-324, 1e-310, sys.float_info.min, 1e-160, 1e-9, 2.0**-53, 0.5, 1.0, 2.0, 3.0, 20.0]
EDGES += [40.0, 708.0, 709.782712893384, 710.4758600739439, 745.1332191019411, 746.0, 2.0**20]
EDGES += [2.0**51, 2.0**52 + 1, 2.0**53, 1e150, sys.float_info.max, math.inf, math.nan]
SPECIAL = np.array(EDGES + [-edge for edge in EDGES])


@pytest.fixture(autouse=True)
def _precise_and_quiet():
    with mp.workprec(120), np.errstate(all="ignore"):
        yield


def arguments(name, n):
    """Return about 9n arguments: from the whole range, and from where accuracy is at risk."""
    random = np.random.default_rng(maths.NAMES.index(name))

    def spread(lowest, highest):
        return random.choice([-1.0, 1.0], n) * 2 ** random.uniform(lowest, highest, n)

    x = np.concatenate(
        [
            *(spread(*powers) for powers in [(-1074, 1024), (-58, 22), (-3, 2), (2, 6)]),
            *(1 + spread(*powers) for powers in [(-53, -8), (-10, -6)]),
            -1 + spread(-53, 0),
            random.uniform(700, 750, n) * random.choice([-1, 1], n),
            np.round(spread(0, 21)) * (math.pi / 2),
            *(np.nextafter(SPECIAL, towards) for towards in (-math.inf, SPECIAL, math.inf)),
        ]
    )
    random.shuffle(x)
    x = x[: len(x) // 4 * 4]
    if name != "pow":
        # mpmath has no -0, which `arctan2` tells from 0.
        return [x] if arity(name) == 1 else [np.where(x == 0, 1, x), np.roll(x, 1) + 0.0]
    whole_range = random.uniform(-750, 750, len(x)) / np.log(abs(x))
    y = np.where(random.random(len(x)) < 0.7, whole_range, random.uniform(-4, 4, len(x)))
    return [x, np.where((x < 0) & (random.random(len(x)) < 0.9), np.round(y), y)]


def error_in_ulps(name, value, point):
    exact = EXACT[name](*map(mp.mpf, point))
    if math.isinf(value) and math.isinf(float(exact)):
        return 0.0
    exponent = max(mp.frexp(exact)[1], -1021) if exact else -1021
    return float(abs(mp.ldexp(exact - value, 53 - exponent)))


@pytest.mark.parametrize("name", maths.NAMES)
def test_values_are_within_two_ulp(name):
    inputs = arguments(name, 300)
    values, other = maths.apply(name, *inputs), OTHER[name](*inputs)
    finite = np.isfinite(other)
    np.testing.assert_array_equal(values[~finite], other[~finite])
    checked = finite & np.isfinite(inputs).all(axis=0)
    if name in ("exp", "expm1", "sigmoid", "tanh", "pow"):  # mpmath labours over exp(1e300).
        beyond = abs(inputs[0] if name != "pow" else inputs[1] * np.log(abs(inputs[0]))) > 1e4
        np.testing.assert_array_equal(values[beyond], other[beyond])
        checked &= ~beyond
    rows = np.column_stack([values, *inputs])[checked].tolist()
    assert len(rows) > 500
    errors = np.array([error_in_ulps(name, value, point) for value, *point in rows])
    assert errors.max() <= 2, rows[errors.argmax()]


@pytest.mark.parametrize("name", maths.NAMES)
def test_zeros_infinities_and_nans_are_those_of_c(name):
    inputs = np.meshgrid(SPECIAL, SPECIAL) if arity(name) == 2 else [SPECIAL]
    values, other = maths.apply(name, *inputs), OTHER[name](*inputs)
    # NumPy is a few ulp off in places; subnormal results may differ in their last bit.
    np.testing.assert_allclose(values, other, rtol=1e-14, atol=5e-324)
    assert (np.signbit(values) == np.signbit(other))[~np.isnan(other)].all()


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles_are_reduced_exactly(name):
    # The first is the double closest to a multiple of π/2; the rest reach each row of the table.
    angles = [6381956970095103 * 2.0**797, *(math.pi * 2.0**k for k in range(19, 1023, 3))]
    values = maths.apply(name, angles).tolist()
    assert max(error_in_ulps(name, y, [x]) for x, y in zip(angles, values, strict=True)) < 1


def test_results_that_a_double_can_hold_are_exact():
    base, exponent = np.meshgrid(np.arange(-20.0, 21), np.arange(13))
    expected = base.astype(int) ** exponent
    np.testing.assert_array_equal(maths.apply("pow", base, exponent), expected)
    n = np.arange(1.0, 2000)
    np.testing.assert_array_equal(maths.apply("pow", n * n, 0.5), n)
    np.testing.assert_array_equal(maths.apply("pow", n / 7, 1), n / 7)
    np.testing.assert_array_equal(maths.apply("log10", [10.0**k for k in range(23)]), range(23))
    assert maths.apply("log", maths.apply("exp", 1)) == 1
    assert maths.apply("hypot", [3, 3e300, 0], [4, 0, 5e-324]).tolist() == [5, 3e300, 5e-324]
    assert maths.apply("sigmoid", [-900, 0, 900]).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("name", "lowest"), [("tanh", -1), ("sin", -1), ("cos", -1), ("sigmoid", 0)]
)
def test_bounded_functions_keep_their_bounds(name, lowest):
    peaks = np.add.outer(np.arange(-9, 10) * (math.pi / 2), np.linspace(-3e-8, 3e-8, 999))
    values = maths.apply(name, np.append(np.linspace(-50, 50, 500_000), peaks))
    assert values.min() >= lowest
    assert values.max() == 1


def caller(name, lanes):
    """Return IR for a function that maps `name` over arrays, `lanes` entries at a time."""
    kind = "double" if lanes == 1 else f"<{lanes} x double>"
    listed = f"{kind} %x, {kind} %y" if arity(name) == 2 else f"{kind} %x"
    return f"""
    define void @KEY_{name}_{lanes}(ptr %xs, ptr %ys, ptr %out, i64 %n) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %x.at = getelementptr double, ptr %xs, i64 %i
      %y.at = getelementptr double, ptr %ys, i64 %i
      %out.at = getelementptr double, ptr %out, i64 %i
      %x = load {kind}, ptr %x.at, align 8
      %y = load {kind}, ptr %y.at, align 8
      %value = call {kind} @{maths.symbol(name, lanes)}({listed})
      store {kind} %value, ptr %out.at, align 8
      %next = add i64 %i, {lanes}
      %more = icmp slt i64 %next, %n
      br i1 %more, label %loop, label %exit
    exit:
      ret void
    }}
    """


CALLS = list(itertools.product(maths.NAMES, (1, 4)))
CALLERS = "".join(caller(*call) for call in CALLS)


@pytest.mark.parametrize(("linked", "level"), [(True, 0), (False, 0), (False, 2)])
def test_bits_do_not_depend_on_lanes_neighbours_or_optimisation(linked, level):
    if linked:
        ir = CALLERS + "\n".join(maths.declaration(*call) for call in CALLS)
    else:
        ir = CALLERS + maths.definitions(CALLS)
    prefix = f"test_{jit.digest(ir)}"
    keys = {f"{prefix}_{name}_{lanes}": name for name, lanes in CALLS}
    needs = maths.libraries(maths.NAMES) if linked else []
    symbols = jit.load(list(keys), lambda _: ir.replace("KEY", prefix), level=level, needs=needs)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    for key, name in keys.items():
        inputs = arguments(name, 4000)
        expected = maths.apply(name, *inputs)
        values = np.empty_like(expected)
        pointers = [array.ctypes.data for array in (inputs[0], inputs[-1], values)]
        prototype(symbols[key].address)(*pointers, len(values))
        same = values.view(np.int64) == expected.view(np.int64)
        assert (same | np.isnan(values) & np.isnan(expected)).all(), key


@pytest.mark.parametrize("target", jit.FOREIGN_TARGETS)
def test_definitions_build_for_every_target(target):
    assembly = jit.render(CALLERS + maths.definitions(CALLS), "asm", 1, target)
    assert all(maths.symbol(*call) in assembly for call in CALLS)
    if target == "nvptx64":
        assemble(assembly)


def test_apply_takes_any_array():
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)[::-1, ::2]
    np.testing.assert_array_equal(maths.apply("pow", grid, [1, 2]), grid ** [1, 2])
    assert maths.apply("exp", 0).shape == ()
    assert maths.apply("exp", np.empty((0, 3))).shape == (0, 3)
    with pytest.raises(TypeError, match="pow takes 2"):
        maths.apply("pow", 1.0)
    with pytest.raises(ValueError, match="no function 'gamma'"):
        maths.apply("gamma", 1.0)


@pytest.mark.parametrize(
    ("name", "taylor", "interval"),
    [
        ("EXP_TAIL", lambda n: 1 / mp.factorial(n + 3), (-0.36, 0.36)),
        ("LOG_TAIL", lambda n: mp.mpf(-1) ** n / (n + 3), (-0.0067, 0.0067)),
        ("SIN_TAIL", lambda n: -((-1) ** n) / mp.factorial(2 * n + 3), (0, 0.62)),
        ("COS_TAIL", lambda n: (-1) ** n / mp.factorial(2 * n + 4), (0, 0.62)),
    ],
)
def test_polynomials_are_chebyshev_fits(name, taylor, interval):
    stored = getattr(constants, name)
    with mp.workprec(300):
        series = [taylor(n) for n in range(40)]
        fit = mp.chebyfit(
            lambda r: mp.fsum(c * r**n for n, c in enumerate(series)), interval, len(stored)
        )
    assert stored == tuple(map(float, reversed(fit)))


def test_split_constants_add_up():
    with mp.workprec(300):
        assert abs(mp.fsum(constants.LN2) - mp.ln2) < 2.0**-108
        assert abs(mp.fsum(constants.LOG10_E) - 1 / mp.ln10) < 2.0**-108
        assert abs(mp.fsum(constants.HALF_PI) - mp.pi / 2) < 2.0**-140
    assert constants.HALF_PI[1].as_integer_ratio()[0].bit_length() <= 33
