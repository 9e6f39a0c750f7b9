"""What a method is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from diffsl_lab.native import Address, Binding, Floats, Setting
from diffsl_lab.solver.stepping.stepper import MethodMemory


def _has_no_derivatives(*arguments: object) -> NoReturn:
    raise NotImplementedError("`table.py` must choose another method for derivatives")


class Method(NamedTuple):
    """The functions are native. All but `transpose` take the address of the `Run`."""

    name: str
    memory: type[MethodMemory]
    start: Callable[[Address], float]
    """Forgets the past. Returns the *stretch*: how many times longer than one of order 1 the first
    step may be."""
    step: Callable[[Address, float], int]
    """Attempts a step that ends no later than a limit, and sets the length of the next. If it is
    accepted, it leaves its interpolant in the history and its end in `x` and on the clock."""
    degree: int
    """The highest that its interpolant has."""
    stages: int
    is_implicit: bool
    """Whether it needs the Jacobian and a Newton matrix, and so can solve constraints."""
    record: Callable[[Address, float], None] = _has_no_derivatives
    """Puts on the tape the step just accepted, which began at the given time."""
    transpose: Callable[[Address, Floats, Floats], int] = _has_no_derivatives
    """Given the `Adjoint`, and the header and body of one of those entries, undoes it."""
    needs_time_derivative: bool = False
    """Whether it takes dF/dt, by `jvp`, from a model whose `F` reads the time."""
    needs_series: bool = False
    """Whether it takes the model's Taylor series."""
    members: tuple[str, ...] = ()
    """The names of the methods that it switches between, if any."""
    reads: tuple[Setting, ...] = ()
    """The settings on which its step depends, besides the sizes and `SENS`."""
    bindings: tuple[tuple[Binding[Any], Any], ...] = ()
    """What its functions are to be built with."""


METHOD: Binding[Method] = Binding("method")
DEPTH = Setting("depth")
"""That of the history, which the members of a method share. Each method binds it."""
