"""The programs of one model, and the workspaces that no solve is using."""

from __future__ import annotations

import functools

from diffsl_lab.solver.algebra.recipes import Matrices
from diffsl_lab.solver.host.program import Choices, Derivatives, Program
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.table import METHODS, TIGHT_RTOL, Demands
from diffsl_lab.solver.results import Options
from diffsl_lab.solver.status import DONE, Status
from diffsl_lab.solver.system import System

Kind = tuple[str, bool, Derivatives, int, bool]
"""What shapes a workspace: the method's name, whether the tolerance is tight, derivatives, columns,
and whether it keeps the states."""
_MOST_KINDS_KEPT = 4


def kind_of(options: Options, derivatives: Derivatives, columns: int, keep_states: bool) -> Kind:
    is_tight = options.rtol < TIGHT_RTOL and options.method == "auto"
    return options.method, is_tight, derivatives, columns, keep_states


class Pool:
    def __init__(self, system: System, choices: Choices) -> None:
        self.system, self.choices = system, choices
        self._programs: dict[tuple[Method, Derivatives], Program] = {}
        self.idle: dict[Kind, list[Workspace]] = {}

    @functools.cached_property
    def matrices(self) -> Matrices:
        return Matrices(self.system)

    def program(self, name: str, is_tight: bool, derivatives: Derivatives) -> Program:
        method = METHODS[name](self.system, Demands(derivatives != "none", is_tight))
        if (method, derivatives) not in self._programs:
            new = Program(self.system, self.matrices, method, derivatives, self.choices)
            self._programs.setdefault((method, derivatives), new)
        return self._programs[method, derivatives]

    def take(self, kind: Kind, solves: int = 1) -> Workspace:
        try:
            ws = self.idle[kind].pop()
        except (KeyError, IndexError):
            ws = Workspace(self.system, self.matrices, self.program(*kind[:3]), *kind[3:])
        if not ws.program.optimised:
            ws.program.expect(solves)
        return ws

    def give_back(self, kind: Kind, ws: Workspace, status: int) -> None:
        idle = self.idle.get(kind)
        if idle is None:
            if len(self.idle) >= _MOST_KINDS_KEPT:
                self.idle = {}
            idle = self.idle[kind] = []
        if status == DONE or status != Status.PAUSED:  # Ctrl-C may have left it half changed.
            idle.append(ws)
