"""Translation of expressions."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from diffsl_lab.native import blocks, intrinsics
from diffsl_lab.native.calls import signature_kind
from diffsl_lab.native.definitions import MARKS, Binding, CFunction, syntax_tree
from diffsl_lab.native.inlined import IrFunction
from diffsl_lab.native.kinds import (
    ADDRESS,
    BOOL,
    FLOAT,
    INT,
    VECTOR,
    VOID,
    Kind,
    TranslationError,
    tuple_kind,
)
from diffsl_lab.native.memory import EmbeddedField, Field, Record
from diffsl_lab.native.values import STATIC, Emitter, ModuleWriter, Operand, constant, describe


class Place(NamedTuple):
    """Somewhere to load from and store to: a local, a field or an element."""

    kind: Kind
    pointer: str
    tag: str = ""
    wide: bool = False
    """Whether it is a bool kept in a whole word."""
    embedded: bool = False
    """Whether it is a whole record, rather than a pointer to one."""
    scattered: bool = False
    """Whether `pointer` is a vector, with an address for each lane."""


class Activation:
    """How far the translation of one function has come, and its variables there."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.tree = function, syntax_tree(function)
        self.line = self.tree.lineno
        self.locals: dict[str, Place] = {}
        self.fixed: dict[str, Operand] = {}
        """The variables that have one value throughout, and so need no place."""
        self.loops: list[tuple[str, str]] = []
        """Where `continue` and `break` go, for each loop that is open."""


class _Arm(NamedTuple):
    """One side of a choice, written before the branch that leads to it."""

    label: str
    result: Operand
    lines: list[str]
    last_block: str


