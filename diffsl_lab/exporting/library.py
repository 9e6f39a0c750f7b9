"""An exported model's LLVM module: its programs, its constants, and C functions that call them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import jit
from diffsl_lab.codegen import functions
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.core import Core
from diffsl_lab.exporting import c_solves, wrappers
from diffsl_lab.exporting.preparing import Solves
from diffsl_lab.exporting.programs import exported_functions, exported_programs, exported_symbols
from diffsl_lab.native import Ints, c_function, libraries
from diffsl_lab.native.definitions import Settings
from diffsl_lab.native.libraries import AddressTable, Constants
from diffsl_lab.solver.model import Kernel

_SPARED = {0: "noinline optnone", 1: "noinline noimplicitfloat"}
"""What keeps LLVM from spending long on a large program. The latter stops its vectorisers."""
_LINKED_LEVEL = 1
"""Of the last optimisation, once the solvers are linked in."""
_FUNCTIONS = {
    "init": ("u0", "The initial values as written, before algebraic states are made consistent."),
    "rhs": ("rhs", "F."),
    "mass": ("mass", "The mass matrix times dudt."),
    "out": ("out", "The outputs; the states if the model has no `out`."),
    "stop": (
        "stop",
        "The event functions. One that is a condition is >= 0 where that is true, "
        "and fires only on becoming so.",
    ),
    "reset": ("reset", "The state after an event. Set N to the event's index first."),
}


class Export(NamedTuple):
    """A C function, without the library's prefix. In `parameters`, `@` stands for that."""

    name: str
    function: Callable[..., Any]
    parameters: str
    comment: str = ""
    result: str = "void"


_OF_THE_MODEL = [
    Export(
        "init",
        wrappers.init,
        "double *work",
        "Call this first. It sets the inputs to their defaults, and N to 0.",
    ),
    Export("set_inputs", wrappers.set_inputs, "double *work, const double *p"),
    Export("get_inputs", wrappers.get_inputs, "double *work, double *p"),
    Export(
        "set_mode",
        wrappers.set_mode,
        "double *work, int N",
        "Returns 0, or -1 without a change if the model's indices do not allow this N.",
        "int",
    ),
    Export(
        "algebraic",
        wrappers.algebraic,
        "double *work, double *flags",
        "1 for each algebraic state and 0 for the others, at the default inputs and t = 0.",
    ),
    Export(
        "tensor_size",
        wrappers.tensor_size,
        "const char *name",
        "The number of entries of a tensor or label, or -1 if there is none of that name.",
        "int64_t",
    ),
    Export(
        "tensor",
        wrappers.tensor,
        "double *work, const char *name, double t, const double *u, double *y",
        "Writes it densely, in row-major order, with dudt taken as 0. Returns the same number.",
        "int64_t",
    ),
]
_SOLVE = (
    "void *memory, const @options *options, const double *p, const double *u0, "
    "const double *times, int64_t count, double *y"
)
_OF_A_SOLVE = [
    Export("default_options", c_solves.default_options, "@options *options"),
    Export("status_name", c_solves.status_name, "int status", "", "const char *"),
    Export(
        "solve_bytes",
        c_solves.solve_bytes,
        "int64_t count",
        "The size of `memory` for so many times. It need be neither aligned nor cleared.",
        "int64_t",
    ),
    Export(
        "solve",
        c_solves.solve,
        f"{_SOLVE}, @result *result",
        "Writes y[time][output] at `times`, which are in order, and returns a status. `options`, "
        "`p`, `u0` and `result` may be NULL. A NaN in `u0` keeps the model's own value.",
        "int",
    ),
]
_OF_SENSITIVITIES = [
    Export("solve_sens_bytes", c_solves.solve_bytes, "int64_t count", "", "int64_t"),
    Export(
        "solve_sens",
        c_solves.solve_sens,
        f"{_SOLVE}, double *sens, @result *result",
        "Also writes the outputs' derivatives, as sens[time][sensitivity][output].",
        "int",
    ),
]


class _SolverBuild(NamedTuple):
    """In `ir`, which is the same for every model of its kind, `our.x` stands for `names[x]`."""

    ir: str
    names: dict[str, str]


