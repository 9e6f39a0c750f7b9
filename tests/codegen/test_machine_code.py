"""Every program of random models, run in every way that we can run it."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from diffsl_lab.analysis import analyse
from diffsl_lab.codegen.layout import Layout, space_of
from diffsl_lab.kernels import gathering
from diffsl_lab.kernels.bands import along_diagonals
from diffsl_lab.kernels.ir import X, Y
from diffsl_lab.runtime import CompiledModel, linking
from diffsl_lab.runtime.linking import SETUP
from diffsl_lab.runtime.sharing import Sharing
from diffsl_lab.syntax import parse
from diffsl_lab.threads import Team
from random_models.generator import network_model, point_model

SEEDS = range(*map(int, os.environ.get("DIFFSL_LAB_SEEDS", "500:520").split(":")))
GUARD = 8
POISON = np.array([0x7FF8_DEAD_BEEF_0000]).view(float)[0]


def entries_of(model):
    operations = ("value", "linearize", "jvp", "vjp")
    entries = [(function, operation) for function in model.defined for operation in operations]
    entries += [("rhs", "jacobian"), ("rhs", "param_jacobian")]
    return entries + [(f, "value") for f in ["switch"] if model.size(f)]


@pytest.fixture
def guarded(monkeypatch):
    """Put a gap after every buffer, which the image fills with NaN."""
    place, image = Layout.place_buffer, Layout.image

    def place_with_a_gap(layout, buffer):
        if buffer not in layout.offsets:
            layout.frame_size += GUARD
            layout.image_size += GUARD
            place(layout, buffer)
            layout.frame_size += GUARD
            layout.image_size += GUARD

    def poisoned_image(layout):
        values = image(layout)
        used = owned(layout, "image", len(values))
        for table, offset in layout._tables.values():
            used[offset : offset + (len(table) + 1) // 2] = True
        return np.where(used, values.view(np.int64), POISON.view(np.int64)).view(float)

    monkeypatch.setattr(Layout, "place_buffer", place_with_a_gap)
    monkeypatch.setattr(Layout, "image", poisoned_image)


def owned(layout, space, size):
    used = np.zeros(size, bool)
    for buffer, offset in layout.offsets.items():
        if space_of(buffer) == space:
            used[offset : offset + buffer.size] = True
    return used


def is_poison(values):
    return (values.view(np.int64) == POISON.view(np.int64)).all()


def run_all(model, linked, random, team=0):
    """Return each program's results, having checked that it wrote nowhere else."""
    used, slots = owned(linked.layout, "frame", linked.frame_size), linked.slots
    used[: slots.mode] = True
    frame = np.where(used, 0.0, POISON)
    frame.view(np.int64)[slots.team] = team
    frame[slots.params :][: model.n_params] = random.params[1]
    frame[slots.param_tangent :][: model.n_params] = np.cos(np.arange(model.n_params))
    linked.call(SETUP, frame, 0.0, np.zeros(0), np.zeros(0))
    results = {}
    for entry in entries_of(model):
        x, y = (np.full(size + 2 * GUARD, POISON) for size in model.programs.sizes(*entry))
        is_sweep = entry[1] in ("jvp", "vjp")
        inside = x[GUARD:-GUARD]
        inside[:] = np.sin(np.arange(len(inside)) + 1) if is_sweep else random.u[1][: len(inside)]
        before = x.copy()
        linked.call(entry, frame, random.t[1], inside, y[GUARD:-GUARD])
        assert_array_equal(x, before)
        assert is_poison(y[:GUARD]) and is_poison(y[-GUARD:]) and is_poison(frame[~used]), entry
        assert not any(map(is_poison, y[GUARD:-GUARD, None])), entry
        results[entry] = y[GUARD:-GUARD]
        if entry[1] == "vjp":
            by_params = frame[slots.param_cotangent :][: model.n_params]
            results[entry] = np.r_[results[entry], by_params, frame[slots.time_cotangent]]
    return results


