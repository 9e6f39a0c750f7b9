"""Random models against dense NumPy, on both back ends.

To search further, set DIFFSL_LAB_SEEDS to a range such as `1000:5000`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.kernels import gathering
from diffsl_lab.syntax import parse
from random_models.generator import network_model, point_model
from random_models.oracle import Oracle
from random_models.seeding import seeds

pytestmark = pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")


def assert_close(got, expected, what, tolerance=1e-9):
    """Entries of one array may cancel, so rounding is judged by the largest of them."""
    assert np.shape(got) == np.shape(expected), what
    atol = tolerance * (1 + np.abs(expected).max(initial=0))
    assert_allclose(got, expected, rtol=0, atol=atol, equal_nan=False, err_msg=what)


def test_the_oracle_agrees_with_the_conformance_corpus():
    files = Path(__file__).with_name("conformance").glob("*.json")
    cases = [case for path in files for case in json.loads(path.read_text(encoding="utf-8"))]
    cases = [case for case in cases if "expect" in case and "files" not in case]
    answered = 0
    for case in cases:
        point = [case["t"]], [case["u"]], [case["params"]], [0]
        oracle, expect = Oracle.of(case["source"], *point, limit=np.inf), case["expect"]
        rhs = np.ravel(oracle.names["F"].value(0))
        if np.isnan(rhs).any():  # The corpus tries kinks, where the oracle gives no opinion.
            continue
        answered += 1
        assert_close(rhs, expect["rhs"], case["name"])
        jacobian = oracle.jacobian("F", 0)[:, : len(rhs)]
        assert_close(jacobian @ case["v"], expect["jvp"], case["name"])
        for name, values in expect.get("tensors", {}).items():
            assert_close(oracle.names[name].value(0), values, case["name"])
    assert answered > 0.85 * len(cases)


def check_values(model, random, point):
    oracle, t, u = random.oracle, random.t[point], random.u[point]
    params, mode = (random.params[1] if point else None), random.modes[point]
    for name, tensor in oracle.names.items():
        is_plain = name not in ("t", "N", "pi", "inf", *oracle.unsettled)
        if is_plain and "dudt" not in random.depends[name]:
            assert_close(model.tensor(name, t, u, params, N=mode), tensor.value(point), name)
    for method, name in (("rhs", "F"), ("out", "out"), ("stop", "stop"), ("reset", "reset")):
        if name in oracle.names:
            got = getattr(model, method)(t, u, params, N=mode)
            if name == "stop":  # Here a condition is a number that is ≥ 0 where it is true.
                got = np.where(model._core.checked.directed, got >= 0, got)
            assert_close(got, oracle.names[name].value(point), method)
    if mode == 0:
        assert_close(model.y0(params, t0=t), oracle.written["u"].value(point), "y0")


def check_derivatives(model, random, point):
    oracle, t, u = random.oracle, random.t[point], random.u[point]
    params, mode = random.params[point], random.modes[point]
    by_states, by_inputs = np.hsplit(oracle.jacobian("F", point), [len(u)])
    v, w = random.numbers.normal(size=(2, len(u)))
    jvp, vjp = model.jvp(t, u, v, params, N=mode), model.vjp(t, u, w, params, N=mode)
    assert_close(jvp, by_states @ v, "jvp")
    assert_close(vjp, w @ by_states, "vjp")
    # The same products in another order: far closer than either is to the oracle.
    assert abs(w @ jvp - vjp @ v) <= 1e-11 * (1 + abs(w) @ abs(by_states) @ abs(v))
    assert_close(model.jacobian(t, u, params, N=mode).toarray(), by_states, "jacobian")
    got = model.jacobian(t, u, params, wrt="params", N=mode)
    assert_close(got.toarray(), by_inputs, "jacobian by inputs")
    mass = oracle.jacobian("M", point)[:, : len(u)] if "M" in oracle.names else np.eye(len(u))
    assert_close(model.mass(t, params, N=mode).toarray(), mass, "mass")


def check_both_back_ends(random):
    print(random)
    for backend in ("interpreter", "llvm"):
        print(backend)
        model = dl.compile(random.source, data=random.data, backend=backend)
        assert len(model.param_names) == random.params.shape[1]
        for point in (0, 1):
            check_values(model, random, point)
            check_derivatives(model, random, point)
    return model


@seeds(100)
def test_both_back_ends_agree_with_dense_numpy(seed):
    check_both_back_ends(point_model(seed))


@seeds(3)
def test_scalars_in_shared_loops_agree_with_dense_numpy(seed, monkeypatch):
    monkeypatch.setattr(gathering, "FEWEST_BLOCKS", 1)
    monkeypatch.setattr(gathering, "_FEWEST_PIECES_PER_LOOP", 1)
    assert check_both_back_ends(network_model(seed))._core.compiled.lowered.guests


@seeds(30)
def test_a_model_means_the_same_when_it_is_saved(seed):
    random = point_model(seed)
    assert not parse(str(random)).data
    saved = dl.compile(str(random), backend="interpreter")
    check_values(saved, random, 1)
    check_derivatives(saved, random, 1)
