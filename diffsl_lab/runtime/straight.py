"""Some of a small model's programs as straight-line code, which native functions inline."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from diffsl_lab.codegen.series import inlinable_series
from diffsl_lab.codegen.straight import inlinable_line
from diffsl_lab.kernels.ir import Buffer, T, X, Y
from diffsl_lab.kernels.programs import Programs
from diffsl_lab.kernels.series import recurrences
from diffsl_lab.kernels.straight import MOST_OPERATIONS, Cell, StraightLine, Tracer
from diffsl_lab.native import Floats, Lanes
from diffsl_lab.native.inlined import inline_ir
from diffsl_lab.runtime.linking import SERIES, SETUP, Entry
from diffsl_lab.solver.system import HIGHEST_ORDER, Slots

_SCALAR = Callable[[Floats, float, Floats, Floats], None]
_VECTOR = Callable[[Floats, Lanes, Floats, Floats], None]


class StraightPrograms:
    """Implements `diffsl_lab.solver.system.WrittenOut`.

    The frame holds only what one program leaves for another. Raises `TooLongError` if a program
    has over `limit` operations.
    """

    def __init__(
        self, programs: Programs, entries: Iterable[Entry], limit: int = MOST_OPERATIONS
    ) -> None:
        self.lines: dict[Entry, StraightLine] = {}
        self._targets: dict[Entry, list[Cell]] = {}
        self._frame: dict[Cell, int] = {}
        self.slots = Slots(-1, *map(self._reserve, programs.slots()))  # It has no team.
        entries = set(entries)
        if SERIES in entries:
            self._series = recurrences(programs)
            self.lines[SERIES] = StraightLine(self._series.body, ())
        self._write_out(programs, sorted(entries - {SETUP, SERIES}), limit)
        self.frame_size = len(self._frame)
        self.length = sum(len(line.body) for line in self.lines.values())

    def function(self, entry: Entry, width: int) -> Any:
        """Return a program as `(frame, t, x, y) -> None`, for a `Binding`."""
        name = f"{entry[0].partition(' ')[0]}_{entry[1]}"
        if entry == SERIES:
            text = inlinable_series(name, self._series, self._frame, width, HIGHEST_ORDER)
        else:
            text = inlinable_line(name, self.lines[entry], self._targets[entry], self._frame, width)
        return inline_ir(name, _SCALAR if width == 1 else _VECTOR, text)

    def _reserve(self, buffers: list[Buffer]) -> int:
        start = len(self._frame)
        for buffer in buffers:
            for at in range(buffer.size):
                self._frame[buffer, at] = len(self._frame)
        return start

    def _write_out(self, programs: Programs, entries: list[Entry], limit: int) -> None:
        """Fill in `lines`, what each stores, and the rest of the frame.

        `setup` and `linearize` leave values for the others, so they are traced first. They are
        also trimmed last, when it is known which of those values anything reads.
        """
        tracers = {SETUP: Tracer(programs, limit)}
        tracers[SETUP].run(programs.setup(function for function, _ in entries))
        targets: dict[Entry, list[Cell]] = {SETUP: []}
        for entry in sorted(entries, key=lambda entry: entry[1] != "linearize"):
            function, operation = entry
            earlier = tracers[SETUP].stored
            if operation in ("jvp", "vjp"):
                earlier = earlier | tracers[function, "linearize"].stored
            tracers[entry] = Tracer(programs, limit, earlier)
            targets[entry] = [(Y, at) for at in range(len(tracers[entry].call(*entry)))]
            if operation == "vjp":
                totals = programs.param_cotangent, programs.time_cotangent
                targets[entry] += [(b, at) for b in totals for at in range(b.size)]
        loads = self.lines[SERIES].loads() if SERIES in self.lines else []
        wanted = {cell: None for cell in loads if cell[0] not in (T, X)}
        for entry, tracer in reversed(tracers.items()):
            if entry == SETUP or entry[1] == "linearize":
                targets[entry] += [cell for cell in wanted if cell in tracer.stored]
            line = self.lines[entry] = tracer.line(tracer.read(*cell) for cell in targets[entry])
            wanted |= {cell: None for cell in line.loads() if cell[0] not in (T, X)}
        for cell in wanted:
            self._frame.setdefault(cell, len(self._frame))
        self._targets = targets
