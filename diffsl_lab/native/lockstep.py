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
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from diffsl_lab.native.calls import signature_kind
from diffsl_lab.native.definitions import MARKS, Settings, native
from diffsl_lab.native.expressions import Activation, Place
from diffsl_lab.native.kinds import FLOAT, VOID, TranslationError
from diffsl_lab.native.masks import LANE_COUNT, MaskedTranslator
from diffsl_lab.native.statements import TRANSLATOR
from diffsl_lab.native.values import NOTHING, STATIC, ModuleWriter, Operand, constant

_SHORT_LOOP = 12


def in_lockstep(lanes: int) -> Settings:
    return {TRANSLATOR: _Lockstep, LANE_COUNT: lanes}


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


class _Lockstep(MaskedTranslator):
    """Turns branches into masks, and writes out every call in place."""

    def __init__(self, module: ModuleWriter, function: Callable[..., Any]) -> None:
        super().__init__(module, function)
        self._expansion: _Expansion | None = None
        self._tail: list[ast.stmt] | None = None
        """The statements after which the function in hand has nothing left to do."""

    # Variables

    def _assign(self, target: ast.expr, value: Operand) -> None:
        if isinstance(target, ast.Name) and target.id not in _reassigned(self.here.tree):
            self.here.fixed[target.id] = value
        else:
            super()._assign(target, value)

    def pack(self, items: list[Operand]) -> Operand:
        """No call is left to pass a tuple to, so it exists only while translating."""
        return Operand(STATIC, "", items)

    def unpack(self, packed: Operand, count: int) -> list[Operand]:
        return list(packed.known)

    # Control

    def _body(self, statements: list[ast.stmt]) -> None:
        """What follows an `if` that returns is its `else`, so that it runs for the other lanes."""
        is_tail = statements is self._tail
        for at, node in enumerate(statements):
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return) and self.open:
                rest = [*node.orelse, *statements[at + 1 :]]
                self.here.line = node.lineno
                return self._branch_on(node.test, node.body, rest, is_tail)
            super()._body([node])
        return None

    def _If(self, node: ast.If) -> None:
        self._branch_on(node.test, node.body, node.orelse, is_tail=False)

    def _branch_on(
        self, test: ast.expr, yes: list[ast.stmt], no: list[ast.stmt], is_tail: bool
    ) -> None:
        condition, call, loops = self.test(test), self._expansion, self.here.loops
        if condition.kind.lanes == 1:
            self._tail = no if is_tail else None
            return self._if(condition, yes, no)
        for holds, body in ((condition, yes), (self._not(condition), no)):
            if body:
                with self._where(holds) as after:
                    self._expansion = _Expansion(call and call.result, after if is_tail else "")
                    self._tail, self.here.loops = body if is_tail else None, []
                    self._body(body)
        self._expansion, self.here.loops = call, loops
        if is_tail and call:
            self.jump(call.exit)
        return None

    def _Return(self, node: ast.Return) -> None:
        if (call := self._expansion) is None:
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
            condition = self.truth(self._as_integer(self.mask))
        self.branch(condition, body, done)
        self.begin(body)
        self._loop_body(node, head, done)
        self.begin(done)
        self.mask = outer

    def _For(self, node: ast.For) -> None:
        bounds = [bound.known for bound in self._range(node.iter)]
        is_rolled = MARKS[self.here.function].rolled
        if None in bounds or (is_rolled and len(range(*bounds)) > _SHORT_LOOP):
            return super()._For(node)
        loops, self.here.loops = self.here.loops, []
        for position in range(*bounds):
            self._assign(node.target, constant(position))
            self._body(node.body)
        self.here.loops = loops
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
            return self.call(callee.kind.parts[-1], callee.text, passed)
        if self.lanes > 1 and callee.known is count_of:
            return self._how_many(*arguments)
        if self.lanes > 1 and callee.known is rank:
            return self._rank()
        return self._write_out(callee.known, arguments)

    def _lift(self, known: Any) -> Operand:
        return constant(known) if callable(known) and known in MARKS else super()._lift(known)

    def _write_out(self, function: Callable[..., Any], arguments: list[Operand]) -> Operand:
        """Translate a function in place. Its annotations do not count: its arguments' types do."""
        caller = self.here, self._expansion, self._tail
        self.here = Activation(function)
        self._tail = self.here.tree.body
        for parameter, argument in zip(self.here.tree.args.args, arguments, strict=True):
            self._assign(ast.Name(parameter.arg), argument)
        result = self._result_of_body()
        self.here, self._expansion, self._tail = caller
        return result

    def _result_of_body(self) -> Operand:
        *others, last = self.here.tree.body
        if isinstance(last, ast.Return) and last.value and not _returns_early(self.here.tree):
            self._body(others)
            return self.value(last.value)
        kind = self._each(signature_kind(self.here.function).parts[-1])
        place = None if kind is VOID else Place(kind, self.allocate("result", kind.ir))
        call = self._expansion = _Expansion(place, self.fresh("returned"))
        self._body(self.here.tree.body)
        if _returns_early(self.here.tree):
            self.jump(call.exit)
            self.begin(call.exit)
        return self.load(place) if place else NOTHING
