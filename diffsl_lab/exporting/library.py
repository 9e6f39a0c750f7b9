"""An exported model's LLVM module: its programs, its constants, and C functions that call them."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.codegen import functions
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.core import Core
from diffsl_lab.exporting.programs import exported_functions, exported_programs, exported_symbols

_C_TYPES = {"double": "double", "int": "i32", "void": "void", "int64_t": "i64"}


class Export(NamedTuple):
    """A C function. Its `parameters` are written as in C."""

    name: str
    result: str
    parameters: list[str]
    comment: str


class Library:
    def __init__(self, core: Core, prefix: str) -> None:
        self.prefix = prefix
        self.exports: list[Export] = []
        self._core = core
        steps = exported_programs(core)
        layout = Layout([], (loop for loops in steps.values() for loop in loops))
        written = {name: functions.program(loops, layout) for name, loops in steps.items()}
        self._keys = {name: function.key for name, function in written.items()}
        distinct = {function.key: function for function in written.values()}
        self.work_size = layout.frame_size
        self._scratch = self.work_size
        self.work_size += max(core.compiled.size(f) for f in ("init", "out", "stop"))
        self.level = min(function.level for function in distinct.values())
        self._parts = [
            functions.preamble(distinct.values(), standalone=True),
            f"@image = private constant {_bytes(layout.image().astype('<f8').tobytes())}, align 32",
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
            "declare i32 @strcmp(ptr, ptr)",
            *(function.text(key, "internal") for key, function in distinct.items()),
        ]
        self._add_state_functions()
        for function in exported_functions(core):
            self._add_function(function)
        self._add_tensor_functions()
        self.ir = "\n\n".join(self._parts) + "\n"

    def _run(self, step: str, t: str = "0.0", x: str = "null", y: str = "null") -> str:
        return f"call void @{self._keys[step]}(ptr @image, ptr %work, double {t}, ptr {x}, ptr {y})"

    def _export(
        self, name: str, parameters: str, comment: str, body: list[str], result: str = "void"
    ) -> None:
        export = Export(f"{self.prefix}_{name}", result, parameters.split(", "), comment)
        self.exports.append(export)
        typed = (
            f"ptr %{each.split('*')[1]}"
            if "*" in each
            else f"{_C_TYPES[each.split()[0]]} %{each.split()[1]}"
            for each in export.parameters
        )
        header = f"define {_C_TYPES[result]} @{export.name}({', '.join(typed)}) nounwind {{"
        self._parts.append("\n  ".join([header, *body, *["ret void"] * (result == "void")]) + "\n}")

    def _add_state_functions(self) -> None:
        run, setup = self._run, self._run("setup")
        clear = (
            f"call void @llvm.memset.p0.i64(ptr %work, i8 0, i64 {8 * self.work_size}, i1 false)"
        )
        comment = "Call this first. It sets the inputs to their defaults, and N to 0."
        self._export("init", "double *work", comment, [clear, run("defaults"), setup])
        self._export(
            "set_inputs", "double *work, const double *p", "", [run("set_inputs", x="%p"), setup]
        )
        self._export("get_inputs", "double *work, double *p", "", [run("get_inputs", y="%p")])
        compiled, check = self._core.compiled, "br label %valid"
        if compiled.checked.indexes_by_mode:
            valid = (
                mode
                for mode in compiled.checked.modes
                if not compiled.mode_error(mode, resetting=mode != 0)
            )
            cases = " ".join(f"i32 {mode}, label %valid" for mode in valid)
            check = f"switch i32 %N, label %invalid [{cases}]"
        self._export(
            "set_mode",
            "double *work, int N",
            "Returns 0, or -1 without a change if the model's indices do not allow this N.",
            [
                check,
                "invalid: ret i32 -1",
                "valid: %mode = sitofp i32 %N to double",
                run("set_mode", "%mode"),
                setup,
                "ret i32 0",
            ],
            "int",
        )
        comment = (
            "1 for each algebraic state and 0 for the others, at the default inputs and t = 0."
        )
        self._export(
            "algebraic", "double *work, double *flags", comment, [run("algebraic", y="%flags")]
        )

    def _add_function(self, function: str) -> None:
        name, comment = _FUNCTIONS[function]
        point, x, dx, x_bar = "double *work, double t", "null", "null", "null"
        tangent = cotangent = ""
        if function != "init":
            argument = "dudt" if function == "mass" else "u"
            x, dx, x_bar = f"%{argument}", f"%d{argument}", f"%{argument}_bar"
            point += f", const double *{argument}"
            tangent, cotangent = f"const double *d{argument}, ", f"double *{argument}_bar, "
        run = self._run
        linearize = [
            f"%value = getelementptr double, ptr %work, i64 {self._scratch}",
            run(f"{function}_linearize", "%t", x, "%value"),
        ]
        self._export(
            name, f"{point}, double *y", comment, [run(f"{function}_value", "%t", x, "%y")]
        )
        self._export(
            f"{name}_jvp",
            f"{point}, {tangent}const double *dp, double *dy",
            "",
            [*linearize, run("set_tangent", x="%dp"), run(f"{function}_jvp", "0.0", dx, "%dy")],
        )
        self._export(
            f"{name}_vjp",
            f"{point}, const double *w, {cotangent}double *p_bar",
            "",
            [
                *linearize,
                run(f"{function}_vjp", "0.0", "%w", x_bar),
                run("get_cotangent", y="%p_bar"),
            ],
        )

    def _add_tensor_functions(self) -> None:
        sizes, values = [], [self._run("tensors", "%t", "%u")]
        for number, (name, symbol) in enumerate(exported_symbols(self._core).items()):
            self._parts.append(
                f"@name.{number} = private constant {_bytes(name.encode() + bytes(1))}"
            )
            test = [
                f"%order.{number} = call i32 @strcmp(ptr %name, ptr @name.{number})",
                f"%same.{number} = icmp eq i32 %order.{number}, 0",
                f"br i1 %same.{number}, label %found.{number}, label %next.{number}",
                f"found.{number}:",
            ]
            end = [f"ret i64 {symbol.size}", f"next.{number}:"]
            sizes += [*test, *end]
            values += [*test, self._run(f"tensor_{name}", y="%y"), *end]
        comment = "The number of entries of a tensor or label, or -1 if there is none of that name."
        self._export("tensor_size", "const char *name", comment, [*sizes, "ret i64 -1"], "int64_t")
        self._export(
            "tensor",
            "double *work, const char *name, double t, const double *u, double *y",
            "Writes it densely, in row-major order, with dudt taken as 0. Returns the same number.",
            [*values, "ret i64 -1"],
            "int64_t",
        )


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


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'
