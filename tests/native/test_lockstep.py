"""Code in lockstep gives each lane what CPython gives a single run."""

import numpy as np
import pytest

from diffsl_lab.native import (
    Floats,
    Ints,
    Record,
    TranslationError,
    build,
    float_to_bits,
    llvm_ir,
    native,
)
from diffsl_lab.native.lockstep import count_of, in_lockstep, rank


class Walker(Record):
    place: int
    value: float
    steps: int
    seen: Floats
    is_walking: bool


@native
def halve_or_triple(x: float, is_even: bool) -> float:
    if is_even:
        return x / 2
    if x > 1e4:
        return 1.0
    return 3 * x + 1


@native(rolled=True)
def remember(walker: Walker) -> None:
    for i in range(20):
        if walker.steps == i:
            walker.seen[i] = walker.value


@native
def collatz(starts: Floats, results: Floats, steps: Ints, count: int) -> int:
    walker, taken = Walker(seen=Floats.zeros(20)), 0
    while taken < count or count_of(walker.is_walking):
        if not walker.is_walking:
            walker.place = taken + rank()
            walker.is_walking = walker.place < count
            taken += count_of(walker.is_walking)
            if walker.is_walking:
                walker.value, walker.steps, walker.seen[3] = starts[walker.place], 0, -1.0
        remember(walker)
        while walker.is_walking and walker.value > 1 and int(walker.value) & 3 == 0:
            walker.value /= 4
        if walker.is_walking and walker.value <= 1:
            results[walker.place], steps[walker.place] = walker.seen[3], walker.steps
            walker.is_walking = False
        else:
            walker.value = halve_or_triple(walker.value, int(walker.value) & 1 == 0)
            walker.steps += 1
    return taken


@pytest.mark.parametrize(("lanes", "count"), [(1, 9), (2, 1), (4, 0), (4, 43), (8, 43)])
def test_runs_that_branch_and_end_apart(lanes, count):
    found = []
    for run in (collatz, build(collatz, in_lockstep(lanes))):
        results, steps = np.zeros(count + 1), np.zeros(count + 1, np.int64)
        assert run(Floats(np.arange(1.0, 50)), Floats(results), Ints(steps), count) == count
        found.append((results.tolist(), steps.tolist()))
    assert found[0] == found[1]


@native
def bits_as_floats(values: Floats) -> None:
    at = rank()
    values[at] = float(float_to_bits(values[at]))


def test_whole_numbers_of_any_size_round_as_in_python():
    values = np.array([0.0, -0.0, 5e-324, -np.pi, np.pi, 1e308, -1e-300, np.inf])
    expected = [float(bits) for bits in values.view(np.int64).tolist()]
    build(bits_as_floats, in_lockstep(8))(Floats(values))
    assert values.tolist() == expected


@native
def first_positive(x: Floats) -> float:
    for i in range(2):
        if x[i] > 0:
            return x[i]
    return 0.0


@native
def leaves_a_loop(values: Floats) -> None:
    values[rank()] = first_positive(Floats.zeros(2))


def test_a_return_that_masks_cannot_express_is_refused():
    with pytest.raises(TranslationError, match="in first_positive: under a mask, `return`"):
        llvm_ir(leaves_a_loop, in_lockstep(4))


@native
def breaks_under_a_mask(values: Floats) -> None:
    while values[0] > 0:
        if values[rank()] > 1:
            break


def test_a_break_that_masks_cannot_express_is_refused():
    with pytest.raises(TranslationError, match="`break` cannot be under a mask"):
        llvm_ir(breaks_under_a_mask, in_lockstep(4))
