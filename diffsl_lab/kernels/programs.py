"""Put loops together into the programs that evaluate and differentiate a model's functions.

A program takes the arguments `T` and `X`, and writes all of `Y`. The functions and operations are
those of `diffsl_lab.solver.system`, and two more: the function `tensor NAME` gives the stored
entries of any tensor, and the operation `param_jacobian` is `jacobian` by the inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from diffsl_lab.analysis.breakpoints import is_time_less_fixed
from diffsl_lab.analysis.checked import Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import TooLargeError
from diffsl_lab.arrays import Mask
from diffsl_lab.kernels.blocks import Watched
from diffsl_lab.kernels.ir import Access, Buffer, Loop, T, X, Y, without_dead_stores
from diffsl_lab.kernels.jacobian import Jacobian, differentiate
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.kernels.partials import Linearisation, linearise
from diffsl_lab.kernels.shaping import accumulate, copy
from diffsl_lab.kernels.sweeps import Tape, forward_sweep, reverse_sweep

TENSOR_NAMES = {"rhs": "F", "mass": "M", "out": "out", "stop": "stop", "reset": "reset"}
# These functions read the solver's holds in place of conditions. The others see each condition as
# it is at their own time; but `out` holds those on states, so that it can be blended as `rhs` is.
_HOLDING_SWITCHES = ("rhs", "mass", "switch", "surface", "pulse")

_FEWEST_TIMED = 32
_NO_ARGUMENT = Buffer("", 0)

_Unbound = tuple[list[Loop], dict[Buffer, Buffer]]
"""A program's loops, and the buffers that are yet to be replaced in them, by `X` for instance."""


