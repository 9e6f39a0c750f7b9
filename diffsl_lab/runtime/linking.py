"""Some of a model's programs over one frame: as machine code, or for the interpreter."""

from __future__ import annotations

import ctypes
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain

import numpy as np

from diffsl_lab import jit
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.codegen import functions
from diffsl_lab.codegen.layout import TEAM_SLOT, Layout, space_of
from diffsl_lab.codegen.writer import Argument
from diffsl_lab.kernels.bands import may_be_banded
from diffsl_lab.kernels.fusion import fuse, fused_length
from diffsl_lab.kernels.interpreter import Interpreter
from diffsl_lab.kernels.ir import Buffer, Loop, T, X, Y
from diffsl_lab.kernels.programs import Programs
from diffsl_lab.native.memory import data_address
from diffsl_lab.runtime.runner import KernelCall, make_plan, runner
from diffsl_lab.runtime.sharing import Sharing
from diffsl_lab.runtime.small_loops import describe, is_small, loop_runner, scratch_size
from diffsl_lab.solver.system import HIGHEST_ORDER, Slots

Entry = tuple[str, str]
"""A function and an operation: the solver's, or one of the further ones that `Programs` has."""
SETUP = ("setup", "value")
SERIES = ("rhs", "series")
_Addresses = tuple[int, int]
"""Of a kernel and of its arguments."""

_POINTER = ctypes.c_void_p
_PROGRAM = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, ctypes.c_double, _POINTER, _POINTER)
_callable = lru_cache(maxsize=256)(_PROGRAM)

# What the optimised build costs, in seconds, and the share of that to spend running before it.
_SECONDS_PER_BUILD = 0.01
_SECONDS_PER_INSTRUCTION = 2e-4
_SECONDS_PER_BANDED_POINT = 1e-7
_PATIENCE = 0.25
_LONGEST_WAIT = 0.5
"""A build that would take longer runs beside the solves."""
MOST_INSTRUCTIONS_TO_OPTIMISE = 30_000
MOST_INSTRUCTIONS_INTERPRETED = 5_000


class LinkedPrograms(ABC):
    """Implements `diffsl_lab.solver.system.Linked`."""

    threads = 1

    def __init__(self, programs: Programs, entries: Iterable[Entry]) -> None:
        entries = sorted(set(entries) - {SETUP})
        self.programs = programs
        self.loops = {entry: programs.program(*entry) for entry in entries if entry != SERIES}
        self.loops[SETUP] = programs.setup(function for function, _ in entries)
        slots = programs.slots()
        self.layout = Layout(chain(*slots), chain(*self.loops.values()))
        sizes = (sum(buffer.size for buffer in slot) for slot in slots[:-1])
        starts = accumulate(sizes, initial=self.layout.offsets[programs.lowered.mode])
        self.slots = Slots(TEAM_SLOT, *starts)
        self.written: dict[Entry, functions.Function] = {}
        """The programs that are not made of loops."""
        if SERIES in entries:
            from diffsl_lab.codegen.series import series_function
            from diffsl_lab.kernels.series import recurrences

            self.written[SERIES] = series_function(
                recurrences(programs), self.layout, HIGHEST_ORDER
            )

    @property
    def frame_size(self) -> int:
        return self.layout.frame_size

    @abstractmethod
    def pointers(self, entry: Entry) -> tuple[int, int]: ...

    @abstractmethod
    def account(self, seconds: float) -> bool: ...

    @abstractmethod
    def call(self, entry: Entry, frame: FloatArray, t: float, x: FloatArray, y: FloatArray) -> None:
        """Run a program from Python, on contiguous arrays of the right lengths."""


