"""JAX and PyTorch see a solve as a function, whose values and gradients match closed forms."""

import os
import sys
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, expm_frechet

import diffsl_lab as dl

pytestmark = pytest.mark.slow

T = np.array([0.0, 0.5, 2.0])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
DECAY = "in_i { k = 1, a = 2 } u_i { x = a, y = 3 * a } F_i { -k * x, -y }"
BLOW_UP = "in { k = 1 } u { x = 1 } F { k * x^2 }"


def need(name):
    return import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


class Jax:
    def __init__(self):
        self.module = jax = need("jax")
        jax.config.update("jax_enable_x64", True)
        self.array, self.vmap, self.jacobian = jax.numpy.asarray, jax.vmap, jax.jacrev
        self.bridge = dl.Model.to_jax

    def grad(self, function, *arguments):
        jax = self.module
        gradient = jax.jit(jax.grad(function, range(len(arguments))))
        return jax.block_until_ready(gradient(*arguments))


class Torch:
    def __init__(self):
        self.module = torch = need("torch")
        self.array = lambda x: torch.as_tensor(np.asarray(x))
        self.vmap, self.jacobian, self.bridge = torch.vmap, torch.func.jacrev, dl.Model.to_torch

    def grad(self, function, *arguments):
        def each(change, x):
            return {k: change(v) for k, v in x.items()} if isinstance(x, dict) else change(x)

        leaves = [each(lambda x: x.clone().requires_grad_(), x) for x in arguments]
        function(*leaves).backward()
        return [each(lambda x: x.grad, x) for x in leaves]


@pytest.fixture(params=[Jax, Torch], ids=["jax", "torch"])
def framework(request):
    return request.param()


def test_values_and_gradients_by_a_flat_vector(framework):
    f = framework.bridge(dl.compile(DECAY), T, **TIGHT)
    p = framework.array([0.7, 1.5])
    assert_allclose(f(p), [1.5 * np.exp(-0.7 * T), 4.5 * np.exp(-T)], rtol=1e-8)
    assert_allclose(f()[0], 2 * np.exp(-T), rtol=1e-8)
    (found,) = framework.grad(lambda p: f(p)[:, -1].sum(), p)
    assert_allclose(found, [-3 * np.exp(-1.4), np.exp(-1.4) + 3 * np.exp(-2)], rtol=1e-7)
    assert_allclose(framework.jacobian(f)(p)[0, :, 0], -1.5 * T * np.exp(-0.7 * T), atol=1e-8)


def test_a_state_that_is_given_no_longer_follows_the_inputs(framework):
    f, one = framework.bridge(dl.compile(DECAY), T, **TIGHT), framework.array(1.0)
    by_input, by_state = framework.grad(lambda p, u: f(p, u)[:, -1].sum(), {"a": one}, {"x": one})
    assert_allclose([by_input["a"], by_state["x"]], [3 * np.exp(-2), np.exp(-2)], rtol=1e-7)


def test_matrices_of_different_shapes_keep_their_shapes(framework):
    model = dl.compile("""
        in = [W, V]
        W_ij { (0:2, 0:3): 1 }  V_ij { (0:3, 0:2): 1 }
        u_i { (0:2): x = 1 }  hidden_i { V_ij * x_j }  F_i { W_ij * hidden_j }
    """)
    random = np.random.default_rng(0)
    w, v, start = (random.normal(size=shape) for shape in [(2, 3), (3, 2), 2])
    f = framework.bridge(model, [1.0], **TIGHT)
    weights = {"W": framework.array(w), "V": framework.array(v)}
    by, by_start = framework.grad(lambda p, u: f(p, u).sum(), weights, framework.array(start))
    by_product = expm_frechet((w @ v).T, np.outer(np.ones(2), start))[1]
    assert_allclose(by["W"], by_product @ v.T, rtol=1e-6)
    assert_allclose(by["V"], w.T @ by_product, rtol=1e-6)
    assert_allclose(by_start, expm(w @ v).sum(axis=0), rtol=1e-6)


def test_batches_broadcast_and_agree_with_vmap(framework):
    f = framework.bridge(dl.compile(DECAY), T, **TIGHT)
    k, x = np.linspace(0.5, 2, 5), np.array([[1.0], [2.0]])
    rates, starts = framework.array(k), framework.array(x)
    y = f({"k": rates}, {"x": starts})
    assert_allclose(y[..., 0, -1], x * np.exp(-2 * k), rtol=1e-8)
    vmap = framework.vmap
    assert np.array_equal(
        vmap(lambda x: vmap(lambda k: f({"k": k}, {"x": x}))(rates))(starts[:, 0]), y
    )
    by_k, by_x = framework.grad(lambda k, x: f({"k": k}, {"x": x})[..., 0, -1].sum(), rates, starts)
    assert_allclose(by_k, -6 * np.exp(-2 * k), rtol=1e-7)
    assert_allclose(by_x, np.exp(-2 * k).sum(), rtol=1e-7)
    assert f({"k": rates[:0]}).shape == (0, 2, 3)


