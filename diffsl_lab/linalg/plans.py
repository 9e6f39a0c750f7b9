"""What every way of solving linear systems offers."""

from __future__ import annotations

from typing import Protocol

from diffsl_lab.linalg.factors import Factors, SchemeTables


class FactorSpace(Protocol):
    """The memory of one solve at a time, and the addresses of the functions that use it."""

    @property
    def factors(self) -> Factors:
        """The record at `address`, which always points at the latest functions."""

    @property
    def address(self) -> int: ...

    @property
    def reset(self) -> int: ...

    @property
    def factor(self) -> int: ...

    @property
    def solve(self) -> int: ...

    @property
    def solve_transposed(self) -> int: ...

    def optimise(self) -> None:
        """Switch to the fastest code, at any time between calls; then read the addresses again.

        The factors are kept, and the results stay the same to the bit.
        """

    def grow(self) -> None:
        """Supply what `factor` lacked when it returned `NEEDS_MEMORY`."""


class Plan(Protocol):
    """How to factorise matrices of one pattern. Immutable, and shared between threads."""

    @property
    def kind(self) -> str:
        """The method. With "dense" there is no workspace: inline `linalg.dense` instead."""

    @property
    def threaded(self) -> bool:
        """Whether a thread team would be used."""

    @property
    def cost(self) -> float:
        """About how many solves take as long as one factorisation."""

    @property
    def scheme(self) -> SchemeTables | None:
        """With fixed pivots, the tables from which `fixed.place_factors` makes a workspace."""

    def workspace(self, *, optimised: bool = True) -> FactorSpace:
        """Allocate one. Unless `optimised`, a small system may get code that compiles sooner."""
