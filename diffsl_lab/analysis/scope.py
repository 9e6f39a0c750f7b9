"""The names defined so far, and the faults found so far."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches

import numpy as np

from diffsl_lab.analysis.checked import SPECIAL_NAMES, CheckedModel, Files, Rejected, Symbol, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.functions import SIGNATURES
from diffsl_lab.analysis.support import TooLargeError
from diffsl_lab.errors import Diagnostic, Span
from diffsl_lab.syntax import ast, names
from diffsl_lab.syntax.spelling import quoted

START = Span(0, 0)
TOO_LARGE_HINT = "entries that no block writes cost nothing; `..` in a position writes a diagonal"
# Looking for the nearest name takes a pass over all names, so only the first few faults get one.
_MOST_SUGGESTIONS = 20


class Scope:
    """The model as far as it has been checked, and what is wrong with it."""

    def __init__(self, module: ast.Module, modes: tuple[int, ...], files: Files) -> None:
        time = Tensor("t", START, depends=Depends.TIME | Depends.SLOPED)
        mode = Tensor("N", START, depends=Depends.MODE)
        self.model = CheckedModel(module, modes, time, mode, files)
        self.source = module.source
        self.errors: list[Diagnostic] = []
        self.broken: set[str] = set()
        """Names whose definitions have a fault. Using one is no new fault."""
        self.declared: dict[str, tuple[Span, ast.Definition]] = {}
        """Where each name in the whole text is first defined."""
        for definition in module.definitions:
            self.declared.setdefault(definition.key, (definition.header, definition))
            for block in definition.formulas:
                if block.label:
                    self.declared.setdefault(block.label.key, (block.label.span, definition))
        self.broken |= module.unread - {"t", *self.declared}
        pi = Tensor("pi", START, literal_values=np.array([math.pi]))
        inf = Tensor("inf", START, literal_values=np.array([math.inf]))
        self.model.tensors += pi, inf
        self.has_conditions = False
        self.knots: list[Tensor] = []
        """Those of each sound `interp1d`, even in a definition that has a fault elsewhere."""
        self._predefined = {
            tensor.name: Symbol(tensor, (), (), START)
            for tensor in (time, self.model.mode, pi, inf)
            if tensor is time or tensor.name not in self.declared
        }

    @contextmanager
    def reporting(self, name: str, span: Span) -> Iterator[None]:
        """Record a fault in the tensor `name` that is raised inside, and carry on."""
        try:
            yield
        except Rejected as fault:
            self.report(fault)
        except TooLargeError as error:
            self.report(Rejected(span, f"`{name}` is too large: it {error}", TOO_LARGE_HINT))

    def report(self, fault: Rejected) -> None:
        if fault.message:
            self.errors.append(self.source.diagnostic(fault.span, fault.message, fault.hint))

    def warn(self, span: Span, message: str, hint: str) -> None:
        self.model.warnings.append(self.source.diagnostic(span, message, hint, "warning"))

    def quote(self, span: Span) -> str:
        """Return the text of `span` for use in a message."""
        return quoted(self.source.text[span.start : span.end])

    def define(self, name: str, span: Span, symbol: Symbol | None) -> None:
        """Add a name; without a symbol, as broken."""
        first = self.declared[name][0]
        if name == "t":
            self.report(Rejected(span, "`t` is the time, and cannot be redefined", "rename it"))
        elif first != span:
            message = f"`{name}` is already defined on line {self.source.line(first)}"
            self.report(Rejected(span, message, self._clash_hint(name, span)))
            self.broken.add(name)
        elif symbol is None:
            self.broken.add(name)
        else:
            self.model.defined[name] = symbol
            self._name_for_python(name, span, symbol)

    def _name_for_python(self, key: str, span: Span, symbol: Symbol) -> None:
        name = names.from_key(key)
        twin = self.declared.get(names.in_backticks(key)) if key == name else None
        if twin and name in SPECIAL_NAMES and not symbol.is_label:
            name = f"{name} (special)"
        elif twin and name in (*SPECIAL_NAMES, *names.BUILT_IN):
            message = f"`{name}` is also defined in backticks, on line {self.source.line(twin[0])}"
            self.report(Rejected(span, message, "Python could not tell them apart: rename one"))
        self.model.symbols[name] = symbol

    def _clash_hint(self, name: str, span: Span) -> str:
        first, definition = self.declared[name]
        if name in SPECIAL_NAMES and definition.key == name:
            return (
                f"`{name}` is reserved for {SPECIAL_NAMES[name]}: rename the other one, "
                "or put it in backticks"
            )
        written = [self.source.text[start:end] for start, end in (first, span)]
        if written[0] != written[1] and all("_" in text and "`" not in text for text in written):
            joined = written[1].replace("_", "")
            return f"`_` starts the indices, and is never part of a name: write `{joined}`"
        return "tensors and labels share one set of names"

    def resolve(self, reference: ast.Reference) -> Symbol:
        name = reference.key
        if name in self.broken:
            raise Rejected(reference.span)
        if symbol := self._predefined.get(name) or self.model.defined.get(name):
            return symbol
        if name in self.declared:
            raise self._used_too_early(reference)
        message = f"`{reference.name}` is not defined"
        raise Rejected(reference.span, message, self._suggestion(reference))

    def _used_too_early(self, reference: ast.Reference) -> Rejected:
        name = reference.name
        span, definition = self.declared[reference.key]
        if definition.span.start <= reference.span.start < definition.span.end:
            message = f"`{name}` cannot be used inside `{definition.name}`, which defines it"
            return Rejected(reference.span, message, "give the value its own definition, above")
        message = f"`{name}` is used before its definition on line {self.source.line(span)}"
        return Rejected(reference.span, message, f"move `{definition.name}` above this definition")

    def _suggestion(self, reference: ast.Reference) -> str:
        name, joined = reference.name, reference.name + reference.indices
        whole = f"{name}_{reference.indices}" if reference.indices else name
        if reference.is_quoted and (name in self._predefined or name in self.declared):
            return "in backticks it is a name of its own: leave them out"
        if not reference.is_quoted and names.key(whole, True) in self.declared:
            return f"{names.in_backticks(whole)} is defined in backticks: write it so here too"
        is_one_word = len(reference.indices) > 1 or (joined != name and joined in self.declared)
        if is_one_word and not reference.is_quoted:
            return f"`_` starts the indices, and is never part of a name: write `{joined}`"
        if name in SIGNATURES:
            return f"`{name}` is a function: write `{SIGNATURES[name]}`"
        if name == "e":
            return "for Euler's number, write `exp(1)`, and `exp(x)` for its powers"
        if name.lower() in ("true", "false"):
            return "true is 1, and false is 0"
        if len(self.errors) < _MOST_SUGGESTIONS:
            known = {other.lower(): other for other in (*self._predefined, *self.declared)}
            known.setdefault("time", "t")
            if near := get_close_matches(name.lower(), known, n=1):
                return f"did you mean `{names.from_key(known[near[0]])}`?"
        name = reference.written
        return f"define it above, as `{name} {{ ... }}` or as an input: `in {{ {name} = 1 }}`"
