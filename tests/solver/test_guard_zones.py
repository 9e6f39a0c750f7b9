"""Solves with a guard zone of NaN on either side of each of the solver's buffers.

A stray write spoils a zone, and a stray read, or one of memory never written, spoils the result.
To search further, set DIFFSL_LAB_SEEDS to a range such as `1000:5000`.
"""

import os
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

import diffsl_lab as dl
from diffsl_lab.native import Floats, blocks
from diffsl_lab.solver.host import checkpoints
from random_models.generator import event_model

pytestmark = pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")

SEEDS = range(*map(int, os.environ.get("DIFFSL_LAB_SEEDS", "0:12").split(":")))
GUARD, POISON = 256, 0xFF
"""In bytes. All ones make a NaN, or the integer -1."""


class GuardedNumPy:
    """Stands in for `numpy` in the modules that allocate for native code."""

    def __init__(self):
        self.blocks = []

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=float):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = np.full(size + 2 * GUARD + 64, POISON, np.uint8)
        start = GUARD + -block.ctypes.data % 64
        self.blocks.append((block[:start], block[start + size :], sys._getframe(2).f_code.co_name))
        return block[start : start + size].view(dtype).reshape(shape)

    def full(self, shape, value, dtype=None):
        array = self.empty(shape, dtype or np.asarray(value).dtype)
        array[...] = value
        return array

    def zeros(self, shape, dtype=float):
        return self.full(shape, 0, dtype)

    def ones(self, shape, dtype=float):
        return self.full(shape, 1, dtype)

    def spoilt(self):
        return [owner for *zones, owner in self.blocks if any((z != POISON).any() for z in zones)]


def guard(monkeypatch):
    guarded = GuardedNumPy()
    packages = ("diffsl_lab.solver", "diffsl_lab.linalg", "diffsl_lab.native.memory")
    for name, module in list(sys.modules.items()):
        if name.startswith(packages) and getattr(module, "np", None) is np:
            monkeypatch.setattr(module, "np", guarded)
    monkeypatch.setattr(blocks, "np", guarded)
    aligned, view = blocks.aligned, blocks._view

    def guarded_view(block, start, size, array_class):
        zone = block[start + size : start + aligned(size) + GUARD]
        zone[:] = POISON
        guarded.blocks.append((zone, "a block"))
        return view(block, start, size, array_class)

    monkeypatch.setattr(blocks, "aligned", lambda size: aligned(size) + GUARD)
    monkeypatch.setattr(blocks, "_view", guarded_view)
    return guarded


def chain_model(seed):
    """Return a model whose sizes fall on either side of every vector width and choice of matrix."""
    random = np.random.default_rng(seed)
    n = [1, 2, 3, 4, 5, 7, 8, 9, 15, 17, 66, 131][seed % 12]
    matrix = random.normal(size=(n, n)) * (random.random((n, n)) < random.choice([3 / n, 1])) / n
    masses = ["", "(1 + t * b) * dx_i, dz", "dx_i, 0", "b * dx_i + dz, 0"]
    mass = masses[(seed + seed // 4) % 4]
    source = f"""
        in_i {{ a = 1, b = 0.4, (2:{2 + n}): k = 1 }}
        A_ij {{ {{{{A}}}} }}
        u_i {{ (0:{n}): x = a, z = 0 }}
        {f"dudt_i {{ (0:{n}): dx = 0, dz = 0 }} M_i {{ {mass} }}" * bool(mass)}
        mean {{ x_i / {n} }} mix_i {{ A_ij * x_j }}
        F_i {{ 0.2 * mix_i - k_i * x_i * mean + 0.1 * heaviside(sin(4 * t) - b), mean - z }}
        stop_i {{ mean - 0.6, t - 1.3, (2:{3 + seed % 7}): 1 }}
        reset_i {{ x_i + 0.3, z }}
        {f"out_i {{ (0:{1 + seed % 5}): z * b, x_i }}" * (seed % 3 > 0)}
    """
    return source, {"A": csr_array(matrix)}, not mass.endswith("0")


def use(source, data, methods):
    model, results = dl.compile(source, data=data), []
    times, params = np.linspace(0, 1.7, 6), np.hstack([np.ravel(p) for p in model.params.values()])
    for method in methods:
        options = {"method": method, "rtol": 1e-4, "atol": 1e-6}
        solution = model.solve(1.7, sensitivities=model.param_names[:3], **options)
        results += [solution.y, solution.sens, model.solve(times, **options).y]
        results.append(model.gradient(times, lambda y: (0.5 * (y * y).sum(), y), **options)[1])
        results.append(model.sweep(times, [params, 1.01 * params], **options).y)
    assert all(np.isfinite(result).all() for result in results)
    return results


def check(monkeypatch, source, data, methods):
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 0)  # The shortest tape, so that it fills up.
    expected = use(source, data, methods)
    guarded = guard(monkeypatch)
    np.testing.assert_equal(use(source, data, methods), expected)
    assert len(guarded.blocks) > 50
    assert guarded.spoilt() == []


def test_the_zones_catch_a_write_one_past_the_end(monkeypatch):
    guarded = guard(monkeypatch)
    Floats.at(Floats.zeros(3).address)[3] = 1.0
    assert guarded.spoilt()


@pytest.mark.parametrize("seed", SEEDS)
def test_models_of_awkward_sizes(monkeypatch, seed):
    source, data, is_explicit = chain_model(seed)
    check(monkeypatch, source, data, ["bdf", "tsit5"] if is_explicit else ["bdf"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_other_methods_on_those_models(monkeypatch, seed):
    source, data, is_explicit = chain_model(seed)
    check(
        monkeypatch,
        source,
        data,
        ["rodas5p", "auto", *(["vern9", "taylor"] if is_explicit else [])],
    )


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_random_models(monkeypatch, seed):
    random = event_model(seed)
    check(monkeypatch, random.source, random.data, ["bdf"])