def test_doses_that_name_an_input_are_differentiated(framework):
    doses = [{"t": 1, "to": "x", "amount": "a"}]
    f = framework.bridge(dl.compile(DECAY), T, doses=doses, **TIGHT)
    a, each = framework.array([1.0, 2.0, 3.0]), np.exp(-2) + np.exp(-1)
    assert_allclose(f({"a": a})[:, 0, -1], each * np.asarray(a), rtol=1e-8)
    (found,) = framework.grad(lambda a: f({"a": a})[:, 0, -1].sum(), a)
    assert_allclose(found, [each] * 3, rtol=1e-7)


def test_a_failed_run_is_nan_and_spoils_no_other(framework):
    f = framework.bridge(dl.compile(BLOW_UP), T, **TIGHT)
    k = framework.array([-1.0, 1.0, np.nan])
    with pytest.warns(RuntimeWarning, match="2 of 3 solves failed.*Run 1: The solve failed at t"):
        y = np.asarray(f({"k": k}))
    assert_allclose(y[0, 0], 1 / (1 + T), rtol=1e-8)
    assert np.isnan(y[1:]).all()
    with pytest.warns(RuntimeWarning, match="more solves"):
        (every,) = framework.grad(lambda k: f({"k": k})[..., -1].sum(), k)
        (first,) = framework.grad(lambda k: f({"k": k})[0, 0, -1], k)
    assert_allclose(every, [2 / 9, np.nan, np.nan], rtol=1e-7)
    assert_allclose(first, [2 / 9, 0, 0], rtol=1e-7)


def test_outputs_after_a_terminal_event_are_nan(framework):
    f = framework.bridge(dl.compile(DECAY + "stop { x - 1 }"), T, **TIGHT)
    p = framework.array([1.0, 2.0])
    with pytest.warns(dl.ModelWarning, match="An event ended the solve"):
        assert np.isnan(np.asarray(f(p))).tolist() == [[False, False, True]] * 2
        (early,) = framework.grad(lambda p: f(p)[0, 1], p)
        (late,) = framework.grad(lambda p: f(p)[0, 2], p)
    assert_allclose(early, np.exp(-0.5) * np.array([-1, 1]), rtol=1e-7)
    assert np.isnan(np.asarray(late)).all()


def test_single_precision_is_kept_but_defaults_are_not_rounded(framework):
    f = framework.bridge(dl.compile("in_i { k = 1, c = 1e-60 } u { 1e60 * c } F { -k * u }"), T)
    k = framework.array(np.float32(1))
    y = f({"k": k})
    assert y.dtype == k.dtype
    assert_allclose(y[0], np.exp(-T), rtol=1e-4)


@pytest.mark.parametrize(
    ("params", "u0", "message"),
    [
        ({"kk": 1.0}, None, "kk"),
        ([1.0, 2.0, 3.0], None, r"params has shape \(3,\), but the model needs \(2,\)"),
        ({"k": [1.0, 2.0]}, {"x": [1.0, 2.0, 3.0]}, r"params\['k'\] has \(2,\), u0\['x'\] has"),
        (None, {"u": [1.0, 2.0], "x": 1.0}, "'x' is given twice"),
    ],
)
def test_bad_arguments_are_named(framework, params, u0, message):
    with pytest.raises(ValueError, match=message):
        framework.bridge(dl.compile(DECAY), T)(params, u0)


def test_pytorch_takes_a_list_of_tensors_and_refuses_second_derivatives():
    torch = need("torch")
    f = dl.compile(DECAY).to_torch(T, **TIGHT)
    k = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(f([k, 2.0])[0, -1], k, create_graph=True)
    assert slope.item() == pytest.approx(-4 * np.exp(-2))
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        slope.backward()


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_a_missing_framework_gets_one_sentence(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"diffsl_lab.bridges.{name}_function", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "diffsl-lab\[{name}\]"'):
        getattr(dl.compile(DECAY), f"to_{name}")(T)


def test_a_parameter_list_keeps_its_gradients():
    torch = need("torch")
    params = torch.nn.ParameterList([torch.tensor(1.0), torch.tensor(2.0)])
    dl.compile(DECAY).to_torch(T, **TIGHT)(params)[0, -1].backward()
    assert_allclose([each.grad for each in params], [-4 * np.exp(-2), np.exp(-2)], rtol=1e-6)
