"""Each cause of a failed solve is told apart, and says what to try."""

import pytest

import diffsl_lab as dl

DAE = "dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }"
STIFF = "u_i { x = 1, y = 0 } F_i { -x, 1e6 * (x - y) }"

CASES = {
    "blow-up": ("u_i { a = 1, x = 1 } F_i { -a, x * x }", {}, "`x` blows up"),
    "overflow": ("u { x = 1 } F { 1000 * x }", {}, "`x` blows up"),
    "NaN at the start": ("u_i { x = 1, y = -1 } F_i { 1, sqrt(y) }", {}, r"(?s)of `y`.*sqrt\(y\)"),
    "NaN later": ("u_i { x = 1, y = 0 } F_i { -1, sqrt(x) }", {}, r"(?s)t = 1:.*sqrt\(x\)"),
    "NaN of time": ("u { x = 0 } F { sqrt(1 - t) }", {}, r"sqrt\(1 - t\)"),
    "NaN in a derivative": (
        "in { k = -1 } u { x = 1 } F { -pow(k, k - 1) * x }",
        {"sensitivities": True},
        "derivative by `k`",
    ),
    "NaN in reset": ("u { x = 1 } F { -1 } stop { t - 1.5 } reset { log(x) }", {}, "`reset` gives"),
    "index 2": (f"u_i {{ x = 0, z = 1 }} {DAE} F_i {{ z, x - sin(t) }}", {}, "index is higher"),
    "constraint ends": (f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -1, z * z - x }}", {}, "constraint"),
    "constant in M": ("u { x = 1 } dudt { d = 0 } M { d + 1 } F { -x }", {}, "linear in `dudt`"),
    "tolerances": ("u { x = 1 } F { -x }", {"rtol": 1e-18, "atol": 1e-30}, "too tight"),
    "max_steps": ("u_i { x = 1, y = 0 } F_i { y, -x }", {"max_steps": 10}, "Raise `max_steps`"),
    "chatter": (
        "u_i { x = 1, v = 0 } F_i { v, -1e3 * (sign(x) + v) }",
        {},
        "`sign\\(x\\)` on line 1 flips",
    ),
    "stiff": (STIFF, {"method": "tsit5", "max_steps": 10**5}, '(?s)stiff.*method="bdf"'),
    "explicit DAE": (
        f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -x, z - x }}",
        {"method": "tsit5"},
        'singular.*method="bdf"',
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named(case):
    source, options, message = CASES[case]
    model = dl.compile(source)
    for _ in range(2):  # The second solve finds the workspace as the failure left it.
        with pytest.raises(dl.SolveError, match=message):
            model.solve(2, **options)


@pytest.mark.parametrize(
    ("source", "note"),
    [
        ("u { x = 1e-12 } F { -x }", "no correct digits"),
        ("u { x = 1 } F { -1 } out { log(x) }", "log(x)"),
        ("u { x = 1 } F { -1 } stop { sqrt(x) + 1 }", "`stop` is NaN"),
    ],
)
def test_a_result_that_may_mislead_is_noted(source, note):
    assert note in dl.compile(source).solve([2]).notes[0]


@pytest.mark.parametrize("method", ["bdf", "auto"])
def test_a_jump_narrower_than_the_tolerance_is_named_and_the_advice_works(method):
    source, options = "u_i { x = 1, v = 0 } F_i { v, -x - 0.15 * %s }", {"method": method}
    smoothed = dl.compile(source % "tanh(v / 1e-13)")
    with pytest.raises(dl.SolveError, match=r"`v` cannot settle.*Lower `atol`"):
        smoothed.solve([15], max_steps=5000, **options)
    resolved = smoothed.solve([15], rtol=1e-10, atol=1e-13, **options)
    for solution in (resolved, dl.compile(source % "sign(v)").solve([15])):
        # Each of its three swings ends 0.3 nearer to zero.
        assert solution["x"] == pytest.approx(-0.1, abs=1e-4)


def test_mild_stiffness_is_only_noted():
    solution = dl.compile(STIFF).solve([0.001], method="tsit5")
    assert "stiff" in solution.notes[0]
    assert "bdf" in solution.notes[0]


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_failure_leaves_nothing_behind(method):
    model = dl.compile("in { k = 1 } u { x = 1 } F { -k * sqrt(x) }")
    options = {"method": method, "sensitivities": True}
    before = model.solve([1], **options)
    with pytest.raises(dl.SolveError):
        model.solve([1], [1e300], u0=[1e300], **options)
    with pytest.raises(dl.SolveError):
        model.solve([1], u0=[-1], **options)
    after = model.solve([1], **options)
    assert (after.y, after.sens, after.stats) == (before.y, before.sens, before.stats)
