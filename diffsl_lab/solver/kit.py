"""What it takes to build a solver that needs no host: see `standalone.py`."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.native import Record
from diffsl_lab.native.definitions import Settings
from diffsl_lab.solver.algebra.mass import RankAnalysis
from diffsl_lab.solver.blueprint import Blueprint
from diffsl_lab.solver.system import Entry


class SolvePlan(Record):
    """Read-only numbers, arrays and records, with no code among them."""

    blueprint: Blueprint
    rank: RankAnalysis
    """Only with a mass matrix."""


class Kit(NamedTuple):
    plan: SolvePlan
    settings: Settings
    entries: frozenset[Entry]
    """The model's functions that the solve calls, all over the frame of `system.link(entries)`."""
