"""Native functions give the same results as machine code and under CPython."""

from __future__ import annotations

import enum
import importlib
import math
import sys
import threading
import types
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from diffsl_lab import native as nt
from diffsl_lab.native import Address, Floats, Int32, Int32s, Ints, Record, Setting, native
from diffsl_lab.native.definitions import fingerprint

SIZE = Setting("size")
TABLE = (0.5, 1.5, 2)
Unary = Callable[[float], float]
c_abs = nt.c_function("abs", Callable[[Int32], Int32])


class Colour(enum.IntEnum):
    RED = 3


class Inner(Record):
    scale: float
    flag: bool
    apply: Unary


class Outer(Record):
    n: int
    values: Floats
    spare: Floats
    order: Int32s
    inner: Inner


@native
def integers(a: int, b: int) -> int:
    mixed = (a // b) * 7 + a % b + (a // 4) - (a % 8) + (a >> 1) + (~a & 5 | 2) + c_abs(a)
    return mixed + max(a, b, 2) + min(a, b) + abs(a) + (a < b <= 3) + (a or b) + Colour.RED


@native
def floats(x: float, y: float) -> float:
    mixed = nt.fma(x, y, 0.1) / y + nt.sqrt(x)
    if not nt.isfinite(mixed):
        return max(x, y) - min(y, x) + nt.isnan(mixed)
    whole = nt.floor(y) + nt.copysign(int(min(x, 9.0)), y)
    return mixed + whole + nt.bits_to_float(nt.float_to_bits(x) + 1)


@native(inline=True)
def split(x: float, parts: int = 2) -> tuple[float, int]:
    return x / parts, parts


@native
def control(n: int, step: int) -> float:
    result = 0.0
    for i in range(n, -n, step):
        if i == 2:
            continue
        if i == -4 and n > 5:
            break
        result = 0.9 * result + TABLE[i % 3]
    for i in reversed(range(1, n)):
        half, parts = split(result, parts=i)
        result += half if parts > 2 else -1
    while True:
        result, _ = split(result)
        if result < 1:
            return result


@native(inline=False)
def halve(x: float) -> float:
    return x / 2


@native
def records(opaque: Address) -> float:
    job = Outer.at(opaque)
    n = SIZE.value or job.n
    job.inner.apply = halve
    local = Floats.zeros(4)
    tail = job.values[1:]
    for i in range(n):
        job.spare[job.order[i]] = job.inner.apply(tail[i]) * job.inner.scale
        local[i % 4] += tail[i]
    job.inner.flag = not job.inner.flag
    job.values, job.spare = job.spare, job.values
    again = nt.function_at(nt.address_of(halve), Unary)
    return again(nt.total(local.load(0)))


@native(disjoint=True)
def lanes(x: Floats, y: Floats) -> float:
    v = nt.fma(2.5, x.load(0), nt.splat(0.1)) / (1.0 + abs(x.load(1)))
    y.store(0, nt.larger(nt.sqrt(v * v), 0.7) - nt.smaller(-v, x.load(0)))
    return v[2]


@native
def count_up(words: Ints, times: int) -> None:
    for _ in range(times):
        nt.atomic_add(words, 0, 1)
        while not nt.atomic_compare_exchange(words, 1, 0, 1):
            nt.spin_hint()
            nt.thread_yield()
        words[2] += nt.atomic_load(words, 1)
        nt.atomic_store(words, 1, 0)


@native
def uses_a_list(n: int) -> int:
    return [n][0]


@native
def narrows(x: float) -> int:
    n = 0
    n += x
    return n


@native
def fills_in_order(n: int) -> float:
    return Inner(2.0).scale


@native
def names_an_argument(inner: Inner) -> float:
    return inner.apply(1.0, x=2.0)


@pytest.fixture(params=[0, 2])
def level(request):
    return request.param


def test_integer_arithmetic_follows_python(level):
    compiled = nt.build(integers, level=level)
    pairs = [(a, b) for a in range(-9, 10) for b in (-4, -3, 1, 3, 5)]
    assert [compiled(*pair) for pair in pairs] == [integers(*pair) for pair in pairs]


def test_float_arithmetic_gives_the_same_bits(level):
    compiled = nt.build(floats, level=level)
    numbers = np.array([0.0, 0.3, -1.7, 2.0, 1e300, math.inf, math.nan])
    with np.errstate(all="ignore"):
        for x in numbers:
            np.testing.assert_array_equal(
                [compiled(x, y) for y in numbers], [floats(x, y) for y in numbers]
            )


@pytest.mark.parametrize(("n", "step"), [(0, -1), (3, -1), (7, -1), (7, -3), (4, 1)])
def test_control_flow_agrees(level, n, step):
    assert nt.build(control, level=level)(n, step) == control(n, step)


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize("compiled", [False, True])
def test_records_are_shared_with_python(size, compiled):
    spare = np.zeros(3)
    order = np.array([2, 0, 1], np.int32)
    job = Outer(n=3, values=np.arange(4.0), spare=spare, order=order, inner=Inner(scale=4))
    with nt.using({SIZE: size}):
        result = (nt.build(records, {SIZE: size}) if compiled else records)(job.address)
    assert result == (1.5 if size else 3.0)
    assert list(spare) == [4, 0 if size else 6, 2]
    assert job.inner.flag
    assert job.values[0] == 4


def test_lanes_agree(level):
    x, got, expected = Floats(np.array([0.1, -2, 3, 0.4, 5])), Floats.zeros(4), Floats.zeros(4)
    assert nt.build(lanes, level=level)(x, got) == lanes(x, expected)
    np.testing.assert_array_equal(got.numpy, expected.numpy)


def test_atomics_lose_no_update():
    words, compiled = Ints.zeros(3), nt.build(count_up)
    count_up(words, 5)
    threads = [threading.Thread(target=compiled, args=(words, 20_000)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(words.numpy) == [60_005, 0, 60_005]


def test_cpython_checks_bounds():
    with pytest.raises(IndexError):
        lanes(Floats.zeros(4), Floats.zeros(4))


def test_a_setting_is_folded_into_the_code():
    assert "Outer.n" in nt.llvm_ir(records)
    assert "Outer.n" not in nt.llvm_ir(records, {SIZE: 2})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (uses_a_list, r"`\[n\]` is not native"),
        (narrows, "expected int"),
        (fills_in_order, "Inner takes its fields as keywords"),
        (names_an_argument, "takes no keywords"),
    ],
)
def test_other_python_is_refused_with_its_line(function, message):
    with pytest.raises(nt.TranslationError, match=rf"test_native.py:\d+: .*{message}"):
        nt.llvm_ir(function)


@native
def is_large(n: int) -> bool:
    return SIZE.value > 0 and n > SIZE.value


@native
def doubled(n: int) -> int:
    return 2 * n


@native
def guarded(n: int) -> int:
    low, high = n, n + 1
    if n > 0 and is_large(n):
        low, high = doubled(high), low
    return low - high


@pytest.mark.parametrize("size", [0, 3])
def test_a_predicate_that_settings_decide_leaves_out_what_it_guards(size):
    ir = nt.llvm_ir(guarded, {SIZE: size})
    assert ("doubled" in ir) == (size > 0)
    assert "insertvalue" not in ir
    assert [*map(nt.build(guarded, {SIZE: size}, level=0), (2, 5))] == [-1, 7 if size else -1]


class Weights(NamedTuple):
    weights: tuple[float, ...]


READER = """
from diffsl_lab.native import native
from some_tables import METHOD

@native
def weight(i: int) -> float:
    return METHOD.weights[i]
"""


def test_code_is_built_again_when_a_table_that_it_imports_has_changed(tmp_path, monkeypatch):
    (tmp_path / "table_reader.py").write_text(READER)
    monkeypatch.syspath_prepend(tmp_path)
    for last in (2.0, 3.0):
        tables = types.SimpleNamespace(METHOD=Weights(weights=(1.0, last)))
        monkeypatch.setitem(sys.modules, "some_tables", tables)
        weight = importlib.import_module("table_reader").weight
        assert nt.build(weight, level=0)(1) == last
        del sys.modules["table_reader"]
        fingerprint.cache_clear()  # As in a new process.
