"""The loop IR as text, in the model's own names."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from diffsl_lab.analysis.support import row_major_strides
from diffsl_lab.codegen.loops import vector_dimension
from diffsl_lab.errors import Span
from diffsl_lab.kernels.ir import LANES, Access, Buffer, Loop, X, Y
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.syntax.names import INDICES

Line = tuple[str, Span | None]

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "or": "or",
}


def identifier(name: str) -> str:
    """Return what can stand for `name`, which may be any text, in LLVM's IR and in assembly."""
    plain = re.sub(r"[^A-Za-z0-9_.]", "_", name[:80])
    return plain if plain[:1].isalpha() and not plain.startswith("llvm.") else f"_{plain}"


class Names:
    """Names the memory that accesses reach. `x` and `y` are the names of a program's arguments."""

    def __init__(self, model: LoweredModel, x: str, y: str) -> None:
        self._arguments = {"x": x, "y": y}
        self._labels: defaultdict[str, list[tuple[int, int, str]]] = defaultdict(list)
        for name, symbol in model.checked.symbols.items():
            storage = model.storage[symbol.tensor]
            is_named_part = symbol.is_label or storage.buffer.name != symbol.tensor.name
            if is_named_part and storage.keys is None and symbol.shape[1:] == storage.shape[1:]:
                strides = row_major_strides(storage.shape) or (1,)
                first = storage.offset + (symbol.start or (0,))[0] * strides[0]
                size = (symbol.shape or (1,))[0] * strides[0]
                self._labels[storage.buffer.name].append((first, size, name))
        for labels in self._labels.values():
            labels.sort()

    def __call__(self, access: Access) -> str:
        return identifier(self.place(access)[0])

    def place(self, access: Access, reach: int = 0) -> tuple[str, int | None]:
        """Return the name and the offset from it; no offset if the name says it all."""
        buffer = access.buffer
        name = self._arguments[buffer.name] if buffer in (X, Y) else buffer.name
        tensor, dot, part = name.partition(".")
        if access.table is None and part in ("", "tangent", "cotangent") and buffer.values is None:
            labels = self._labels[tensor]
            if at := bisect_right(labels, access.offset, key=lambda label: label[0]):
                first, size, label = labels[at - 1]
                if first <= access.offset + reach < first + size and access.offset < first + size:
                    return label + dot + part, None if size == 1 else access.offset - first
        return name, None if buffer.size == 1 else access.offset


def loop_lines(loop: Loop, names: Names) -> Iterator[Line]:
    """Yield the text of `loop`. Loads and numbers are written where they are used."""
    nest = loop.nest
    for dim, extent in enumerate(nest.extents):
        bounds = f"0..{extent}" if nest.bounds is None or not dim else "rows[i]..rows[i + 1]"
        lanes = f" by vectors of {LANES}" if dim == vector_dimension(nest) else ""
        keyword = "for" if dim < nest.kept else "sum"
        yield f"{'  ' * dim}{keyword} {INDICES[dim]} in {bounds}{lanes}:", None
    indent = "  " * len(nest.extents)
    texts: list[str] = []
    count = 0
    for op, args, data, span in loop.body:
        operands = [texts[arg] for arg in args]
        if isinstance(data, Access):
            texts.append(_access_text(data, loop, names))
        elif isinstance(data, float):
            texts.append(repr(data).removesuffix(".0"))
        else:
            texts.append(f"%{count}")
            count += 1
            yield f"{indent}{texts[-1]} = {_operation_text(op, operands, data)}", span
    for store in loop.stores:
        sign = "+=" if store.add or (nest.sums and not store.each) else "="
        target = _access_text(store.access, loop, names)
        yield f"{indent}{target} {sign} {texts[store.value]}", loop.body[store.value].span


def _operation_text(op: str, operands: list[str], table: Buffer | None) -> str:
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(operands)
    if op == "select":
        return "{1} if {0} else {2}".format(*operands)
    if op == "neg":
        return f"-{operands[0]}"
    return f"{op}({', '.join([table.name, *operands] if table else operands)})"


def _access_text(access: Access, loop: Loop, names: Names) -> str:
    pairs = list(zip(access.strides, loop.nest.extents, strict=True))
    name, offset = names.place(access, sum(stride * (extent - 1) for stride, extent in pairs))
    terms = [
        counter if stride == 1 else f"{stride}*{counter}"
        for counter, stride in zip(INDICES, access.strides, strict=False)
        if stride
    ]
    if offset is None and not terms:
        return name
    index = " + ".join([*terms, str(offset)] if offset or not terms else terms).replace("+ -", "- ")
    return f"{name}[{index}]" if access.table is None else f"{name}[table[{index}]]"