class CLibrary:
    """`solves` has a plain solve, and then one with sensitivities, if any."""

    def __init__(self, core: Core, prefix: str, solves: Solves | None, pointer_bytes: int) -> None:
        self.prefix = prefix
        self.exports: list[Export] = []
        self._module, self._constants = libraries.SharedModule(), Constants()
        with core.compiled.lock:
            steps = exported_programs(core)
            layout = Layout([], (loop for loops in steps.values() for loop in loops))
            self._written = {name: functions.program(each, layout) for name, each in steps.items()}
        self.work_size = layout.frame_size + max(map(core.compiled.size, ("init", "out", "stop")))
        bound = {
            wrappers.EXPORTED: self._constants.symbol(self._exported(core, layout)),
            wrappers.STEPS: self._bound(wrappers.Steps, ""),
        }
        self._add(_OF_THE_MODEL, bound)
        for function in exported_functions(core):
            operations = self._bound(wrappers.Operations, f"{function}_")
            self._add(_of_a_function(function), {**bound, wrappers.FUNCTION: operations})
        own = {function.key: function for function in self._written.values()}
        self._level = min(function.level for function in own.values())
        self._solvers: list[_SolverBuild] = []
        self._hot: dict[str, functions.Function] = {}
        """The solver's programs that are short enough to optimise."""
        if solves:
            others = {key: each for key, each in solves.programs.items() if key not in own}
            self._hot = {key: each for key, each in others.items() if each.level == 2}
            own |= {key: each for key, each in others.items() if each.level < 2}
            self._add_solves(solves)
        constants = self._constants.definitions(pointer_bytes)
        parts = [
            functions.preamble(own.values(), standalone=True),
            *(f"declare void @{key}({each.parameters})" for key, each in self._hot.items()),
            constants.replace("= private constant", "= constant") if solves else constants,
            *map(self._program, own.values()),
        ]
        self._ir = self._module.text("\n\n".join(parts))

    def render(self, stage: str, target: str | None) -> bytes:
        """The solver is optimised apart, so that the cache has it for other models of its kind."""
        if not self._solvers:
            return jit.render_cached(self._ir, stage, self._level, target)

        def optimised(ir: str, level: int = 2) -> str:
            return jit.render_cached(ir, "optimized", level, target).decode()

        hot = functions.module(self._hot, standalone=True)
        modules = [optimised(self._ir, self._level), optimised(hot)]
        for ir, names in self._solvers:
            modules.append(_renamed(optimised(ir), names))
        whole = jit.link(modules, {f"{self.prefix}_{each.name}" for each in self.exports})
        return jit.render_cached(whole, stage, _LINKED_LEVEL, target)

    def _exported(self, core: Core, layout: Layout) -> wrappers.Exported:
        compiled, symbols = core.compiled, exported_symbols(core)
        modes = compiled.checked.modes if compiled.checked.indexes_by_mode else ()
        valid = [mode for mode in modes if not compiled.mode_error(mode, resetting=mode != 0)]
        return wrappers.Exported(
            image=layout.image(),
            work=self.work_size,
            scratch=layout.frame_size,
            checks_mode=compiled.checked.indexes_by_mode,
            modes=len(valid),
            valid_modes=np.array(valid, np.int64),
            tensors=len(symbols),
            tensor_names=AddressTable.of([_string(name) for name in symbols]),
            tensor_sizes=np.array([symbol.size for symbol in symbols.values()], np.int64),
            tensor_code=AddressTable.of([self._written[f"tensor_{name}"].key for name in symbols]),
        )

    def _bound(self, names: Any, start: str) -> Any:
        return names(*(c_function(self._written[start + x].key, Kernel) for x in names._fields))

    def _add(self, exports: list[Export], settings: Settings) -> None:
        self.exports += exports
        self._module.add({f"{self.prefix}_{x.name}": x.function for x in exports}, settings)

    def _add_solves(self, solves: Solves) -> None:
        known = {number: _string(name) for name, number in c_solves.STATUSES.items()}
        unknown, numbers = _string("UNKNOWN"), range(c_solves.UNKNOWN + 1)
        names = AddressTable.of([known.get(number, unknown) for number in numbers])
        for solve, exports in zip(solves.kinds, (_OF_A_SOLVE, _OF_SENSITIVITIES), strict=False):
            constants: dict[Any, Any] = {
                c_solves.PREPARED: solve.prepared,
                c_solves.STATUS_NAMES: names,
            }
            places = {
                each: c_function(f"our.{each.name}", Callable[[], None]) for each in constants
            }
            module = libraries.SharedModule()
            module.add({f"our.{x.name}": x.function for x in exports}, {**solve.settings, **places})
            final = {each.name: f"{self.prefix}_{each.name}" for each in exports}
            final |= {each.name: self._constants.symbol(x).name for each, x in constants.items()}
            self._solvers.append(_SolverBuild(module.text(), final))
            self.exports += exports

    def _program(self, function: functions.Function) -> str:
        text = function.text(function.key, "internal")
        if function.level < max(self._level, _LINKED_LEVEL if self._solvers else 0):
            return text.replace("nounwind {", f"{_SPARED[function.level]} nounwind {{", 1)
        return text


def _renamed(ir: str, names: Mapping[str, str]) -> str:
    return re.sub(r"@our\.(\w+)", lambda found: f"@{names[found[1]]}", ir)


def _of_a_function(function: str) -> list[Export]:
    name, comment = _FUNCTIONS[function]
    point, tangent, cotangent = "double *work, double t", "", ""
    value: Callable[..., None] = wrappers.initial_value
    jvp: Callable[..., None] = wrappers.initial_jvp
    vjp: Callable[..., None] = wrappers.initial_vjp
    if function != "init":
        argument = "dudt" if function == "mass" else "u"
        point += f", const double *{argument}"
        tangent, cotangent = f"const double *d{argument}, ", f"double *{argument}_bar, "
        value, jvp, vjp = wrappers.value, wrappers.jvp, wrappers.vjp
    return [
        Export(name, value, f"{point}, double *y", comment),
        Export(f"{name}_jvp", jvp, f"{point}, {tangent}const double *dp, double *dy"),
        Export(f"{name}_vjp", vjp, f"{point}, const double *w, {cotangent}double *p_bar"),
    ]


def _string(text: str) -> Ints:
    encoded = text.encode()
    return Ints(np.frombuffer(encoded + bytes(8 - len(encoded) % 8), np.int64))