class Expressions(Emitter):
    """Evaluates the expressions of one function, folding what is constant."""

    def __init__(self, module: ModuleWriter, function: Callable[..., Any]) -> None:
        super().__init__(module)
        self.here = Activation(function)

    def value(self, node: ast.expr) -> Operand:
        method: Callable[[Any], Operand] | None = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise TranslationError(f"`{ast.unparse(node)}` is not native")
        return method(node)

    def load(self, place: Place) -> Operand:
        if place.embedded:
            return Operand(place.kind, place.pointer)
        kind = INT if place.wide else place.kind
        loaded = self.emit(kind, f"load {kind.ir}, ptr {place.pointer}{place.tag}")
        return self.truth(loaded) if place.wide else self.widen(loaded)

    def store(self, place: Place, value: Operand) -> None:
        value = self.convert(value, place.kind)
        if place.embedded:
            intrinsics.copy_record(self, self.load(place), value)
            return
        stored = self.convert(value, INT) if place.wide else value
        self.emit(VOID, f"store {stored}, ptr {place.pointer}{place.tag}")

    def field(self, record: Operand, name: str) -> Place:
        field = record.kind.owner._fields.get(name) if record.kind.name == "record" else None
        if field is None:
            raise TranslationError(f"{describe(record.kind)} has no field `{name}`")
        return self._place_of(record, field)

    def _place_of(self, record: Operand, field: Field) -> Place:
        pointer = record
        if at := field.position:
            pointer = self.emit(ADDRESS, f"getelementptr inbounds i64, {record}, i64 {at}")
        tag = self.module.alias_tag(field.label)
        embedded = isinstance(field, EmbeddedField)
        return Place(field.kind, pointer.text, tag, field.kind is BOOL, embedded)

    def entry(self, array: Operand, position: ast.expr) -> Place:
        pointer = self.element(array, self.value(position))
        kind = array.kind.parts[0]
        return Place(kind, pointer, self.module.alias_tag(kind.name))

    def _lift(self, known: Any) -> Operand:
        if isinstance(known, FunctionType) and known in MARKS:
            return Operand(signature_kind(known), self.module.symbol(known), known)
        if isinstance(known, IrFunction):
            self.module.globals.update(known.entities)
            return Operand(known.kind, f"@{known.name}")
        if isinstance(known, CFunction):
            *parameters, result = known.kind.parts
            return Operand(known.kind, self.declare(known.name, result, parameters, "nobuiltin"))
        return constant(known)

    def _Constant(self, node: ast.Constant) -> Operand:
        return constant(node.value)

    def _Name(self, node: ast.Name) -> Operand:
        if node.id in self.here.fixed:
            return self.here.fixed[node.id]
        if node.id in self.here.locals:
            return self.load(self.here.locals[node.id])
        if node.id not in self.here.function.__code__.co_varnames:
            for scope in (self.here.function.__globals__, vars(builtins)):
                if node.id in scope:
                    return self._lift(scope[node.id])
        raise TranslationError(f"`{node.id}` has no value here")

    def _Attribute(self, node: ast.Attribute) -> Operand:
        owner = self.value(node.value)
        if isinstance(owner.known, Binding):
            bound = self.module.settings.get(owner.known, owner.known.default)
            return self._lift(int(bound) if isinstance(bound, int) else bound)
        if owner.kind is STATIC and hasattr(owner.known, node.attr):
            return self._lift(getattr(owner.known, node.attr))
        return self.load(self.field(owner, node.attr))

    def _Subscript(self, node: ast.Subscript) -> Operand:
        owner, position = self.value(node.value), node.slice
        if isinstance(position, ast.Slice):
            if position.lower is None or position.upper or position.step:
                raise TranslationError("the only slice is `a[start:]`")
            return Operand(owner.kind, self.element(owner, self.value(position.lower)))
        if isinstance(owner.known, tuple):
            return self._table_entry(owner.known, self.convert(self.value(position), INT))
        if owner.kind is VECTOR:
            return self.emit(FLOAT, f"extractelement {owner}, {self.value(position)}")
        return self.load(self.entry(owner, position))

    def _table_entry(self, numbers: tuple[float, ...], position: Operand) -> Operand:
        kind = FLOAT if any(isinstance(number, float) for number in numbers) else INT
        if position.known is not None:
            return self.convert(constant(numbers[position.known]), kind)
        name = self.module.table(numbers, kind)
        pointer = self.emit(ADDRESS, f"getelementptr inbounds {kind.ir}, ptr {name}, {position}")
        return self.load(Place(kind, pointer.text))

    def _Tuple(self, node: ast.Tuple) -> Operand:
        return self.pack([self.value(item) for item in node.elts])

    def pack(self, items: list[Operand]) -> Operand:
        packed = Operand(tuple_kind(tuple(item.kind for item in items)), "poison")
        for position, item in enumerate(items):
            packed = self.emit(packed.kind, f"insertvalue {packed}, {item}, {position}")
        return packed

    def unpack(self, packed: Operand, count: int) -> list[Operand]:
        if packed.kind.name != "tuple" or len(packed.kind.parts) != count:
            raise TranslationError(f"expected a tuple of {count}")
        parts = enumerate(packed.kind.parts)
        return [self.emit(kind, f"extractvalue {packed}, {position}") for position, kind in parts]

    def _BinOp(self, node: ast.BinOp) -> Operand:
        left, right = self.value(node.left), self.value(node.right)
        return intrinsics.arithmetic(self, type(node.op), left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Operand:
        if isinstance(node.op, ast.Not):
            return intrinsics.arithmetic(self, ast.BitXor, self.test(node.operand), constant(True))
        (operand,) = self.unify(self.value(node.operand))
        if isinstance(node.op, ast.Invert):
            return intrinsics.arithmetic(self, ast.BitXor, operand, constant(-1))
        if isinstance(node.op, ast.UAdd):
            return operand
        if operand.known is not None:
            return constant(-operand.known)
        if operand.kind is INT:
            return self.emit(INT, f"sub nsw i64 0, {operand.text}")
        return self.emit(operand.kind, f"fneg {operand}")

    def test(self, node: ast.expr) -> Operand:
        """Evaluate a condition, whose `and` and `or` may mix types."""
        if isinstance(node, ast.BoolOp):
            return self._chain(node.op, node.values, self.test)
        return self.truth(self.value(node))

    def _BoolOp(self, node: ast.BoolOp) -> Operand:
        return self._chain(node.op, node.values, self.value)

    def _chain(
        self, op: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Operand]
    ) -> Operand:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        last = constant(isinstance(op, ast.Or)) if first.kind is BOOL else first
        arms = (lambda: last, lambda: self._chain(op, nodes[1:], evaluate))
        return self._choose(self.truth(first), *(arms if isinstance(op, ast.Or) else arms[::-1]))

    def _Compare(self, node: ast.Compare) -> Operand:
        def onwards(left: Operand, position: int) -> Operand:
            right = self.value(node.comparators[position])
            holds = intrinsics.compare(self, type(node.ops[position]), left, right)
            if position + 1 == len(node.ops):
                return holds
            return self._choose(holds, lambda: onwards(right, position + 1), lambda: holds)

        return onwards(self.value(node.left), 0)

    def _IfExp(self, node: ast.IfExp) -> Operand:
        arms = (lambda: self.value(node.body), lambda: self.value(node.orelse))
        return self._choose(self.test(node.test), *arms)

    def _choose(self, condition: Operand, *arms: Callable[[], Operand]) -> Operand:
        """Evaluate the first of two arms if the condition holds, and otherwise the second."""
        if condition.known is not None:
            return arms[0 if condition.known else 1]()
        lines, before = self.lines, self.block
        yes, no = self._write_apart("yes", arms[0]), self._write_apart("no", arms[1])
        self.lines, self.block = lines, before
        kinds = yes.result.kind, no.result.kind
        kind = next((wide for wide in (VECTOR, FLOAT, INT) if wide in kinds), kinds[0])
        if yes.lines or no.lines:
            return self._join(condition, kind, yes, no)
        a, b = self.convert(yes.result, kind), self.convert(no.result, kind)
        return a if a == b else self.emit(kind, f"select {condition}, {a}, {b}")

    def _write_apart(self, hint: str, arm: Callable[[], Operand]) -> _Arm:
        label = self.fresh(hint)
        self.lines, self.block = [], label
        result = arm()
        return _Arm(label, result, self.lines, self.block)

    def _join(self, condition: Operand, kind: Kind, *arms: _Arm) -> Operand:
        """Branch to the arms that have instructions, and take the result of whichever ran."""
        lines, join = self.lines, self.fresh("join")
        targets, incoming, between = [], [], []
        for arm in arms:
            self.lines = arm.lines
            result = self.convert(arm.result, kind)
            targets.append(arm.label if arm.lines else join)
            incoming.append(f"[{result.text}, %{arm.last_block if arm.lines else self.block}]")
            if arm.lines:
                between += [f"{arm.label}:", *arm.lines, f"br label %{join}"]
        self.lines = lines
        self.branch(condition, *targets)
        self.lines += between
        self.begin(join)
        return self.emit(kind, f"phi {kind.ir} {', '.join(incoming)}")

    def _Call(self, node: ast.Call) -> Operand:
        if isinstance(node.func, ast.Attribute) and node.func.attr in intrinsics.METHODS:
            owner = self.value(node.func.value)
            if owner.kind.name != "record" and not isinstance(owner.known, ModuleType):
                return self._intrinsic(intrinsics.METHODS[node.func.attr], node, owner)
        callee = self.value(node.func)
        if callee.kind is STATIC and callee.known in intrinsics.FUNCTIONS:
            return self._intrinsic(intrinsics.FUNCTIONS[callee.known], node)
        if callee.known in (blocks.place, blocks.footprint):
            return self._lay_out(*map(self.value, node.args))
        if isinstance(callee.known, type) and issubclass(callee.known, Record):
            return self._local_record(callee.known, node)
        if callee.kind.name != "function":
            raise TranslationError(f"`{ast.unparse(node.func)}` is not a native function")
        *parameters, result = callee.kind.parts
        arguments = self._arguments(callee, node)
        if len(arguments) != len(parameters):
            raise TranslationError(f"`{ast.unparse(node.func)}` takes {len(parameters)} arguments")
        converted = list(map(self.convert, arguments, parameters))
        return self.widen(self.call(result, callee.text, converted))

    def _local_record(self, owner: type[Record], node: ast.Call) -> Operand:
        if node.args:
            raise TranslationError(f"{owner.__name__} takes its fields as keywords")
        record = Operand(owner._kind, self.allocate("record", f"[{owner._words} x i64]"))
        if len(node.keywords) < len(owner._fields):
            intrinsics.clear(self, record, 8 * owner._words)
        for keyword in node.keywords:
            self.store(self.field(record, str(keyword.arg)), self.value(keyword.value))
        return record

    def _lay_out(self, owner: Operand, sizes: Operand, memory: Operand | None = None) -> Operand:
        """Translate `place`, or without `memory`, `footprint`."""
        record = None
        if memory is not None:
            record = Operand(owner.known._kind, self.convert(memory, ADDRESS).text)
        used = constant(blocks.aligned(8 * owner.known._words))
        for (*outer, field), length in owner.known._arrays.items():
            if record is not None:
                inner = record
                for embedded in outer:
                    inner = self.load(self._place_of(inner, embedded))
                start = self.emit(field.kind, f"getelementptr i8, {record}, {used}")
                self.store(self._place_of(inner, field), start)
            size = f"({length}) * {field.kind.owner._dtype.itemsize} + {blocks.ALIGNMENT - 1}"
            size = f"({size}) // {blocks.ALIGNMENT} * {blocks.ALIGNMENT}"
            more = self._length(ast.parse(size, mode="eval").body, sizes)
            used = intrinsics.arithmetic(self, ast.Add, used, more)
        return used if record is None else record

    def _length(self, node: ast.expr, sizes: Operand) -> Operand:
        if isinstance(node, ast.BinOp):
            left, right = self._length(node.left, sizes), self._length(node.right, sizes)
            return intrinsics.arithmetic(self, type(node.op), left, right)
        if isinstance(node, ast.Name):
            return self.load(self.field(sizes, node.id))
        return self.value(node)

    def _intrinsic(self, emit: Callable[..., Operand], node: ast.Call, *first: Operand) -> Operand:
        if node.keywords:
            raise TranslationError(f"`{ast.unparse(node.func)}` takes no keywords")
        return emit(self, *first, *map(self.value, node.args))

    def _arguments(self, callee: Operand, node: ast.Call) -> list[Operand]:
        arguments = [self.value(argument) for argument in node.args]
        if callee.known is None and node.keywords:
            raise TranslationError(f"`{ast.unparse(node.func)}` takes no keywords")
        is_complete = not node.keywords and len(arguments) == len(callee.kind.parts) - 1
        if is_complete or callee.known is None:
            return arguments
        named = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        bound = inspect.signature(callee.known).bind(*arguments, **named)
        bound.apply_defaults()
        return [x if isinstance(x, Operand) else constant(x) for x in bound.arguments.values()]
