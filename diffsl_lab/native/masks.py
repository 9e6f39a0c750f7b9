"""The values and memory of `lockstep.py`: one for each lane, stored only where a mask allows."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from diffsl_lab.native import intrinsics
from diffsl_lab.native.definitions import Setting
from diffsl_lab.native.expressions import Place
from diffsl_lab.native.kinds import ADDRESS, BOOL, FLOAT, INT, Kind, TranslationError, in_lanes
from diffsl_lab.native.memory import EmbeddedField, Record
from diffsl_lab.native.statements import Translator
from diffsl_lab.native.values import ModuleWriter, Operand, constant

LANE_COUNT = Setting("lanes", 1)
_ALL = constant(True)
_WORTH_SKIPPING = 120
"""Fewer instructions than this cost less than the mispredictions of a jump over them."""


class MaskedTranslator(Translator):
    """`mask` says which lanes have reached the code that is being written."""

    def __init__(self, module: ModuleWriter, function: Callable[..., Any]) -> None:
        super().__init__(module, function)
        self.lanes: int = module.settings[LANE_COUNT]
        self.mask = _ALL
        self._made_under: dict[str, Operand] = {}
        """The mask under which some memory was allocated. There it has nothing to protect."""
        self._records: dict[str, dict[str, Place]] = {}
        """The places of each local record's fields. They lie apart, so as to become registers."""
        self._nowhere = self.allocate("nowhere", "i64")

    def _each(self, kind: Kind) -> Kind:
        """Return the type of one such value for each lane. Pointers are shared."""
        return in_lanes(kind.scalar, self.lanes) if kind.scalar in (BOOL, INT, FLOAT) else kind

    # Memory

    def allocate(self, hint: str, ir: str) -> str:
        pointer = super().allocate(hint, ir)
        self._made_under[pointer] = self.mask
        return pointer

    def _declare(self, name: str, kind: Kind) -> None:
        super()._declare(name, kind if kind is INT else self._each(kind))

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
            return Place(self._each(kind), self.element(array, at), scattered=True)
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
        if not place.scattered:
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
        if place.scattered:
            for lane, own in self._addresses(place):
                super().store(own, self.emit(own.kind, f"extractelement {value}, i32 {lane}"))
            return
        if place.kind.lanes > 1 and self._made_under.get(place.pointer, _ALL) != self.mask:
            value = self._select(self.mask, value, self.load(place))
        super().store(place, value)

    # Masks

    def holds(self, comparison: str, lanes: int) -> Operand:
        """Without the fence LLVM would narrow masks to bits, which x86 packs and unpacks."""
        flags = self.flags(comparison, lanes)
        if lanes == 1:
            return flags
        words = self.emit(self._each(INT), f"sext {flags} to {self._each(INT).ir}")
        floats = self.emit(self._each(FLOAT), f"bitcast {words} to {self._each(FLOAT).ir}")
        fenced = self.call_named(floats.kind, f"llvm.arithmetic.fence.v{lanes}f64", floats)
        return self.emit(self._each(BOOL), f"bitcast {fenced} to {words.kind.ir}")

    def _sign_bits(self, mask: Operand) -> Operand:
        if mask.kind.lanes == 1:
            return mask
        return self.flags(f"icmp slt {mask}, zeroinitializer", self.lanes)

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
        """Convert integers without the instruction for it, which AVX2 lacks.

        Each half of a word is put in the mantissa of a power of two, 2^84 or 2^52, which is then
        subtracted. The upper half is offset by 2^31 meanwhile, so that it is not negative.
        """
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
        return self.emit(yes.kind, f"select {self._sign_bits(mask)}, {yes}, {no}")

    def _and(self, a: Operand, b: Operand) -> Operand:
        return intrinsics.arithmetic(self, ast.BitAnd, a, self.convert(b, self._each(BOOL)))

    def _not(self, holds: Operand) -> Operand:
        return intrinsics.arithmetic(self, ast.BitXor, holds, _ALL)

    def _as_integer(self, mask: Operand) -> Operand:
        """Return a mask as a shared int, whose bit k is for lane k."""
        bits = Kind("bits", f"i{self.lanes}")
        packed = self.emit(bits, f"bitcast {self._sign_bits(mask)} to {bits.ir}")
        return self.emit(INT, f"zext {packed} to i64")

    def _how_many(self, holds: Operand) -> Operand:
        return self.call_named(INT, "llvm.ctpop.i64", self._as_integer(self._and(self.mask, holds)))

    def _rank(self) -> Operand:
        below = ", ".join(f"i64 {(1 << lane) - 1}" for lane in range(self.lanes))
        kind, bits = self._each(INT), self._as_integer(self._and(self.mask, _ALL))
        earlier = intrinsics.arithmetic(self, ast.BitAnd, Operand(kind, f"<{below}>"), bits)
        return self.call_named(kind, f"llvm.ctpop.v{self.lanes}i64", earlier)

    @contextlib.contextmanager
    def _where(self, condition: Operand) -> Iterator[str]:
        """Narrow the mask for some code, which is jumped over if it is long and none is left."""
        outer, body, after = self.mask, self.fresh("masked"), self.fresh("unmasked")
        self.mask = self._and(outer, condition)
        self.branch(self.truth(self._as_integer(self.mask)), body, after)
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