def banded_model(seed):
    """Return a model on matrices with uneven diagonals, holes, stray entries and empty rows."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(60, 200))

    def matrix():
        dense = np.zeros((n, n))
        for shift in rng.choice(np.arange(-9, 10), rng.integers(2, 6), replace=False):
            length = n - abs(shift)
            values = rng.choice([np.full(length, 2.0), rng.normal(size=length)])
            dense += np.diag(values * (rng.random(length) >= rng.choice([0, 0.1])), shift)
        dense[rng.integers(n, size=4), rng.integers(n, size=4)] = 3
        dense[rng.integers(n, size=rng.integers(4))] = 0
        return sparse.coo_array(dense)

    source = f"""in {{ k = 2 }} A_ij {{ {{{{A}}}} }} B_ij {{ {{{{B}}}} }} u_i {{ (0:{n}): 1 }}
    a_i {{ A_ij * u_j }} b_i {{ (0:{n}): u_i, (0:{n}): k * B_ij * sin(a_j - u_i) }}
    F_i {{ A_ji * b_j + B_ij * u_j }} out_i {{ t, B_ij * u_j, a_i }}"""
    u = rng.normal(size=n)
    u[rng.integers(n, size=30)] = 0
    u[rng.integers(n)] = rng.choice([np.nan, np.inf, 1])
    data = {"A": matrix(), "B": matrix()}
    return SimpleNamespace(source=source, data=data, t=[0, 0.5], u=[u, u], params=[[2], [3]])


def test_a_stencil_runs_without_tables_but_for_its_edges():
    text = """A_ij { (0..99, 1..100): 1, (0..100, 0..100): -2, (1..100, 0..99): 1 }
    u_i { (0:100): 1 } F_i { A_ij * u_j }"""
    programs = CompiledModel(analyse(parse(text)), 1, "interpreter").programs
    for operation in ("value", "jvp", "vjp"):
        band, edges, *_ = along_diagonals(programs.program("rhs", operation))
        assert (band.nest.points, edges.nest.points) == (98, 4)
        assert all(access.table is None for access in band.accesses())


@pytest.fixture(
    params=[(point_model, seed) for seed in SEEDS]
    + [(draw, seed) for draw in (banded_model, network_model) for seed in SEEDS[::10]],
    ids=lambda pair: f"{pair[0].__name__}-{pair[1]}",
)
def random(request, monkeypatch):
    draw, seed = request.param
    if draw is network_model:  # Its loops are shared however little that pays.
        monkeypatch.setattr(gathering, "_FEWEST_PIECES_PER_LOOP", 1)
    drawn = draw(seed)
    print(drawn)
    return drawn


def test_kernels_fused_code_and_threads_give_the_same_bits_in_their_buffers(
    random, guarded, monkeypatch
):
    checked = analyse(parse(random.source, data=random.data))

    def build(backend, sharing):
        model = CompiledModel(checked, 1, backend)
        model.sharing = sharing
        return model, model.link(entries_of(model))

    expected = run_all(*build("interpreter", Sharing(1, 0)), random)
    model, linked = build("llvm", Sharing(1, 0))
    plain = run_all(model, linked, random)
    for entry, values in expected.items():
        scale = 1 + np.abs(values[np.isfinite(values)]).max(initial=0)
        assert_allclose(plain[entry], values, rtol=0, atol=1e-9 * scale, err_msg=str(entry))

    linked.optimise()
    others = [run_all(model, linked, random)]
    monkeypatch.setattr(linking, "MOST_INSTRUCTIONS_INTERPRETED", 0)
    model, linked = build("llvm", Sharing(3, least_cost=0))
    with Team(3) as team:
        others.append(run_all(model, linked, random, int(team.address)))
        if linked.threads > 1:
            linked.optimise()
            others.append(run_all(model, linked, random, int(team.address)))
    for results in others:
        for entry, values in plain.items():
            assert_array_equal(results[entry], values, err_msg=str(entry))
            assert_array_equal(
                np.signbit(results[entry][values == 0]), np.signbit(values[values == 0])
            )


def test_every_loop_keeps_the_rules_of_the_loop_ir(random):
    model = CompiledModel(analyse(parse(random.source, data=random.data)), 1, "interpreter")
    for entry, loops in model.link(entries_of(model)).loops.items():
        sizes = dict(zip((X, Y), model.programs.sizes(*entry), strict=True))
        for loop in loops:
            for access in loop.accesses():
                positions = access.positions(loop.nest)
                assert 0 <= positions.min() <= positions.max()
                assert positions.max() < sizes.get(access.buffer, access.buffer.size)
            written = {store.access.buffer for store in loop.stores}
            assert not written & {access.buffer for access in loop.loads()}
            for store in loop.stores:
                places = store.access.positions(
                    loop.nest if store.each else loop.nest.without_sum()
                )
                assert len(set(places.tolist())) == len(places)
