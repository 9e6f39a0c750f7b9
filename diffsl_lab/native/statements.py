"""Translation of statements, functions and whole modules."""

from __future__ import annotations

import ast
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from types import FunctionType
from typing import Any

from diffsl_lab.native import intrinsics
from diffsl_lab.native.calls import signature_kind
from diffsl_lab.native.definitions import MARKS, Binding, Settings, syntax_tree
from diffsl_lab.native.expressions import Expressions, Place
from diffsl_lab.native.kinds import BOOL, INT, VOID, Kind, TranslationError, kind_of
from diffsl_lab.native.values import STATIC, ModuleWriter, Operand, constant, describe, passed

_INLINING = {True: "alwaysinline ", False: "noinline ", None: ""}
TRANSLATOR: Binding[type[Translator]] = Binding("translator")
"""A subclass to translate with, as `lockstep.in_lockstep` gives."""


def translate(entries: Mapping[str, Callable[..., Any]], settings: Settings) -> str:
    """Return an LLVM module that exports each function under the name given."""
    module = ModuleWriter(settings)
    exports = []
    for name, function in entries.items():
        *parameters, result = signature_kind(function).parts
        signature = f"{result.ir} ({', '.join(kind.ir for kind in parameters)})"
        exports.append(f'@"{name}" = alias {signature}, ptr {module.symbol(function)}')
    definitions, translator = [], settings.get(TRANSLATOR, Translator)
    while module.pending:
        definitions.append(translator(module, module.pending.pop(0)).text())
    return "\n".join([*exports, *definitions, *module.globals.values(), *module.metadata(), ""])


@functools.cache
def _varying_names(tree: ast.FunctionDef) -> frozenset[str]:
    """Return the variables that need a place: all but those set once, outside any block."""
    plain = [node for node in tree.body if isinstance(node, ast.Assign)]
    once = _assigned_names(plain)
    counts = Counter([*_assigned_names(tree.body), *(argument.arg for argument in tree.args.args)])
    steady = {*once, *(argument.arg for argument in tree.args.args)}
    return frozenset(name for name in counts if counts[name] > 1 or name not in steady)


def _assigned_names(statements: Sequence[ast.stmt]) -> list[str]:
    names, pending = [], list[Any](statements)
    for node in pending:
        if isinstance(node, ast.Name):
            names.append(node.id)
        elif isinstance(node, ast.Tuple):
            pending += node.elts
        elif isinstance(node, ast.stmt):
            parts = vars(node)
            pending += [parts["target"]] if "target" in parts else parts.get("targets", ())
            pending += *parts.get("body", ()), *parts.get("orelse", ())
    return names


