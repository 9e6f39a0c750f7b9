"""A failed solve gives its own cause and no other, its time, and the solution so far."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

DAE = "dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }"
BALL = "F_i { v, -2 } reset_i { h, -e * v }"

SIGNS = {
    "blow-up": "blows up",
    "NaN": "not finite",
    "high index": "index is higher",
    "no consistent start": "no consistent state",
    "too tight": "too tight",
    "too many steps": "too many steps",
    "pile-up": "pile up",
    "singular constraint": "constraint may be singular",
    "pole": "denominator that vanishes",
}

# The kind, the model, its options, and when it must fail. A ball dropped from a height of 1 under
# a gravity of 2 comes to rest at (1 + e) / (1 - e).
FAILURES = [
    ("blow-up", "u { x = 1 } F { x * x }", {}, 1),
    ("blow-up", "u { x = 1 } F { x * x }", {"method": "tsit5"}, 1),
    ("pole", "u { x = 0 } F { 1 / (1 - t) }", {}, 1),
    ("blow-up", f"u_i {{ x = 1, z = 0 }} {DAE} F_i {{ z, z - x * x }}", {}, 1),
    ("NaN", "u_i { x = 1, y = 0 } F_i { -1, log(x) }", {}, 1),
    ("high index", f"u_i {{ x = 0, z = 1 }} {DAE} F_i {{ z, x - sin(t) }}", {}, 0),
    ("no consistent start", f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -x, exp(z) + x }}", {}, 0),
    ("singular constraint", f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -1, z * z - x }}", {}, 1),
    ("too tight", "u { x = 1 } F { -x }", {"rtol": 1e-17, "atol": 1e-30}, 0),
    ("too many steps", "u { x = 1 } F { heaviside(t - 1) * cos(1e6 * t) }", {"max_steps": 99}, 1),
    ("pile-up", f"e {{ 0.5 }} u_i {{ h = 1, v = 0 }} stop {{ h }} {BALL}", {}, 3),
    ("pile-up", f"e {{ 0.5 }} u_i {{ h = 2, v = 0 }} stop {{ h - 1 }} {BALL}", {}, 3),
    ("pile-up", f"e {{ 0.5 }} u_i {{ h = 101, v = 0 }} stop {{ 100 - h }} {BALL}", {}, 3),
    ("pile-up", f"e {{ 1e-4 }} u_i {{ h = 1, v = 0 }} stop {{ h }} {BALL}", {}, 1.0002),
    (
        "pile-up",
        f"e {{ 0.01 }} u_i {{ h = 1, v = 0 }} stop {{ h }} {BALL}",
        {"method": "tsit5"},
        1.0202,
    ),
]


def failure_of(source, t=5.0, **options):
    with pytest.raises(dl.SolveError) as raised:
        dl.compile(source).solve(t, **options)
    return raised.value


@pytest.mark.parametrize(("kind", "source", "options", "when"), FAILURES)
def test_each_kind_is_told_apart(kind, source, options, when):
    times = np.arange(0.25, 5, 0.5)
    error = failure_of(source, times, **options)
    assert [name for name, sign in SIGNS.items() if sign in str(error)] == [kind]
    assert_allclose(float(re.search(r"failed at t = (\S+):", str(error))[1]), when, atol=1e-3)
    assert error.solution.t.tolist() == times[times < when].tolist()
    assert np.isfinite(error.solution.y).all()


# The model, and the line, the text and the shown arguments of the first expression that is NaN.
SOURCES_OF_NAN = {
    "first of two": (
        "u { x = 3 }\nr { sqrt(1 - x) }\nF { log(r) }",
        (2, "sqrt(1 - x)", r"sqrt\(-2\)"),
    ),
    "inside an expression": (
        "in { n = 1.5 }\nu { x = -4 }\nF { 1 + 2 *\n  pow(x, n) }",
        (4, "pow(x, n)", r"pow\(-4, 1.5\)"),
    ),
    "one entry of a vector": (
        "u_i { (0:50): 1, -7, (51:99): 1 }\n\nF_i { -log(u_i) }",
        (3, "log(u_i)", r"log\(-7\)"),
    ),
    "zero over zero": (
        "u_i { x = 0, y = 0 }\nF_i { 1,\n  x / (x + y) }",
        (3, "x / (x + y)", "0 / 0"),
    ),
    "in a constant": (
        "k { arccosh(0.5) }\nu { x = 1 }\nF { -k * x }",
        (1, "arccosh(0.5)", r"arccosh\(0.5\)"),
    ),
    "not in a branch that is unused": (
        "u { x = -1 }\na { piecewise(x, sqrt(x), 0) }\nF { a + log(x) }",
        (3, "log(x)", r"log\(-1\)"),
    ),
    "not in what only feeds out": (
        "u { x = -1 }\nout { sqrt(x) }\nF { log(x) }",
        (3, "log(x)", r"log\(-1\)"),
    ),
    "later, by time alone": (
        "u { x = 0 }\nF { sqrt(1 - t) }",
        (2, "sqrt(1 - t)", r"sqrt\(-\d"),
    ),
    "later, in another mode": (
        "u { x = 1 }\nstop { 1, t - 1 } reset { x }\nF { log(1 - 3 * N) }",
        (3, "log(1 - 3 * N)", r"log\(-2\)"),
    ),
    "later, after a switch": (
        "u { x = 1 }\nF { log(1 - 3 * heaviside(t - 1)) }",
        (2, "log(1 - 3 * heaviside(t - 1))", r"log\(-2\)"),
    ),
    "in a constraint": (
        f"u_i {{ x = -3, z = 0 }} {DAE}\nF_i {{ 1, z - sqrt(x) }}",
        (2, "sqrt(x)", r"sqrt\(-3\)"),
    ),
    "in the mass matrix": (
        "in { m = -1 } u { x = 1 } dudt { d = 0 }\nM { sqrt(m) * d }\nF { -x }",
        (2, "sqrt(m)", r"sqrt\(-1\)"),
    ),
}


@pytest.mark.parametrize("case", SOURCES_OF_NAN)
def test_a_nan_is_traced_to_its_expression(case):
    source, (line, expression, arguments) = SOURCES_OF_NAN[case]
    message = str(failure_of(source))
    assert re.search(arguments, message), message
    text, carets = re.search(rf"^{line} \| (.*)\n +\| (.*\^)", message, re.MULTILINE).groups()
    assert text[carets.index("^") : len(carets)] == expression


@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
def test_a_row_that_overflows_within_a_sound_step_is_a_failure(method):
    model, t = dl.compile("in { k = 0.3 } u { x = 0 } F { -k * x }"), np.linspace(0.13, 30.13, 11)
    doses = {"t": 6, "amount": 1e308, "duration": 7.5, "every": 12, "count": 3}
    options = {"doses": doses, "method": method, "rtol": 1e-9, "atol": 1e-9}
    with pytest.raises(dl.SolveError, match="`x` blows up") as caught:
        model.solve(t, **options)
    assert np.isfinite(caught.value.solution.y).all()


def test_the_state_that_holds_the_step_back_is_named_among_many():
    source = "u_i { (0:40): calm = 1, rough = 1 } F_i { -calm_i, 1e4 * cos(1e4 * t) }"
    message = str(failure_of(source, max_steps=5000))
    assert "`rough`" in message
    assert "calm" not in message
