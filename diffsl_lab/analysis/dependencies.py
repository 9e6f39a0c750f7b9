"""What a value depends on, and how that follows from its operands."""

from __future__ import annotations

from enum import IntFlag
from functools import lru_cache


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
    """Does so other than along a straight line."""
    VARYING = TIME | STATE | DUDT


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
    """Tell whether a condition with these dependencies is a breakpoint of the solver."""
    return condition & Depends.VARYING == Depends.TIME


def condition_places(op: str, count: int) -> range:
    """Return which of `count` arguments of a function count by their sign alone."""
    if op == "piecewise":
        return range(0, count - 1, 2)
    return range(count - 1, count) if op in ("heaviside", "negative", "copysign") else range(0)


@lru_cache(maxsize=4096)
def combine(op: str, args: tuple[Depends, ...]) -> Depends:
    """Return the dependencies of `op` on arguments with these."""
    if op in ("counted", "signed"):
        return args[0]
    for place in condition_places(op, len(args)):
        if is_switch(args[place]):  # The solver holds it, so it does not slope.
            args = (
                *args[:place],
                args[place] & ~(Depends.SLOPED | Depends.CURVED),
                *args[place + 1 :],
            )
    depends = Depends.NOTHING
    for arg in args:
        depends |= arg
    for flag, bent in ((Depends.DUDT, Depends.NONLINEAR_IN_DUDT), (Depends.SLOPED, Depends.CURVED)):
        carriers = [bool(arg & flag) for arg in args]
        if op == "*":
            is_linear = not all(carriers)
        elif op == "/":
            is_linear = not carriers[1]
        elif op == "piecewise" and flag is Depends.SLOPED:
            is_linear = not any(carriers[place] for place in condition_places(op, len(args)))
        elif op == "where" and flag is Depends.SLOPED:
            is_linear = not carriers[0]
        else:
            is_linear = op in ("+", "-", "gap", "neg", "choose") or not any(carriers)
        if not is_linear:
            depends |= bent
    return depends