class Programs:
    """Builds each program on demand. Not safe for several threads at once."""

    def __init__(self, lowered: LoweredModel, out: Tensor | None = None) -> None:
        """`out` stands in for the model's own."""
        self.lowered, self._out = lowered, out
        self.param_tangent = Buffer("in.tangent", lowered.params.size)
        self.param_cotangent = Buffer("in.cotangent", lowered.params.size)
        self.time_cotangent = Buffer("t.cotangent", 1)
        self._schedules: dict[str, dict[Buffer, list[Loop]]] = {}
        self._linearised: dict[tuple[Loop, Depends], Linearisation] = {}
        self._jacobians: dict[tuple[str, str], Jacobian] = {}
        self._programs: dict[tuple[str, str], list[Loop]] = {}

    def tensor(self, function: str) -> Tensor | None:
        """Return the tensor that `function` evaluates, if the model has it."""
        checked = self.lowered.checked
        if function.startswith("tensor "):
            return checked.symbols[function.removeprefix("tensor ")].tensor
        if function == "out" and self._out:
            return self._out
        if function == "init":
            return states.initial if (states := checked.special("u")) else None
        if function in ("stop", "untimed"):
            return checked.triggers
        return checked.special(TENSOR_NAMES[function]) if function in TENSOR_NAMES else None

    @cached_property
    def watched(self) -> dict[str, list[Watched]]:
        """The parts of the functions `switch`, `surface` and `pulse`.

        Conditions count in `F` and `M`, and in `stop`, where a jump may be an event. There,
        `copysign` of a state is left out: exported models use it to keep a divisor from zero.
        """
        parts: dict[str, list[Watched]] = {"switch": [], "surface": [], "pulse": []}
        for each in self.lowered.watched:
            function, counts_in_stop = "switch", True
            if each.role == "pulse":
                function, counts_in_stop = "pulse", False
            elif each.values.buffer.depends & Depends.STATE:
                function, counts_in_stop = "surface", each.call.op != "copysign"
            if each.owner in self.dynamics or (counts_in_stop and each.owner in self._events):
                parts[function].append(each)
        return parts

    @cached_property
    def dispensable(self) -> set[Buffer]:
        """The holds of the surfaces on which no condition, pulse or event rests."""
        read = {
            access.buffer
            for function in ("surface", "pulse")
            for loops in self.schedule(function).values()
            for loop in loops
            for access in loop.loads()
        }
        return {
            each.held for each in self.watched["surface"] if each.owner not in self._events
        } - read

    @cached_property
    def timed(self) -> Mask:
        """Which entries of `stop` are the time less a fixed one, or the reverse; if many are."""
        checked = self.lowered.checked
        timed = np.zeros(len(checked.directed), bool)
        for block in checked.triggers.blocks if checked.triggers else ():
            first = block.start[0] if block.start else 0
            timed[first : first + block.size] = is_time_less_fixed(block, checked.time)
        return timed if timed.sum() >= _FEWEST_TIMED else np.zeros_like(timed)

    @cached_property
    def dynamics(self) -> set[Tensor]:
        """`F`, `M`, and all that they are computed from."""
        roots = filter(None, [self.tensor("rhs"), self.tensor("mass")])
        return {tensor for root in roots for tensor in root.upstream()}

    @cached_property
    def _events(self) -> set[Tensor]:
        """`stop`, and all that it is computed from."""
        stop = self.tensor("stop")
        return set(stop.upstream() if stop else ())

    def slots(self) -> list[list[Buffer]]:
        """Return the buffers of each of the solver's `Slots` but the first, in their order."""
        held = [each.held for name in ("switch", "surface") for each in self.watched[name]]
        return [
            [self.lowered.mode],
            [self.lowered.params],
            held,
            [self.param_tangent],
            [self.param_cotangent],
            [self.time_cotangent],
        ]

    def result(self, function: str) -> Buffer:
        """Return the buffer that `Y` stands for in the function's `value`."""
        return next(reversed(self.schedule(function)))

    def schedule(self, function: str) -> dict[Buffer, list[Loop]]:
        """Return the buffers that `function` needs, with their loops. The last is its result."""
        if function not in self._schedules:
            result, loops = self._last_loops(function)
            needed = {
                buffer: self.lowered.producers[buffer] for buffer in self.lowered.needed(loops)
            }
            self._schedules[function] = {**needed, result: loops}
        return self._schedules[function]

    def setup(self, functions: Iterable[str]) -> list[Loop]:
        """Return the loops for what `functions` need, and that changes only with inputs or `N`."""
        needed = {buffer for function in functions for buffer in self.schedule(function)}
        return [
            loop
            for buffer, loops in self.lowered.producers.items()
            if buffer in needed and not _varies(buffer)
            for loop in loops
        ]

    def program(self, function: str, operation: str) -> list[Loop]:
        if (function, operation) not in self._programs:
            loops, bindings = self._unbound(function, operation)
            if function not in _HOLDING_SWITCHES:
                kept = {each.held for each in self.watched["surface"] if function == "out"}
                for held in {each.held for each in self.lowered.watched} - kept:
                    bindings[held] = Buffer.constant(held.name, np.zeros(held.size))
            self._programs[function, operation] = [rebind(loop, bindings) for loop in loops]
        return self._programs[function, operation]

    def jacobian(self, function: str, operation: str = "jacobian") -> Jacobian:
        if (function, operation) not in self._jacobians:
            seed = self._jacobian_seed(function, operation)
            unknowns = self.lowered.n_params if seed is self.lowered.params else seed.size
            with _naming_if_too_large(function):
                tape = self._tape(function, seed.depends)
                jacobian = differentiate(tape, seed, unknowns, allow_cuts=function != "mass")
            self._jacobians[function, operation] = jacobian
        return self._jacobians[function, operation]

    def results(self, function: str, operation: str) -> set[Buffer]:
        """Return the buffers that matter once the program has ended."""
        if operation == "linearize":
            return {Y, *_factors(self._full_tape(function))}
        return {Y, self.param_cotangent, self.time_cotangent}

    def sizes(self, function: str, operation: str) -> tuple[int, int]:
        """Return the lengths of `X` and `Y`."""
        if function == "setup":
            return 0, 0
        given, result = self.argument(function).size, self.result(function).size
        if operation.endswith("jacobian"):
            return given, self.jacobian(function, operation).values.size
        if operation == "bounds":
            from diffsl_lab.kernels.bounds import argument_size

            return argument_size(given), 2 * result
        return (result, given) if operation == "vjp" else (given, result)

    def argument(self, function: str) -> Buffer:
        """Return the buffer that `X` stands for."""
        if function == "init":
            return _NO_ARGUMENT
        return self.lowered.rate if function == "mass" else self.lowered.state

    def _last_loops(self, function: str) -> tuple[Buffer, list[Loop]]:
        """Return the result and its loops: a tensor's own if they can write `Y`, or else copies."""
        if function == "untimed":
            result, loops = self._last_loops("stop")
            return result, [loop for loop in loops if not self.timed[loop.places()].all()]
        if function in self.watched:
            name, parts = function, [each.values for each in self.watched[function]]
        else:
            tensor = self.tensor(function)
            assert tensor is not None
            name, parts = tensor.name, [self.lowered.storage[tensor]]
            own = parts[0].buffer
            is_whole = parts[0].keys is None and own.size == parts[0].count
            if own in self.lowered.producers and _varies(own) and is_whole:
                return own, self.lowered.producers[own]
        result = Buffer(name, 0, Depends.VARYING)
        loops = []
        for part in parts:
            if part.count:
                loops.append(
                    copy(part.buffer, result, part.count, name, (part.offset, result.size))
                )
                result.size += part.count
        return result, loops

    def _tape(self, function: str, by: Depends) -> Tape:
        tape = {}
        for buffer, loops in self.schedule(function).items():
            partials = Buffer(f"{buffer.name}.partials", 0)
            for loop in loops:
                if (loop, by) not in self._linearised:
                    self._linearised[loop, by] = linearise(loop, by, partials)
            tape[buffer] = [self._linearised[loop, by] for loop in loops]
        return tape

    def _full_tape(self, function: str) -> Tape:
        return self._tape(function, Depends.VARYING | Depends.PARAMS)

    def _jacobian_seed(self, function: str, operation: str) -> Buffer:
        return self.lowered.params if operation == "param_jacobian" else self.argument(function)

    def _unbound(self, function: str, operation: str) -> _Unbound:
        if operation.endswith("jacobian"):
            return self._jacobian_program(function, operation)
        build = {
            "value": self._value,
            "linearize": self._linearize,
            "jvp": self._jvp,
            "vjp": self._vjp,
            "bounds": self._bounds,
        }
        with _naming_if_too_large(function):
            return build[operation](function)

    def _value(self, function: str) -> _Unbound:
        schedule, result = self.schedule(function), self.result(function)
        loops = [
            loop
            for buffer, own in schedule.items()
            if _varies(buffer) and buffer is not result
            for loop in own
        ]
        loops += accumulate(result, schedule[result], complete=function != "untimed")
        return loops, {self.argument(function): X, self.lowered.time: T, result: Y}

    def _bounds(self, function: str) -> _Unbound:
        from diffsl_lab.kernels.bounds import bounds_program

        loops, _ = self._value(function)
        return bounds_program(
            loops, self.lowered.time, self.lowered.state, self.result(function)
        ), {}

    def _linearize(self, function: str) -> _Unbound:
        schedule, argument = self.schedule(function), self.argument(function)
        result, tape = self.result(function), self._full_tape(function)
        # The sweeps come later, with other arguments, so those that they read must be kept.
        factors = _factors(tape)
        arguments = {argument: X, self.lowered.time: T}
        loops = [
            copy(given, buffer, buffer.size, result.name)
            for buffer, given in arguments.items()
            if buffer in factors
        ]
        loops += _taped_loops(tape)
        # Its own loops are on the tape. What follows them here zeroes the gaps in the result.
        loops += accumulate(result, schedule[result], complete=True)[len(schedule[result]) :]
        unkept = {buffer: given for buffer, given in arguments.items() if buffer not in factors}
        return loops, {**unkept, result: Y}

    def _jvp(self, function: str) -> _Unbound:
        time, params, result = self.lowered.time, self.lowered.params, self.result(function)
        seeds = {self.argument(function): X, time: T, params: self.param_tangent}
        tangent = Buffer(result.name, result.size)
        return forward_sweep(self._full_tape(function), seeds, tangent), {tangent: Y}

    def _vjp(self, function: str) -> _Unbound:
        argument = self.argument(function)
        cotangent = Buffer(argument.name, argument.size)
        results = {
            argument: cotangent,
            self.lowered.params: self.param_cotangent,
            self.lowered.time: self.time_cotangent,
        }
        return reverse_sweep(self._full_tape(function), X, results), {cotangent: Y}

    def _jacobian_program(self, function: str, operation: str) -> _Unbound:
        jacobian = self.jacobian(function, operation)
        tape = self._tape(function, self._jacobian_seed(function, operation).depends)
        loops = without_dead_stores([*_taped_loops(tape), *jacobian.loops], {jacobian.values})
        return loops, {self.argument(function): X, self.lowered.time: T, jacobian.values: Y}


