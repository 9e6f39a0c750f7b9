"""Running scalar code for several runs at once, one to each SIMD lane.

`build(f, {**settings, **in_lockstep(8)})` makes one function of `f` and all that it calls, in which
every local record, local array and float or bool variable has a value for each of 8 lanes. The
parameters of `f`, and what they point at, are shared. With 1 lane it is plain code.

Where lanes disagree on a condition, both branches run, each under a mask that keeps the other
lanes' values from being stored; a `while` goes on until no lane is left in it. That is the model of
Pharr & Mark (2012), "ispc: A SPMD compiler for high-performance CPU programming". Its limits:

- Under a mask there is no `break` or `continue`, and a `return` must end the function or an `if` at
  its top level. Code may run with no lane at all, and an `inline_ir` function ignores the mask.
- An int variable is shared unless its first value is not. A shared one ignores the mask.
- A record's arrays and records are fixed by its constructor.
- A `for` loop of constant length is written out, so that local arrays can live in registers. In a
  function that is `rolled`, only a short one is.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from diffsl_lab.native import intrinsics
from diffsl_lab.native.definitions import MARKS, Setting, Settings, native, syntax_tree
from diffsl_lab.native.expressions import Place
from diffsl_lab.native.kinds import (
    ADDRESS,
    BOOL,
    FLOAT,
    INT,
    VOID,
    Kind,
    TranslationError,
    in_lanes,
)
from diffsl_lab.native.memory import EmbeddedField, Record, signature_kind
from diffsl_lab.native.statements import TRANSLATOR, _Function
from diffsl_lab.native.values import NOTHING, STATIC, ModuleWriter, Operand, constant

_LANES = Setting("lanes", 1)
SHORT_LOOP = Setting("short_loop", 12)
_ALL = constant(True)
_WORTH_SKIPPING = 120
"""Fewer instructions than this cost less than the mispredictions of a jump over them."""


def in_lockstep(lanes: int) -> Settings:
    return {TRANSLATOR: _Lockstep, _LANES: lanes}


@native
def count_of(holds: bool) -> int:
    """Return in how many lanes, of those that got here, something holds. All share the result."""
    return int(holds)


@native
def rank() -> int:
    """Number the lanes that got here, from 0."""
    return 0


class _Expansion(NamedTuple):
    """A function that is being written out in its caller."""

    result: Place | None
    exit: str
    """Where `return` goes: the end of the function, or of the masked branch that ends it."""


@functools.cache
def _reassigned(tree: ast.FunctionDef) -> frozenset[str]:
    counters = {id(node.target) for node in ast.walk(tree) if isinstance(node, ast.For)}
    names = (n for n in ast.walk(tree) if isinstance(n, ast.Name) and id(n) not in counters)
    stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    stores.update(argument.arg for argument in tree.args.args)
    return frozenset(name for name, count in stores.items() if count > 1)


@functools.cache
def _returns_early(tree: ast.FunctionDef) -> bool:
    return any(isinstance(n, ast.Return) and n is not tree.body[-1] for n in ast.walk(tree))


class _Lockstep(_Function):
    def __init__(self, module: ModuleWriter, function: Callable[..., Any]) -> None:
        super().__init__(module, function)
        self.lanes: int = module.settings[_LANES]
        self.mask = _ALL
        self.call_in_hand: _Expansion | None = None
        self._made_under: dict[str, Operand] = {}
        """The mask under which some memory was allocated. There it has nothing to protect."""
        self._records: dict[str, dict[str, Place]] = {}
        self._nowhere = self.allocate("nowhere", "i64")

    def _each(self, kind: Kind) -> Kind:
        return in_lanes(kind.scalar, self.lanes) if kind.scalar in (BOOL, INT, FLOAT) else kind

    # Memory

    def allocate(self, hint: str, ir: str) -> str:
        pointer = super().allocate(hint, ir)
        self._made_under[pointer] = self.mask
        return pointer

    def _declare(self, name: str, kind: Kind) -> None:
        super()._declare(name, kind if kind is INT else self._each(kind))

    def _assign(self, target: ast.expr, value: Operand) -> None:
        if isinstance(target, ast.Name) and target.id not in _reassigned(self.tree):
            self.fixed[target.id] = value
        else:
            super()._assign(target, value)

    def pack(self, items: list[Operand]) -> Operand:
        return Operand(STATIC, "", items)

    def unpack(self, packed: Operand, count: int) -> list[Operand]:
        return list(packed.known)

    def _local_array(self, owner: Any, length: Operand) -> Operand:
        element = self._each(owner._kind.parts[0])
        pointer = self.allocate("local", f"[{length.known} x {element.ir}]")
        array = Operand(Kind("array", "ptr", (element,), owner), pointer)
        intrinsics.clear(self, array, 8 * self.lanes * length.known)
        return array

    def _local_record(self, owner: type[Record], node: ast.Call) -> Operand:
        given = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        return self._new_record(owner, given)

    def _new_record(self, owner: type[Record], given: dict[str, Operand]) -> Operand:
        places = self._records[name := self.fresh("record")] = {}
        for label, field in owner._fields.items():
            value = given.get(label)
            if isinstance(field, EmbeddedField):
                value = value or self._new_record(field.kind.owner, {})
            if field.kind.ir != "ptr":
                kind = self._each(field.kind)
                places[label] = Place(kind, self.allocate(label, kind.ir))
                self.store(places[label], value or constant(False))
            elif value:
                places[label] = Place(value.kind, value.text, embedded=True)
        return Operand(owner._kind, name)

    def field(self, record: Operand, name: str) -> Place:
        return self._records.get(record.text, {}).get(name) or super().field(record, name)

    def element(self, array: Operand, position: Operand) -> str:
        if position.kind.lanes > 1:
            if array.kind.parts[0].lanes > 1:
                raise TranslationError("all lanes must read a local array at the same position")
            return self.emit(ADDRESS, f"getelementptr i64, {array}, {position}").text
        pointer = super().element(array, position)
        if array.text in self._made_under:
            self._made_under[pointer] = self._made_under[array.text]
        return pointer

    def entry(self, array: Operand, position: ast.expr) -> Place:
        at, kind = self.value(position), array.kind.parts[0]
        if at.kind.lanes > 1:
            return Place(self._each(kind), self.element(array, at), "scattered")
        return Place(kind, self.element(array, at), self.module.alias_tag(kind.scalar.name))

    def _addresses(self, place: Place) -> Iterator[tuple[int, Place]]:
        """Yield each lane's own place in shared memory. Those that are masked get a spare one."""
        each, scalar = in_lanes(ADDRESS, self.lanes), place.kind.scalar
        spare = self.convert(Operand(ADDRESS, self._nowhere), each)
        pointers = self._select(self.mask, Operand(each, place.pointer), spare)
        for lane in range(self.lanes):
            pointer = self.emit(ADDRESS, f"extractelement {pointers}, i32 {lane}")
            yield lane, Place(scalar, pointer.text, self.module.alias_tag(scalar.name))

    def load(self, place: Place) -> Operand:
        if place.tag != "scattered":
            return super().load(place)
        gathered = Operand(place.kind, "poison")
        for lane, own in self._addresses(place):
            value = super().load(own)
            gathered = self.emit(place.kind, f"insertelement {gathered}, {value}, i32 {lane}")
        return gathered

    def store(self, place: Place, value: Operand) -> None:
        if place.embedded:
            raise TranslationError("in lockstep, a record's arrays and records are fixed")
        value = self.convert(value, place.kind)
        if place.tag == "scattered":
            for lane, own in self._addresses(place):
                super().store(own, self.emit(own.kind, f"extractelement {value}, i32 {lane}"))
            return
        if place.kind.lanes > 1 and self._made_under.get(place.pointer, _ALL) != self.mask:
            value = self._select(self.mask, value, self.load(place))
        super().store(place, value)

    # Masks

    def holds(self, comparison: str, lanes: int) -> Operand:
        """Without the fence LLVM would narrow masks to bits, which x86 packs and unpacks."""
        flags = super().holds(comparison, lanes)
        if lanes == 1:
            return flags
        words = self.emit(self._each(INT), f"sext {flags} to {self._each(INT).ir}")
        floats = self.emit(self._each(FLOAT), f"bitcast {words} to {self._each(FLOAT).ir}")
        fenced = self.call_named(floats.kind, f"llvm.arithmetic.fence.v{lanes}f64", floats)
        return self.emit(self._each(BOOL), f"bitcast {fenced} to {words.kind.ir}")

    def _flags(self, mask: Operand) -> Operand:
        if mask.kind.lanes == 1:
            return mask
        return super().holds(f"icmp slt {mask}, zeroinitializer", self.lanes)

    def convert(self, value: Operand, kind: Kind) -> Operand:
        if kind.lanes > 1 and kind.scalar is BOOL and value.kind is BOOL:
            word = intrinsics.arithmetic(self, ast.Sub, constant(0), value)
            return Operand(kind, self.convert(word, self._each(INT)).text)
        if value.kind.lanes > 1 and value.kind.scalar is BOOL and kind.scalar is not BOOL:
            return self.convert(self._select(value, constant(1), constant(0)), kind)
        if value.kind.lanes > 1 and value.kind.scalar is INT and kind.scalar is FLOAT:
            return self._to_floats(value)
        return super().convert(value, kind)

    def _to_floats(self, whole: Operand) -> Operand:
        """AVX2 would convert lane by lane. Each half of a word fits in a mantissa as it is."""
        kind, apply = self._each(FLOAT), functools.partial(intrinsics.arithmetic, self)
        upper = self.emit(whole.kind, f"lshr {whole}, splat (i64 32)")
        high = apply(ast.BitXor, upper, constant(0x45300000_80000000))
        low = apply(ast.BitOr, apply(ast.BitAnd, whole, constant(2**32 - 1)), constant(0x433 << 52))
        high, low = (self.emit(kind, f"bitcast {half} to {kind.ir}") for half in (high, low))
        return apply(ast.Add, apply(ast.Sub, high, constant(2.0**84 + 2.0**63 + 2.0**52)), low)

    def _select(self, mask: Operand, yes: Operand, no: Operand) -> Operand:
        if yes.kind.scalar is no.kind.scalar is BOOL:
            parts = self._and(mask, yes), self._and(self._not(mask), no)
            return intrinsics.arithmetic(self, ast.BitOr, *parts)
        if yes.kind.scalar is not ADDRESS:
            yes, no = self.unify(yes, no)
        yes, no = (self.convert(value, self._each(yes.kind)) for value in (yes, no))
        return self.emit(yes.kind, f"select {self._flags(mask)}, {yes}, {no}")

    def _and(self, a: Operand, b: Operand) -> Operand:
        return intrinsics.arithmetic(self, ast.BitAnd, a, self.convert(b, self._each(BOOL)))

    def _not(self, holds: Operand) -> Operand:
        return intrinsics.arithmetic(self, ast.BitXor, holds, _ALL)

    def _bits(self, mask: Operand) -> Operand:
        bits = Kind("bits", f"i{self.lanes}")
        packed = self.emit(bits, f"bitcast {self._flags(mask)} to {bits.ir}")
        return self.emit(INT, f"zext {packed} to i64")

    def _how_many(self, holds: Operand) -> Operand:
        return self.call_named(INT, "llvm.ctpop.i64", self._bits(self._and(self.mask, holds)))

    def _rank(self) -> Operand:
        below = ", ".join(f"i64 {(1 << lane) - 1}" for lane in range(self.lanes))
        kind, bits = self._each(INT), self._bits(self._and(self.mask, _ALL))
        earlier = intrinsics.arithmetic(self, ast.BitAnd, Operand(kind, f"<{below}>"), bits)
        return self.call_named(kind, f"llvm.ctpop.v{self.lanes}i64", earlier)

    @contextlib.contextmanager
    def _where(self, condition: Operand) -> Iterator[str]:
        """Narrow the mask for some code, which is jumped over if it is long and none is left."""
        outer, body, after = self.mask, self.fresh("masked"), self.fresh("unmasked")
        self.mask = self._and(outer, condition)
        self.branch(self.truth(self._bits(self.mask)), body, after)
        jump = len(self.lines) - 1
        self.begin(body)
        yield after
        calls = any(line.startswith("call void") for line in self.lines[jump:])
        if len(self.lines) - jump < _WORTH_SKIPPING and not calls:
            self.lines[jump] = f"br label %{body}"
        self.jump(after)
        self.begin(after)
        self.mask = outer

    def _choose(self, condition: Operand, *arms: Callable[[], Operand]) -> Operand:
        if self.lanes == 1 or condition.known is not None:
            return super()._choose(condition, *arms)
        outer, results = self.mask, []
        for holds, arm in zip((condition, self._not(condition)), arms, strict=True):
            self.mask = self._and(outer, holds)
            results.append(arm())
        self.mask = outer
        return self._select(condition, *results)

    # Control

    def _body(self, statements: list[ast.stmt]) -> None:
        is_tail = statements is self._tail
        for at, node in enumerate(statements):
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return) and self.open:
                rest = [*node.orelse, *statements[at + 1 :]]
                self.line = node.lineno
                return self._branch_on(node.test, node.body, rest, is_tail)
            super()._body([node])
        return None

    _tail: list[ast.stmt] | None = None
    """The statements after which the function in hand has nothing left to do."""

    def _If(self, node: ast.If) -> None:
        self._branch_on(node.test, node.body, node.orelse, is_tail=False)

    def _branch_on(
        self, test: ast.expr, yes: list[ast.stmt], no: list[ast.stmt], is_tail: bool
    ) -> None:
        condition, call, loops = self.test(test), self.call_in_hand, self.loops
        if condition.kind.lanes == 1:
            self._tail = no if is_tail else None
            return self._if(condition, yes, no)
        for holds, body in ((condition, yes), (self._not(condition), no)):
            if body:
                with self._where(holds) as after:
                    self.call_in_hand = _Expansion(call and call.result, after if is_tail else "")
                    self._tail, self.loops = body if is_tail else None, []
                    self._body(body)
        self.call_in_hand, self.loops = call, loops
        if is_tail and call:
            self.jump(call.exit)
        return None

    def _Return(self, node: ast.Return) -> None:
        if (call := self.call_in_hand) is None:
            return super()._Return(node)
        if not call.exit:
            raise TranslationError("under a mask, `return` must be at a function's top level")
        if call.result and node.value:
            self.store(call.result, self.value(node.value))
        return self.jump(call.exit)

    def _While(self, node: ast.While) -> None:
        head, body, done = self.fresh("while"), self.fresh("body"), self.fresh("done")
        self.jump(head)
        self.begin(head)
        condition, outer = self.test(node.test), self.mask
        if condition.kind.lanes > 1:
            self.mask = self._and(outer, condition)
            condition = self.truth(self._bits(self.mask))
        self.branch(condition, body, done)
        self.begin(body)
        self._loop_body(node, head, done)
        self.begin(done)
        self.mask = outer

    def _For(self, node: ast.For) -> None:
        bounds = [bound.known for bound in self._range(node.iter)]
        short = self.module.settings.get(SHORT_LOOP, SHORT_LOOP.default)
        if None in bounds or (MARKS[self.function].rolled and len(range(*bounds)) > short):
            return super()._For(node)
        loops, self.loops = self.loops, []
        for position in range(*bounds):
            self._assign(node.target, constant(position))
            self._body(node.body)
        self.loops = loops
        return None

    # Calls

    def _Call(self, node: ast.Call) -> Operand:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "zeros":
            return self._local_array(self.value(node.func.value).known, self.value(node.args[0]))
        callee = self.value(node.func)
        if callee.kind.name != "function" and callee.known not in MARKS:
            return super()._Call(node)
        if node.keywords:
            raise TranslationError("in lockstep, a call takes no keywords")
        arguments = [self.value(argument) for argument in node.args]
        if callee.kind.name == "function":
            each = self._each(FLOAT)
            passed = [x if x.kind.ir == "ptr" else self.convert(x, each) for x in arguments]
            return self.call(VOID, callee.text, passed)
        if self.lanes > 1 and callee.known is count_of:
            return self._how_many(*arguments)
        if self.lanes > 1 and callee.known is rank:
            return self._rank()
        return self._write_out(callee.known, arguments)

    def _lift(self, known: Any) -> Operand:
        return constant(known) if callable(known) and known in MARKS else super()._lift(known)

    def _write_out(self, function: Callable[..., Any], arguments: list[Operand]) -> Operand:
        """Translate a function in place. Its annotations do not count: its arguments' types do."""
        names = "function tree scope local_names locals fixed loops call_in_hand _tail line".split()
        caller = {name: getattr(self, name) for name in names}
        self.function, self.tree, self.scope = function, syntax_tree(function), function.__globals__
        self.local_names = frozenset(function.__code__.co_varnames)
        self.locals, self.fixed, self.loops, self._tail = {}, {}, [], self.tree.body
        for parameter, argument in zip(self.tree.args.args, arguments, strict=True):
            self._assign(ast.Name(parameter.arg), argument)
        result = self._result_of_body()
        vars(self).update(caller)
        return result

    def _result_of_body(self) -> Operand:
        *others, last = self.tree.body
        if isinstance(last, ast.Return) and last.value and not _returns_early(self.tree):
            self._body(others)
            return self.value(last.value)
        kind = self._each(signature_kind(self.function).parts[-1])
        place = None if kind is VOID else Place(kind, self.allocate("result", kind.ir))
        call = self.call_in_hand = _Expansion(place, self.fresh("returned"))
        self._body(self.tree.body)
        if _returns_early(self.tree):
            self.jump(call.exit)
            self.begin(call.exit)
        return self.load(place) if place else NOTHING
