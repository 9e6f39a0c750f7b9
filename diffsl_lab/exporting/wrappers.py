"""The C functions that evaluate an exported model. `library.py` binds them to its programs."""

from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.native import (
    Address,
    Binding,
    Floats,
    Int32,
    Ints,
    Record,
    address_of,
    function_at,
    native,
)
from diffsl_lab.native.inlined import inline_ir
from diffsl_lab.solver.model import Kernel


class Exported(Record):
    """Read-only."""

    image: Floats
    work: int
    scratch: int
    """Where, in `work`, a result that nobody wants may be put."""
    checks_mode: bool
    modes: int
    valid_modes: Ints
    tensors: int
    tensor_names: Ints
    tensor_sizes: Ints
    tensor_code: Ints


class Steps(NamedTuple):
    """The programs of these names."""

    setup: Kernel
    defaults: Kernel
    set_inputs: Kernel
    get_inputs: Kernel
    set_tangent: Kernel
    get_cotangent: Kernel
    set_mode: Kernel
    algebraic: Kernel
    tensors: Kernel


class Operations(NamedTuple):
    """The programs of one function."""

    value: Kernel
    linearize: Kernel
    jvp: Kernel
    vjp: Kernel


EXPORTED: Binding[Callable[[], None]] = Binding("exported")
"""A symbol among the library's constants."""
STEPS: Binding[Steps] = Binding("steps")
FUNCTION: Binding[Operations] = Binding("function")

# A GPU has no `strcmp`, and native code has no bytes.
_SAME_TEXT = """\
define internal i1 @same_text(ptr %a, ptr %b) nounwind {
entry:
  br label %compare
compare:
  %at = phi i64 [0, %entry], [%next, %compare]
  %a.at = getelementptr i8, ptr %a, i64 %at
  %b.at = getelementptr i8, ptr %b, i64 %at
  %x = load i8, ptr %a.at
  %y = load i8, ptr %b.at
  %next = add i64 %at, 1
  %same = icmp eq i8 %x, %y
  %inside = icmp ne i8 %x, 0
  %more = and i1 %same, %inside
  br i1 %more, label %compare, label %done
done:
  ret i1 %same
}"""
_same_text = inline_ir("same_text", Callable[[Address, Address], bool], _SAME_TEXT)


@native(inline=True)
def _model() -> Exported:
    return Exported.at(address_of(EXPORTED.value))


@native(inline=True)
def _nothing() -> Floats:
    return Floats.at(Address(0))


@native(inline=True)
def _run(program: Kernel, work: Floats, t: float, x: Floats, y: Floats) -> None:
    program(address_of(_model().image), work, t, x, y)


@native
def init(work: Floats) -> None:
    for i in range(_model().work):
        work[i] = 0.0
    _run(STEPS.value.defaults, work, 0.0, _nothing(), _nothing())
    _run(STEPS.value.setup, work, 0.0, _nothing(), _nothing())


@native
def set_inputs(work: Floats, p: Floats) -> None:
    _run(STEPS.value.set_inputs, work, 0.0, p, _nothing())
    _run(STEPS.value.setup, work, 0.0, _nothing(), _nothing())


@native
def get_inputs(work: Floats, p: Floats) -> None:
    _run(STEPS.value.get_inputs, work, 0.0, _nothing(), p)


@native
def set_mode(work: Floats, mode: Int32) -> Int32:
    model = _model()
    is_valid = not model.checks_mode
    for i in range(model.modes):
        is_valid |= model.valid_modes[i] == mode
    if not is_valid:
        return -1
    _run(STEPS.value.set_mode, work, mode, _nothing(), _nothing())
    _run(STEPS.value.setup, work, 0.0, _nothing(), _nothing())
    return 0


@native
def algebraic(work: Floats, flags: Floats) -> None:
    _run(STEPS.value.algebraic, work, 0.0, _nothing(), flags)


@native
def value(work: Floats, t: float, x: Floats, y: Floats) -> None:
    _run(FUNCTION.value.value, work, t, x, y)


@native
def jvp(work: Floats, t: float, x: Floats, dx: Floats, dp: Floats, dy: Floats) -> None:
    _run(FUNCTION.value.linearize, work, t, x, work[_model().scratch :])
    _run(STEPS.value.set_tangent, work, 0.0, dp, _nothing())
    _run(FUNCTION.value.jvp, work, 0.0, dx, dy)


@native
def vjp(work: Floats, t: float, x: Floats, w: Floats, x_bar: Floats, p_bar: Floats) -> None:
    _run(FUNCTION.value.linearize, work, t, x, work[_model().scratch :])
    _run(FUNCTION.value.vjp, work, 0.0, w, x_bar)
    _run(STEPS.value.get_cotangent, work, 0.0, _nothing(), p_bar)


@native
def initial_value(work: Floats, t: float, y: Floats) -> None:
    value(work, t, _nothing(), y)


@native
def initial_jvp(work: Floats, t: float, dp: Floats, dy: Floats) -> None:
    jvp(work, t, _nothing(), _nothing(), dp, dy)


@native
def initial_vjp(work: Floats, t: float, w: Floats, p_bar: Floats) -> None:
    vjp(work, t, _nothing(), w, _nothing(), p_bar)


@native(rolled=True)
def _find_tensor(name: Address) -> int:
    for at in range(_model().tensors):
        if _same_text(name, Address(_model().tensor_names[at])):
            return at
    return -1


@native
def tensor_size(name: Address) -> int:
    at = _find_tensor(name)
    return _model().tensor_sizes[at] if at >= 0 else -1


@native
def tensor(work: Floats, name: Address, t: float, u: Floats, y: Floats) -> int:
    at = _find_tensor(name)
    if at < 0:
        return -1
    _run(STEPS.value.tensors, work, t, u, _nothing())
    _run(function_at(_model().tensor_code[at], Kernel), work, 0.0, _nothing(), y)
    return _model().tensor_sizes[at]
