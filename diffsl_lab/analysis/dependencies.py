"""What a value depends on, and how that follows from its operands."""

from __future__ import annotations

from enum import IntFlag
from functools import cache, lru_cache


class Depends(IntFlag):
    """What a value depends on, and how."""

    NOTHING = 0
    PARAMS = 1
    MODE = 2
    TIME = 4
    STATE = 8
    DUDT = 16
    NONLINEAR_IN_DUDT = 32
    SLOPED = 64
    """Changes with time even while every switch is held."""
    CURVED = 128
    """Is not affine in time and the states, even while every switch is held."""
    MOVING = 256
    """Changes with the states even while every switch is held."""
    FOLDED = 512
    """Does so through something that turns back, such as `abs` or a product."""
    CLAMPED = 1024
    """Does so through `min` or `max`."""
    SUMMED = 2048
    """Does so through a sum over an index."""
    MIXED = 4096
    """Does so through a vector of such sums."""
    CENTRED = 8192
    """Does so through the distance from a fixed place, as `x - 5` and `cosh(x)` do."""
    MODULATED = 16384
    """Does so through a product with a wave: a factor that curves in time alone."""
    CHANGING = SLOPED | MOVING
    VARYING = TIME | STATE | DUDT

    # Those of `enum` take a microsecond, for each of several uses by each node of a model.
    __and__ = cache(IntFlag.__and__)
    __or__ = cache(IntFlag.__or__)


_STEPS = ("heaviside", "negative", "copysign", "floor")
_SHAPES = {
    **dict.fromkeys(("abs", "square", "hypot", "sin", "cos"), Depends.FOLDED),
    "cosh": Depends.FOLDED | Depends.CENTRED,
    **dict.fromkeys(("min", "max"), Depends.CLAMPED),
}
_KEPT_WHEN_HELD = Depends.PARAMS | Depends.MODE | Depends.VARYING | Depends.NONLINEAR_IN_DUDT


def dependency_class(depends: Depends) -> str:
    """Return the language's name for the class of a value."""
    for flags, name in (
        (Depends.DUDT, "dudt-dependent"),
        (Depends.STATE, "state-dependent"),
        (Depends.TIME, "time-dependent"),
        (Depends.PARAMS | Depends.MODE, "input-dependent"),
    ):
        if depends & flags:
            return name
    return "constant"


def is_switch(condition: Depends) -> bool:
    """Tell whether the solver holds a condition with these dependencies."""
    return bool(condition & Depends.CHANGING) and not condition & Depends.DUDT


def is_wave(depends: Depends) -> bool:
    """Tell a value that curves in time, and does not change with the states."""
    return Depends.CURVED | Depends.SLOPED in depends and Depends.MOVING not in depends


def condition_places(op: str, count: int) -> range:
    """Return which of `count` arguments of a function count by their sign or whole part alone."""
    if op == "piecewise":
        return range(0, count - 1, 2)
    return range(count - 1, count) if op in _STEPS else range(0)


@lru_cache(maxsize=4096)
def combine(op: str, args: tuple[Depends, ...]) -> Depends:
    """Return the dependencies of `op` on arguments with these."""
    if op == "signed":
        return args[0]
    if op == "quotient":
        return combine("/", args)
    if op == "remainder":
        return combine("+", (args[0], combine("*", args[1:])))
    for place in condition_places(op, len(args)):
        if is_switch(args[place]):  # The solver holds it, so it does not slope.
            args = (*args[:place], args[place] & _KEPT_WHEN_HELD, *args[place + 1 :])
    depends = Depends.NOTHING
    for arg in args:
        depends |= arg
    is_on_dudt = [bool(arg & Depends.DUDT) for arg in args]
    if not _is_linear(op, is_on_dudt):
        depends |= Depends.NONLINEAR_IN_DUDT
    depends = _with_shape(op, args, depends)
    changes = [bool(arg & Depends.CHANGING) for arg in args]
    if op in ("piecewise", "where"):  # While its conditions stay, it is one of its branches.
        conditions = condition_places(op, len(args)) if op == "piecewise" else [0]
        is_straight = not any(changes[place] for place in conditions)
    else:
        is_straight = _is_linear(op, changes)
    return depends if is_straight else depends | Depends.CURVED


def _with_shape(op: str, args: tuple[Depends, ...], depends: Depends) -> Depends:
    """Update the flags from `FOLDED` on in `depends`, which is that of all of `args`."""
    movers = sum(bool(arg & Depends.MOVING) for arg in args)
    if op == "*" and movers and any(map(is_wave, args)):
        depends |= Depends.MODULATED
    if op in _SHAPES and movers:
        depends |= _SHAPES[op]
    elif op == "*" and movers == 2:
        depends |= Depends.FOLDED
    elif op == "-" and movers == 1 and not depends & Depends.CURVED:
        depends |= Depends.CENTRED
    elif op in ("+", "-") and movers == 2 and depends & Depends.CURVED:
        depends &= ~Depends.CENTRED
    return depends


def _is_linear(op: str, varies: list[bool]) -> bool:
    """Tell whether `op` is affine in those of its arguments that vary."""
    if op == "*":
        return not all(varies)
    if op == "/":
        return not varies[1]
    return op in ("+", "-", "gap", "neg", "choose", "place") or not any(varies)