class NativePrograms(LinkedPrograms):
    """Starts with a cached kernel for each loop, and fuses them once the work done pays for it.

    A small loop is interpreted until then, unless it is among those `compiled` already.
    """

    def __init__(
        self,
        programs: Programs,
        entries: Iterable[Entry],
        kernel: Callable[[Loop], functions.Function],
        compiled: Container[Loop],
        sharing: Sharing,
    ) -> None:
        super().__init__(programs, entries)
        self._sharing = sharing
        self._results = {entry: programs.results(*entry) for entry in self.loops if entry != SETUP}
        self._image = self.layout.image()
        self._pointers: dict[Entry, tuple[int, int]] = {}
        self._alive: list[object] = []
        """All that a pointer was ever given to: a solve may still be running the old code."""
        every_loop = list(chain(*self.loops.values()))
        self.threads = sharing.threads if any(map(sharing.splits, every_loop)) else 1

        size = sum(fused_length(self.loops[entry]) for entry in self._results)
        points = sum(loop.nest.points for loop in every_loop if may_be_banded(loop))
        self._may_optimise = size <= MOST_INSTRUCTIONS_TO_OPTIMISE
        self._build_seconds = (
            _SECONDS_PER_BUILD
            + _SECONDS_PER_INSTRUCTION * size
            + _SECONDS_PER_BANDED_POINT * points
        )
        self._seconds, self.is_optimised = 0.0, False
        self._claim = threading.Lock()
        """Taken for good by the one thread that makes a short build."""

        small = [
            loop
            for loop in every_loop
            if loop not in compiled and is_small(loop) and not sharing.splits(loop)
        ]
        is_brief = sum(len(loop.body) for loop in small) <= MOST_INSTRUCTIONS_INTERPRETED
        interpreted = self._interpret(small) if small and is_brief and self._may_optimise else {}
        self._link_whole(self.written, self._image)
        self._link_kernels(self.loops, kernel, interpreted, self.layout, self._image)

    def pointers(self, entry: Entry) -> tuple[int, int]:
        return self._pointers[entry]

    def call(self, entry: Entry, frame: FloatArray, t: float, x: FloatArray, y: FloatArray) -> None:
        code, data = self._pointers[entry]
        _callable(code)(data, data_address(frame), t, data_address(x), data_address(y))

    def account(self, seconds: float) -> bool:
        if self.is_optimised or not self._may_optimise:
            return self.is_optimised
        self._seconds += seconds
        if self._seconds <= _PATIENCE * self._build_seconds:
            return False
        if self._build_seconds > _LONGEST_WAIT:
            self._builder.is_done(wait=seconds if math.isinf(seconds) else 0.0)
        elif self._claim.acquire(blocking=False):
            self.optimise()
        return self.is_optimised

    @cached_property
    def _builder(self) -> jit.Aside:
        return jit.Aside(self.optimise)

    def optimise(self) -> None:
        """Swap in the optimised build. It changes nothing else, so a fork can start it again."""
        fused = {entry: fuse(self.loops[entry], kept) for entry, kept in self._results.items()}
        layout = self.layout.copy()
        layout.place(chain(*fused.values()))  # Fused loops may have constants of their own.
        image = layout.image() if layout.image_size > len(self._image) else self._image
        shared, whole = {}, {}
        for entry, loops in fused.items():
            if self.threads > 1 and any(map(self._sharing.splits, loops)):
                shared[entry] = loops
            else:
                whole[entry] = functions.program(loops, layout)
        self._link_kernels(shared, functions.kernel, {}, layout, image)
        self._link_whole(whole, image)
        self.is_optimised = True

    def _link_whole(self, whole: dict[Entry, functions.Function], image: FloatArray) -> None:
        symbols = functions.load(whole.values())
        self._alive += [symbols, image]
        for entry, function in whole.items():
            self._pointers[entry] = symbols[function.key].address, image.ctypes.data

    def _interpret(self, loops: list[Loop]) -> dict[Loop, _Addresses]:
        scratch = Buffer("scratch", max(map(scratch_size, loops)))
        self.layout.place_buffer(scratch)
        described = {loop: describe(loop, self.layout, scratch) for loop in loops}
        self._alive.append(described)
        code = int(loop_runner().address)
        return {loop: (code, data_address(words)) for loop, words in described.items()}

    def _link_kernels(
        self,
        programs: dict[Entry, list[Loop]],
        kernel: Callable[[Loop], functions.Function],
        interpreted: dict[Loop, _Addresses],
        layout: Layout,
        image: FloatArray,
    ) -> None:
        kernels = {
            loop: kernel(loop) for loop in chain(*programs.values()) if loop not in interpreted
        }
        symbols = functions.load(kernels.values())
        arguments = _as_words([a for each in kernels.values() for a in each.arguments], layout)
        self._alive += [symbols, arguments, image]
        addresses, at = dict(interpreted), arguments.ctypes.data
        for loop, function in kernels.items():
            addresses[loop] = symbols[function.key].address, at
            at += arguments.itemsize * len(function.arguments)
        for entry, loops in programs.items():
            calls = [
                KernelCall(*addresses[loop], _outer_extent(loop), self._sharing.splits(loop))
                for loop in loops
            ]
            plan = make_plan(calls, image.ctypes.data)
            self._alive.append(plan)
            self._pointers[entry] = int(runner().address), plan.ctypes.data


def _outer_extent(loop: Loop) -> int:
    return loop.nest.extents[0] if loop.nest.extents else 1


def _as_words(arguments: list[Argument], layout: Layout) -> IntArray:
    """Return kernels' arguments as they read them."""
    words = np.zeros(len(arguments), np.int64)
    numbers = words.view(np.float64)
    for place, argument in enumerate(arguments):
        if isinstance(argument, float):
            numbers[place] = argument
        elif isinstance(argument, tuple):
            words[place] = layout.offsets[argument[0]] + argument[1]
        elif isinstance(argument, np.ndarray):
            words[place] = layout.table_offset(argument)
        else:
            words[place] = argument
    return words


class InterpretedPrograms(LinkedPrograms):
    """Runs the loops with NumPy. The solver reaches them through callbacks, which is slow."""

    def __init__(self, programs: Programs, entries: Iterable[Entry]) -> None:
        super().__init__(programs, entries)
        self._sizes = {entry: programs.sizes(*entry) for entry in self.loops}
        self._callbacks = {entry: _PROGRAM(partial(self._called, entry)) for entry in self.loops}
        self._failures: dict[int, BaseException] = {}

    def pointers(self, entry: Entry) -> tuple[int, int]:
        return ctypes.cast(self._callbacks[entry], _POINTER).value or 0, 0

    def account(self, seconds: float) -> bool:
        if failure := self._failures.pop(threading.get_ident(), None):
            raise failure
        return False

    def call(self, entry: Entry, frame: FloatArray, t: float, x: FloatArray, y: FloatArray) -> None:
        memory = {
            buffer: frame[offset : offset + buffer.size]
            for buffer, offset in self.layout.offsets.items()
            if space_of(buffer) == "frame"
        }
        memory[T][0] = t
        Interpreter(memory={**memory, X: x, Y: y}).run(self.loops[entry])

    def _called(self, entry: Entry, _: int, frame: int, t: float, x: int, y: int) -> None:
        # An exception, Ctrl-C included, cannot cross native code. It waits for `account`.
        x_size, y_size = self._sizes[entry]
        try:
            self.call(entry, _view(frame, self.frame_size), t, _view(x, x_size), _view(y, y_size))
        except BaseException as failure:
            self._failures.setdefault(threading.get_ident(), failure)
            _view(y, y_size)[:] = np.nan


def _view(address: int, size: int) -> FloatArray:
    if not size:
        return np.zeros(0)
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_double)), (size,))