@contextmanager
def _naming_if_too_large(function: str) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        name = TENSOR_NAMES.get(function, function.removeprefix("tensor "))
        raise TooLargeError(
            f"the derivative of `{name}` is too large: it {error}. Does each of its entries "
            "depend on nearly every state?"
        ) from None


def _varies(buffer: Buffer) -> bool:
    return bool(buffer.depends & Depends.VARYING)


def _factors(tape: Tape) -> set[Buffer]:
    """Return the buffers that a sweep reads."""
    return {
        term.factor.data.buffer
        for linearisations in tape.values()
        for _, terms in linearisations
        for term in terms
        if term.factor and isinstance(term.factor.data, Access)
    }


def _taped_loops(tape: Tape) -> list[Loop]:
    """Return the loops that store the tape's partial derivatives, and the values that vary."""
    loops = []
    for buffer, linearisations in tape.items():
        for loop, _ in linearisations:
            if _varies(buffer):
                loops.append(loop)
            elif len(loop.stores) > 1:
                loops.append(loop.with_stores(loop.stores[1:]))
    return loops


def rebind(loop: Loop, bindings: Mapping[Buffer, Buffer]) -> Loop:
    """Return `loop` with other buffers in place of some."""
    if not any(access.buffer in bindings for access in loop.accesses()):
        return loop
    return loop.remap(lambda access: access.on(bindings.get(access.buffer, access.buffer)))
