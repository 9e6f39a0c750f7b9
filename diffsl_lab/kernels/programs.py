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
from diffsl_lab.analysis.support import Mask, TooLargeError
from diffsl_lab.kernels.blocks import Watched
from diffsl_lab.kernels.ir import LANES, Access, Buffer, Loop, T, X, Y
from diffsl_lab.kernels.jacobian import Jacobian, differentiate
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.kernels.partials import Linearisation, linearise
from diffsl_lab.kernels.shaping import accumulate, copy, fill
from diffsl_lab.kernels.sweeps import Tape, forward_sweep, reverse_sweep

TENSOR_NAMES = {"rhs": "F", "mass": "M", "out": "out", "stop": "stop", "reset": "reset"}
# The others see each condition as it is at their own time; but `out` holds those on states, so
# that it can be blended as `rhs` is.
_HOLDING_SWITCHES = ("rhs", "mass", "switch", "surface", "pulse")

_FEWEST_TIMED = 32


class Programs:
    """Builds each program on demand. Not safe for several threads at once."""

    def __init__(self, model: LoweredModel, out: Tensor | None = None) -> None:
        """`out` stands in for the model's own."""
        self.model, self._out = model, out
        self.param_tangent = Buffer("in.tangent", model.params.size)
        self.param_cotangent = Buffer("in.cotangent", model.params.size)
        self.time_cotangent = Buffer("t.cotangent", 1)
        self._schedules: dict[str, dict[Buffer, list[Loop]]] = {}
        self._linearised: dict[tuple[Loop, Depends], Linearisation] = {}
        self._jacobians: dict[tuple[str, str], Jacobian] = {}
        self._programs: dict[tuple[str, str], list[Loop]] = {}

    def tensor(self, function: str) -> Tensor | None:
        """Return the tensor that `function` evaluates, if the model has it."""
        checked = self.model.checked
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
        stop = self.tensor("stop")
        events = set(stop.upstream() if stop else ())
        parts: dict[str, list[Watched]] = {"switch": [], "surface": [], "pulse": []}
        for each in self.model.watched:
            function, counts_in_stop = "switch", True
            if each.role == "pulse":
                function, counts_in_stop = "pulse", False
            elif each.values.buffer.depends & Depends.STATE:
                function, counts_in_stop = "surface", each.call.op != "copysign"
            if each.owner in self.dynamics or (counts_in_stop and each.owner in events):
                parts[function].append(each)
        return parts

    @cached_property
    def dispensable(self) -> set[Buffer]:
        """The holds of the surfaces on which no condition, pulse or event rests."""
        stop = self.tensor("stop")
        events = set(stop.upstream() if stop else ())
        read = {
            access.buffer
            for function in ("surface", "pulse")
            for loops in self.schedule(function).values()
            for loop in loops
            for access in loop.loads()
        }
        return {each.held for each in self.watched["surface"] if each.owner not in events} - read

    @cached_property
    def timed(self) -> Mask:
        """Which entries of `stop` are the time less a fixed one, or the reverse; if many are."""
        checked = self.model.checked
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

    def schedule(self, function: str) -> dict[Buffer, list[Loop]]:
        """Return the buffers that `function` needs, with their loops. The last is its result."""
        if function not in self._schedules:
            result, loops = self._result(function)
            needed = {buffer: self.model.producers[buffer] for buffer in self.model.needed(loops)}
            self._schedules[function] = {**needed, result: loops}
        return self._schedules[function]

    def setup(self, functions: Iterable[str]) -> list[Loop]:
        """Return the loops for what `functions` need, and that changes only with inputs or `N`."""
        needed = {buffer for function in functions for buffer in self.schedule(function)}
        return [
            loop
            for buffer, loops in self.model.producers.items()
            if buffer in needed and not _varies(buffer)
            for loop in loops
        ]

    def program(self, function: str, operation: str) -> list[Loop]:
        if (function, operation) not in self._programs:
            if operation.endswith("jacobian"):
                loops, bindings = self._jacobian_program(function, operation)
            else:
                build = {
                    "linearize": self._linearize,
                    "jvp": self._jvp,
                    "vjp": self._vjp,
                    "bounds": self._bounds,
                }
                with _naming_if_too_large(function):
                    loops, bindings = build.get(operation, self._value)(function)
            if function not in _HOLDING_SWITCHES:
                kept = {each.held for each in self.watched["surface"] if function == "out"}
                for held in {each.held for each in self.model.watched} - kept:
                    bindings[held] = Buffer.constant(held.name, np.zeros(held.size))
            self._programs[function, operation] = [rebind(loop, bindings) for loop in loops]
        return self._programs[function, operation]

    def jacobian(self, function: str, operation: str = "jacobian") -> Jacobian:
        if (function, operation) not in self._jacobians:
            seed = self._jacobian_seed(function, operation)
            unknowns = self.model.n_params if seed is self.model.params else seed.size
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
        given, result = self.argument(function).size, next(reversed(self.schedule(function))).size
        if operation.endswith("jacobian"):
            return given, self.jacobian(function, operation).values.size
        if operation == "bounds":
            from diffsl_lab.kernels.bounds import PARTS

            return LANES + len(PARTS) * _padded(given), 2 * result
        return (result, given) if operation == "vjp" else (given, result)

    def argument(self, function: str) -> Buffer:
        """Return the buffer that `X` stands for."""
        if function == "init":
            return _NO_ARGUMENT
        return self.model.rate if function == "mass" else self.model.state

    def _result(self, function: str) -> tuple[Buffer, list[Loop]]:
        if function == "untimed":
            result, loops = self._result("stop")
            places = (loop.stores[0].access.positions(loop.nest.without_sum()) for loop in loops)
            return result, [
                loop for loop, at in zip(loops, places, strict=True) if not self.timed[at].all()
            ]
        if function in self.watched:
            name, parts = function, [each.values for each in self.watched[function]]
        else:
            tensor = self.tensor(function)
            assert tensor is not None
            name, parts = tensor.name, [self.model.storage[tensor]]
            own = parts[0].buffer
            is_whole = parts[0].keys is None and own.size == parts[0].count
            if own in self.model.producers and _varies(own) and is_whole:
                return own, self.model.producers[own]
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
        return self.model.params if operation == "param_jacobian" else self.argument(function)

    def _value(self, function: str) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        schedule = self.schedule(function)
        result = next(reversed(schedule))
        loops = [
            loop
            for buffer, own in schedule.items()
            if _varies(buffer) and buffer is not result
            for loop in own
        ]
        loops += accumulate(result, schedule[result], complete=function != "untimed")
        return loops, {self.argument(function): X, self.model.time: T, result: Y}

    def _bounds(self, function: str) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        from diffsl_lab.kernels.bounds import PARTS, bound, needs_chords

        loops, _ = self._value(function)
        time, state, result = (
            self.model.time,
            self.model.state,
            next(reversed(self.schedule(function))),
        )
        ranging = {
            buffer: [Buffer(f"{buffer.name}.{part}", buffer.size) for part in PARTS]
            for buffer in (time, state, *(loop.stores[0].access.buffer for loop in loops))
        }
        ranging[time][2:4] = ranging[time][:2]
        name, stride = result.name, _padded(state.size)
        before = [copy(X, ranging[time][end], 1, name, (end, 0)) for end in range(2)]
        before.append(fill(ranging[time][-1], 1, name))
        for row, part in enumerate(ranging[state]):
            before.append(copy(X, part, state.size, name, (LANES + row * stride, 0)))
        after = [
            copy(ranging[result][side], Y, result.size, name, (0, side * result.size))
            for side in range(2)
        ]
        sums = {loop.stores[0].access.buffer for loop in loops if loop.nest.sums}
        chords = any(needs_chords(loop, ranging) for loop in loops)
        bounded = [bound(loop, ranging, sums, chords) for loop in loops]
        return without_dead_stores([*before, *bounded, *after], [Y]), {}

    def _linearize(self, function: str) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        schedule, argument = self.schedule(function), self.argument(function)
        result = next(reversed(schedule))
        tape = self._full_tape(function)
        # The sweeps come later, with other arguments, so those that they read must be kept.
        factors = _factors(tape)
        arguments = {argument: X, self.model.time: T}
        loops = [
            copy(given, buffer, buffer.size, result.name)
            for buffer, given in arguments.items()
            if buffer in factors
        ]
        loops += _taped_loops(tape)
        loops += accumulate(result, schedule[result], complete=True)[len(schedule[result]) :]
        unkept = {buffer: given for buffer, given in arguments.items() if buffer not in factors}
        return loops, {**unkept, result: Y}

    def _jvp(self, function: str) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        model = self.model
        seeds = {self.argument(function): X, model.time: T, model.params: self.param_tangent}
        result = next(reversed(self.schedule(function)))
        tangent = Buffer(result.name, result.size)
        return forward_sweep(self._full_tape(function), seeds, tangent), {tangent: Y}

    def _vjp(self, function: str) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        argument = self.argument(function)
        cotangent = Buffer(argument.name, argument.size)
        results = {
            argument: cotangent,
            self.model.params: self.param_cotangent,
            self.model.time: self.time_cotangent,
        }
        return reverse_sweep(self._full_tape(function), X, results), {cotangent: Y}

    def _jacobian_program(
        self, function: str, operation: str
    ) -> tuple[list[Loop], dict[Buffer, Buffer]]:
        jacobian = self.jacobian(function, operation)
        tape = self._tape(function, self._jacobian_seed(function, operation).depends)
        loops = without_dead_stores([*_taped_loops(tape), *jacobian.loops], {jacobian.values})
        return loops, {self.argument(function): X, self.model.time: T, jacobian.values: Y}


_NO_ARGUMENT = Buffer("", 0)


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


def _padded(count: int) -> int:
    return count + -count % LANES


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
    if not any(access.buffer in bindings for access in loop.accesses()):
        return loop
    return loop.remap(lambda access: access.on(bindings.get(access.buffer, access.buffer)))


def without_dead_stores(loops: list[Loop], results: Iterable[Buffer]) -> list[Loop]:
    """Drop all work that does not lead to `results`."""
    live, kept = set(results), []
    for loop in reversed(loops):
        stores = [store for store in loop.stores if store.access.buffer in live]
        if stores:
            kept.append(loop if len(stores) == len(loop.stores) else loop.with_stores(stores))
            live.update(access.buffer for access in kept[-1].loads())
    return kept[::-1]
