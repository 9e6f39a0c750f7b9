"""Doing beforehand all that needs Python, for the solves of `solves.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from diffsl_lab.codegen import functions
from diffsl_lab.core import Core
from diffsl_lab.exporting.planning import ExportedSchedule
from diffsl_lab.exporting.solves import SCHEDULED, Prepared
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.native import Floats
from diffsl_lab.native.definitions import Settings
from diffsl_lab.native.libraries import AddressTable
from diffsl_lab.native.memory import NumberPointer
from diffsl_lab.request.schedule import Schedule
from diffsl_lab.runtime.linking import SETUP, Entry, InterpretedPrograms
from diffsl_lab.solver import Options
from diffsl_lab.solver.host.program import entry_position
from diffsl_lab.solver.kit import Kit
from diffsl_lab.solver.model import ENTRY_WORDS
from diffsl_lab.solver.request import Request

_EVENT_ROWS = 64


class Solve(NamedTuple):
    prepared: Prepared
    settings: Settings
    """For building the functions of `solves.py`."""


class Solves:
    """Some kinds of solve of one model, which share its `programs`.

    Raises ValueError, with the reason, if one of them needs Python.
    """

    def __init__(self, core: Core, params: Any, kinds: Sequence[Options]) -> None:
        self._core, self._params = core, np.array(params, float)
        kits = [
            core.solver.standalone(
                self._params, options._replace(schedule=None), rows=0, events=_EVENT_ROWS
            )
            for options in kinds
        ]
        entries: set[Entry] = {entry for kit in kits for entry in kit.entries}
        for options in kinds:
            entries |= {(f, op) for f in self._dose_tensors(options) for op in ("linearize", "jvp")}
        with core.compiled.lock:
            linked = InterpretedPrograms(core.compiled.programs, entries)
            fused = {
                entry: loops if entry == SETUP else fuse(loops, linked.programs.results(*entry))
                for entry, loops in linked.loops.items()
            }
            layout = linked.layout
            layout.place(loop for loops in fused.values() for loop in loops)
            written = {entry: functions.program(loops, layout) for entry, loops in fused.items()}
        written |= linked.written
        self._keys = {entry: function.key for entry, function in written.items()}
        self.programs = {function.key: function for function in written.values()}
        self._image, self._frame_size = Floats(layout.image()), layout.frame_size
        self.kinds = list(map(self._prepare, kits, kinds))

    def _prepare(self, kit: Kit, options: Options) -> Solve:
        kit.plan.blueprint.sizes.frame = self._frame_size
        table: list[str | NumberPointer[Any] | None] = [None] * ENTRY_WORDS
        for entry in kit.entries:
            at = entry_position(entry)
            table[at : at + 2] = self._keys[entry], self._image
        prepared = Prepared(
            plan=kit.plan, entries=AddressTable.of(table), request=self._request(options)
        )
        if options.schedule is not None:
            prepared.schedule = self._schedule(options)
        return Solve(prepared, {**kit.settings, SCHEDULED: int(options.schedule is not None)})

    def _request(self, options: Options) -> Request:
        n, stops = self._core.states.count, self._core.compiled.size("stop")
        has_atols = isinstance(options.atol, np.ndarray)
        return Request(
            t0=options.t0,
            rtol=options.rtol,
            atol=0.0 if has_atols else options.atol,
            max_step=options.max_step,
            max_steps=options.max_steps,
            mode=options.mode,
            goes_on=options.pending is not None,
            has_u0=options.u0 is not None,
            has_atols=has_atols,
            is_new=True,
            params=self._params,
            varied=np.array(options.sensitivities, np.int64),
            u0=np.full(n, np.nan if options.u0 is None else options.u0),
            atols=np.full(n, options.atol),
            pending=np.isin(np.arange(stops), options.pending or ()).astype(np.int64),
        )

    def _dose_tensors(self, options: Options) -> list[str]:
        """Return the functions for the names in the doses that are not inputs."""
        names = cast(Schedule, options.schedule).doses.names if options.schedule else ()
        return [f"tensor {name}" for name in names if self._core.inputs.find(name) is None]

    def _schedule(self, options: Options) -> ExportedSchedule:
        core, schedule = self._core, cast(Schedule, options.schedule)
        doses, changes = schedule.doses, schedule.changes
        code: list[str | NumberPointer[Any] | None] = []
        positions, longest = [], 0
        for name in doses.names:
            if (position := core.inputs.find(name)) is not None:
                code += [None, None]
            else:
                symbol = core.symbol(name)
                storage = core.compiled.lowered.storage[symbol.tensor]
                stored = storage.box(symbol.start, symbol.shape)[0]
                if not len(stored):
                    raise ValueError(f"`{name}` in doses is always zero: write 0 in its place")
                position, longest = stored[0], max(longest, storage.count)
                code += [self._keys[f"tensor {name}", op] for op in ("linearize", "jvp")]
            positions.append(np.asarray(position).item())
        arrays = {
            "dose_t": doses.t,
            "to": doses.to,
            "numbers": doses.numbers,
            "named": doses.named,
            "change_t": changes.t,
            "change_input": changes.input,
            "change_value": changes.value,
            "position": np.array(positions, np.int64),
        }
        return ExportedSchedule(
            **{name: np.ascontiguousarray(array) for name, array in arrays.items()},
            doses=len(doses.t),
            changes=len(changes.t),
            names=len(doses.names),
            code=AddressTable.of([*code, self._image]),
            longest_result=longest,
            columns=1 + len(options.sensitivities),
            params=len(self._params),
        )