class Translator(Expressions):
    """Writes one function. The methods named after `ast` classes translate those nodes."""

    def __init__(self, module: ModuleWriter, function: Callable[..., Any]) -> None:
        super().__init__(module, function)
        self.parameters = signature_kind(function).parts[:-1]
        self.result = signature_kind(function).parts[-1]

    def text(self) -> str:
        try:
            header = self._header()
            self._body(self.here.tree.body)
            if self.open and self.result is not VOID:
                raise TranslationError("the function can end without returning a value")
        except TypeError as error:
            where = f"{self.here.function.__code__.co_filename}:{self.here.line}"
            raise TranslationError(f"{where}: in {self.here.tree.name}: {error}") from None
        self.end("ret void")
        lines = (x if x[-1] == ":" else "  " + x for x in (*self.allocations, *self.lines))
        return "\n".join(["", header, "start.0:", *lines, "}"])

    def _header(self) -> str:
        marks, listed = MARKS[self.here.function], []
        for argument, kind in zip(self.here.tree.args.args, self.parameters, strict=True):
            value = Operand(kind, f'%"{argument.arg}"')
            noalias = " noalias" if marks.disjoint and kind.name == "array" else ""
            listed.append(f"{passed(kind)}{noalias} {value.text}")
            if argument.arg in _varying_names(self.here.tree):
                self._assign(ast.Name(argument.arg), self.widen(value))
            else:
                self.here.fixed[argument.arg] = self.widen(value)
        result = "zeroext i1" if self.result is BOOL else self.result.ir
        name = self.module.symbol(self.here.function)
        attributes = f"{_INLINING[marks.inline]}nounwind"
        return f"define internal {result} {name}({', '.join(listed)}) {attributes} {{"

    def _body(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            if not self.open:
                return
            self.here.line = node.lineno
            method = getattr(self, f"_{type(node).__name__}", None)
            if method is None:
                raise TranslationError(f"a statement of kind {type(node).__name__} is not native")
            if isinstance(node, ast.For | ast.While) and node.orelse:
                raise TranslationError("a loop cannot have `else`")
            method(node)

    def _declare(self, name: str, kind: Kind) -> None:
        if kind in (STATIC, VOID):
            raise TranslationError(f"`{name}` cannot hold a {describe(kind)}")
        self.here.locals[name] = Place(kind, self.allocate(name, kind.ir))

    def _place(self, target: ast.expr) -> Place:
        if isinstance(target, ast.Name) and target.id in self.here.locals:
            return self.here.locals[target.id]
        if isinstance(target, ast.Attribute):
            return self.field(self.value(target.value), target.attr)
        if isinstance(target, ast.Subscript):
            return self.entry(self.value(target.value), target.slice)
        raise TranslationError(f"cannot assign to `{ast.unparse(target)}`")

    def _assign(self, target: ast.expr, value: Operand) -> None:
        if isinstance(target, ast.Tuple):
            for item, part in zip(target.elts, self.unpack(value, len(target.elts)), strict=True):
                self._assign(item, part)
        elif not isinstance(target, ast.Name) or target.id in self.here.locals:
            self.store(self._place(target), value)
        elif target.id in _varying_names(self.here.tree) or value.kind in (STATIC, VOID):
            if target.id != "_":
                self._declare(target.id, value.kind)
                self.store(self._place(target), value)
        else:
            self.here.fixed[target.id] = value._replace(known=None)

    def _Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
                pairs = zip(targets, [self.value(item) for item in items], strict=True)
            case _:
                pairs = zip(node.targets, repeat(self.value(node.value)))
        for target, value in pairs:
            self._assign(target, value)

    def _Call(self, node: ast.Call) -> Operand:
        """A predicate that the settings decide is a constant, so what it guards is left out."""
        scope = self.here.function.__globals__
        callee = scope.get(node.func.id) if isinstance(node.func, ast.Name) else None
        is_plain = not node.keywords and all(isinstance(each, ast.Name) for each in node.args)
        if is_plain and isinstance(callee, FunctionType) and callee in MARKS:
            holds = _settle(callee, self.module.settings)
            return super()._Call(node) if holds is None else constant(holds)
        return super()._Call(node)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if isinstance(node.target, ast.Name) and node.target.id not in self.here.locals:
            self._declare(node.target.id, kind_of(self.value(node.annotation).known))
        if node.value is not None:
            self._assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        place = self._place(node.target)
        before, change = self.load(place), self.value(node.value)
        self.store(place, intrinsics.arithmetic(self, type(node.op), before, change))

    def _Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Return(self, node: ast.Return) -> None:
        if node.value is None:
            if self.result is not VOID:
                raise TranslationError(f"expected {describe(self.result)} after `return`")
            self.end("ret void")
            return
        value = self.value(node.value)
        if self.result.name == "tuple":
            parts = self.unpack(value, len(self.result.parts))
            value = self.pack(list(map(self.convert, parts, self.result.parts)))
        self.end(f"ret {self.convert(value, self.result)}")

    def _If(self, node: ast.If) -> None:
        self._if(self.test(node.test), node.body, node.orelse)

    def _if(self, condition: Operand, then: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        if condition.known is not None:
            self._body(then if condition.known else orelse)
            return
        yes, no, join = self.fresh("then"), self.fresh("else"), self.fresh("endif")
        self.branch(condition, yes, no if orelse else join)
        joined = not orelse
        for label, body in ((yes, then), (no, orelse)):
            if body:
                self.begin(label)
                self._body(body)
                joined |= self.open
                self.jump(join)
        if joined:
            self.begin(join)

    def _Break(self, node: ast.Break) -> None:
        self.jump(self._open_loop("break")[1])

    def _Continue(self, node: ast.Continue) -> None:
        self.jump(self._open_loop("continue")[0])

    def _open_loop(self, word: str) -> tuple[str, str]:
        if not self.here.loops:
            raise TranslationError(f"`{word}` cannot be under a mask, or in a loop written out")
        return self.here.loops[-1]

    def _loop_body(self, node: ast.While | ast.For, again: str, done: str) -> None:
        self.here.loops.append((again, done))
        self._body(node.body)
        self.here.loops.pop()
        self.jump(again)

    def _While(self, node: ast.While) -> None:
        head, body, done = self.fresh("while"), self.fresh("body"), self.fresh("done")
        self.jump(head)
        self.begin(head)
        condition = self.test(node.test)
        if not condition.known:
            self.branch(condition, body, done)
            self.begin(body)
        self._loop_body(node, head, done)
        if not condition.known or f"br label %{done}" in self.lines:
            self.begin(done)

    def _For(self, node: ast.For) -> None:
        start, stop, step = self._range(node.iter)
        head, body, again, done = map(self.fresh, ("for", "body", "next", "done"))
        counter = Place(INT, self.allocate("counter", "i64"))
        self.store(counter, start)
        self.jump(head)
        self.begin(head)
        position = self.load(counter)
        falling = intrinsics.compare(self, ast.Lt, step, constant(0))
        more = self._choose(
            falling,
            lambda: intrinsics.compare(self, ast.Gt, position, stop),
            lambda: intrinsics.compare(self, ast.Lt, position, stop),
        )
        self.branch(more, body, done)
        self.begin(body)
        self._assign(node.target, position)
        self._loop_body(node, again, done)
        self.begin(again)
        self.store(counter, intrinsics.arithmetic(self, ast.Add, position, step))
        rolled = self.module.rolled_tag() if MARKS[self.here.function].rolled else ""
        self.end(f"br label %{head}{rolled}")
        self.begin(done)

    def _range(self, node: ast.expr) -> tuple[Operand, Operand, Operand]:
        kind = self.value(node.func).known if isinstance(node, ast.Call) else None
        if not isinstance(node, ast.Call) or kind not in (range, reversed):
            raise TranslationError("`for` runs over `range(...)` or `reversed(range(...))`")
        if kind is reversed:
            start, stop, step = self._range(node.args[0])
            if step.known != 1:
                raise TranslationError("a reversed range must have step 1")
            last, before = (intrinsics.arithmetic(self, ast.Sub, x, step) for x in (stop, start))
            return last, before, constant(-1)
        bounds = [self.convert(self.value(argument), INT) for argument in node.args]
        if len(bounds) == 1:
            bounds.insert(0, constant(0))
        return bounds[0], bounds[1], bounds[2] if len(bounds) > 2 else constant(1)


def _settle(function: Callable[..., Any], settings: Settings) -> bool | None:
    """Return what a predicate gives, if it is just `return A and ...` or `or`, and A decides it."""
    tree = syntax_tree(function)
    body = tree.body if ast.get_docstring(tree, clean=False) is None else tree.body[1:]
    match body:
        case [ast.Return(ast.BoolOp(op, [first, *_]))]:
            trial, is_or = Translator(ModuleWriter(settings), function), isinstance(op, ast.Or)
            with suppress(TranslationError):  # A reads a parameter.
                if trial.result is BOOL and trial.test(first) == constant(is_or):
                    return is_or
    return None
