"""Scalar blocks that share loops, against the same blocks with a loop each, and closed forms."""

import numpy as np
import pytest

import diffsl_lab as dl
from benchmarks.generated_networks import as_diffsl, generate
from diffsl_lab.kernels import gathering

LENGTH = 20
TIMES = np.linspace(0, 2, 5)
TIGHT = {"rtol": 1e-9, "atol": 1e-12}

ODDITIES = """
in = [a, b]
a { 1.5 }
b { 2 * a }
two { 4^0.5 }
c { a * b + a + b + 1 }
u_i { x = a, y = c, z = 0.5, w = c * b }
wave { cos(1) * t }
total { x + y + z + w }
v_i { x * y, x - y, total * wave }
norm { v_i * v_i }
r0 { a * x^two / (c + x^2.5) }
r1 { (x + y) * (x + y) / norm }
r2 { r0 * r1 + r0 }
r3 { 1e20 + x - 1e20 + y - a }
r4 { piecewise(x - 1, r0, r2) * z }
r5 { -0.0 * x }
r6 { 0.0 * x }
unused { r2 + total - 3 * r4 + wave + 7 }
F_i { (-r0 + 2 * r1 - r2 + total) / c, r3 - wave, -r4, -a * x * y + min(z, w) - r5 - r6 }
out_i { r0, r0 + r1, v_i, r5, r6 }
"""


def chain(rate="k * x{n}", more=""):
    """Each step has the same rate constant, so the species are Poisson's terms."""
    states = ", ".join(f"x{n} = {int(n == 0)}" for n in range(LENGTH))
    rates = "\n".join(f"r{n} {{ {rate.format(n=n)} }}" for n in range(LENGTH))
    changes = ", ".join(["-r0", *(f"r{n - 1} - r{n}" for n in range(1, LENGTH))])
    return f"in {{ k = 1 }}\nu_i {{ {states} }}\n{rates}\nF_i {{ {changes} }}\n{more}"


@pytest.fixture(scope="module")
def model():
    return dl.compile(chain())


@pytest.mark.parametrize("text", [ODDITIES, as_diffsl(generate(24))], ids=["odd", "network"])
def test_sharing_loops_changes_no_value_by_a_bit(text, monkeypatch):
    monkeypatch.setattr(gathering, "_FEWEST_PIECES_PER_LOOP", 0.1)
    shared = dl.compile(text)
    monkeypatch.setattr(gathering, "FEWEST_BLOCKS", np.inf)
    apart = dl.compile(text)
    assert shared._core.compiled.lowered.guests
    assert not apart._core.compiled.lowered.guests
    u, v = np.random.default_rng(0).uniform(0.5, 2, (2, len(apart.y0())))
    for value in (lambda m: m.y0(), lambda m: m.rhs(0.3, u), lambda m: m.out(0.3, u)):
        assert value(shared).tobytes() == value(apart).tobytes()
    jacobian = apart.jacobian(0.3, u).toarray()
    # Derivatives are summed in another order.
    np.testing.assert_allclose(shared.jacobian(0.3, u).toarray(), jacobian, 1e-13, 1e-14)
    np.testing.assert_allclose(shared.jvp(0.3, u, v), jacobian @ v, 1e-12)
    np.testing.assert_allclose(shared.vjp(0.3, u, v), v @ jacobian, 1e-12)


def test_the_loops_do_not_grow_in_number_with_the_reactions():
    def loops(reactions):
        model = dl.compile(as_diffsl(generate(reactions)), backend="interpreter")
        program = model._core.compiled.programs.program
        return [len(program("rhs", operation)) for operation in ("value", "jacobian", "vjp")]

    assert max(loops(60) + loops(400)) < 40


def test_each_rate_keeps_its_name_and_its_derivative(model):
    solution = model.solve(TIMES, {"k": 2}, sensitivities=True, **TIGHT)
    np.testing.assert_allclose(solution["r2"], 4 * TIMES**2 * np.exp(-2 * TIMES), atol=1e-8)
    by_k = (1 - 2 * TIMES) * np.exp(-2 * TIMES)
    np.testing.assert_allclose(solution.sensitivity("r0", "k"), by_k, atol=1e-8)
    assert {"r0", "r7", "F"} <= {*model.build.compiled, *model.build.reused}


def test_a_rate_shows_the_loop_that_it_shares(model):
    assert f"0..{LENGTH}" in model.ir("r7", "loops")


def test_a_switch_and_an_event_among_shared_loops():
    text = chain("k * on * x{n}", "stop { r0 + x0 - 0.5 }")
    model = dl.compile(text.replace("r0 {", "late { t - 1 } on { heaviside(late) } r0 {"))
    assert model._core.compiled.lowered.guests
    assert model.solve(5.0, **TIGHT).t[-1] == pytest.approx(1 + np.log(4), abs=1e-7)


def test_a_fault_is_traced_to_its_own_line():
    model = dl.compile(chain("k * sqrt(x{n})"))
    with pytest.raises(dl.SolveError, match=r"sqrt\(-1\) = nan") as failure:
        model.solve(1.0, u0={"x7": -1})
    assert "r7 { k * sqrt(x7) }" in str(failure.value)


@pytest.mark.slow
def test_the_profile_has_every_line(model):
    assert set(range(3, LENGTH + 4)) <= model.profile(2.0).lines.keys()
