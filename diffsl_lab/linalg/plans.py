"""What the analysis of a pattern gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from diffsl_lab.linalg.factors import Factorizer, SchemeTables


@dataclass(frozen=True, slots=True)
class Plan:
    """How to factorise matrices of one pattern. It is shared between threads."""

    kind: str
    """The method. With "dense" there is no workspace: inline `linalg.dense` instead."""
    cost: float
    """About how many solves take as long as one factorisation."""
    make_factorizer: Callable[[], Factorizer] | None = None
    threaded: bool = False
    """Whether a thread team would be used."""
    least_level: int = 2
    """The optimisation level that will do at first."""
    scheme: SchemeTables | None = None
    """With fixed pivots, the tables from which `fixed.place_factors` makes a workspace."""

    def workspace(self, *, optimised: bool = True) -> Factorizer:
        """Allocate one. Unless `optimised`, a small system may get code that compiles sooner."""
        if self.make_factorizer is None:
            raise TypeError(f"a plan of kind {self.kind!r} has no workspace")
        factorizer = self.make_factorizer()
        factorizer.compile(2 if optimised else self.least_level)
        return factorizer
