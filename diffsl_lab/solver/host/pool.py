"""The programs of one model, and the workspaces that no solve is using."""

from __future__ import annotations

import functools
from typing import NamedTuple

from diffsl_lab.native.definitions import Settings
from diffsl_lab.solver.algebra.recipes import Matrices
from diffsl_lab.solver.host.program import Derivatives, Program
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.table import METHODS, TIGHT_RTOL, Demands
from diffsl_lab.solver.results import Options
from diffsl_lab.solver.status import PAUSED
from diffsl_lab.solver.system import System

_MOST_KINDS_KEPT = 4


class SolveKind(NamedTuple):
    """What shapes a workspace, and the program that runs in it."""

    method: str
    is_tight: bool
    derivatives: Derivatives
    columns: int
    keep_states: bool


def kind_of(options: Options, *, keep_states: bool, is_taped: bool = False) -> SolveKind:
    is_tight = options.rtol < TIGHT_RTOL and options.method == "auto"
    if is_taped:
        return SolveKind(options.method, is_tight, "adjoint", 2, keep_states)
    varied = len(options.sensitivities)
    derivatives: Derivatives = "forward" if varied else "none"
    return SolveKind(options.method, is_tight, derivatives, 1 + varied, keep_states)


class Pool:
    def __init__(self, system: System, overrides: Settings) -> None:
        self.system, self.overrides = system, overrides
        """Unusual settings, for measuring the solver. The small stepper would not heed them."""
        self._programs: dict[tuple[Method, Derivatives], Program] = {}
        self.idle: dict[SolveKind, list[Workspace]] = {}

    @functools.cached_property
    def matrices(self) -> Matrices:
        return Matrices(self.system)

    def program(self, kind: SolveKind) -> Program:
        derivatives = kind.derivatives
        method = METHODS[kind.method](self.system, Demands(derivatives != "none", kind.is_tight))
        if (method, derivatives) not in self._programs:
            new = Program(self.system, self.matrices, method, derivatives, self.overrides)
            self._programs.setdefault((method, derivatives), new)
        return self._programs[method, derivatives]

    def take(self, kind: SolveKind, solves: int = 1) -> Workspace:
        """Return a workspace that no other thread has, for so many solves."""
        try:
            ws = self.idle[kind].pop()
        except (KeyError, IndexError):
            ws = Workspace(self.program(kind), kind.columns, kind.keep_states)
        if not ws.program.optimised:
            ws.program.expect(solves)
        return ws

    def give_back(self, kind: SolveKind, ws: Workspace, status: int) -> None:
        idle = self.idle.get(kind)
        if idle is None:
            if len(self.idle) >= _MOST_KINDS_KEPT:
                self.idle = {}
            idle = self.idle[kind] = []
        if status != PAUSED:  # Ctrl-C may have left it half changed.
            idle.append(ws)
