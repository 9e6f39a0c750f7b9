"""Compile a notebook's cell: a model that may be unfinished, or that grows out of another."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.analysis.functions import SIGNATURES
from diffsl_lab.core import Core, Recipe
from diffsl_lab.errors import CompileError, Diagnostic
from diffsl_lab.model import Model
from diffsl_lab.syntax import ast, names, parse
from diffsl_lab.syntax.lexer import tokenize
from diffsl_lab.syntax.merging import merge
from diffsl_lab.syntax.placeholders import Placeholders

_PYTHON_NAME = re.compile(r"[^\W\d]\w*")
_MENTIONED_LINE = re.compile(r"\bline (\d+)")
_UNDEFINED = re.compile(r"`(.+)` is not defined")


class Cell(NamedTuple):
    model: Model
    warnings: list[Diagnostic]
    defines: tuple[str, ...]
    """The tensors that this cell itself defines."""


def compile_cell(
    text: str,
    filename: str,
    namespace: Mapping[str, Any],
    *,
    base: Model | None = None,
    threads: int | None = None,
) -> Cell:
    """Compile `text`, alone or merged into `base`. It need not have `u` and `F`.

    Diagnostics count the lines of `text`, unless they lie in what `base` brought.
    """
    if base is None:
        core = Core(Recipe(text, filename, namespace, threads, complete=False))
        return Cell(Model(core), _warnings(core), _defined(core.checked.module))
    addition = parse(text, filename=filename, data=namespace)
    recipe = _extended(base._core.recipe, addition, threads)
    try:
        core = Core(recipe)
    except CompileError as error:
        found = (_with_dropped_input(each, base._core) for each in error.diagnostics)
        raise CompileError(map(_Relocation(recipe, addition), found)) from None
    warnings = _warnings(core)
    if warnings:
        moved = map(_Relocation(recipe, addition), warnings)
        warnings = [warning for warning in moved if warning.filename == filename]
    return Cell(Model(core), warnings, _defined(addition))


def missing_tensors(model: Model) -> list[str]:
    """Return which of `u` and `F` the model still lacks."""
    return model._core.missing


def known_names(model: Model | None, text: str) -> dict[str, str]:
    """Return the kind of each name that may be written in `text`, if it extends `model`."""
    known = dict.fromkeys((*names.SPECIAL, *names.BUILT_IN, *names.OPERATOR_WORDS), "keyword")
    known |= dict.fromkeys((*SIGNATURES, "read"), "function")
    keys = [*(model._core.checked.defined if model else ()), *(key for key, _ in _declared(text))]
    for key in keys:
        if key not in names.SPECIAL and (name := names.from_key(key)) and name.isprintable():
            known[key if key in names.BUILT_IN else names.spell(name)] = "instance"
    return known


def known_inputs(model: Model | None, text: str) -> list[str]:
    """Return the inputs that `text` declares, or else those of the `model` that it extends."""
    own = [names.from_key(key) for key, is_input in _declared(text) if is_input]
    return own or (list(model._core.inputs.groups) if model else [])


def _declared(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each tensor and label, and if it is an input. `text` may be only half typed."""
    tensor, is_inside = "", False
    for token, following in pairwise(tokenize(text)):
        if token.type in ("LBRACE", "RBRACE"):
            is_inside = token.type == "LBRACE"
        elif token.type == "IN":
            tensor = "in"
        elif token.type in ("NAME", "SUBSCRIPTED"):
            key = names.key_of(token.text)
            if following.type == "LBRACE":
                tensor = key
                yield key, False
            elif following.type == "EQUAL" or not is_inside:
                yield key, tensor == "in"


def _warnings(core: Core) -> list[Diagnostic]:
    """An unfinished model is no error in a cell, so a slip of case in `u` or `F` needs a word."""
    checked, found = core.checked, list(core.checked.warnings)
    if len(core.missing) == 1:
        (lacking,) = core.missing
        other, written = checked.special("F" if lacking == "u" else "u"), lacking.swapcase()
        assert other
        for definition in checked.module.definitions:
            if definition.key == written and checked.symbols[written].shape == other.shape:
                message = f"the model has `{written}` but no `{lacking}`, so it is not solved"
                hint = f"capitals matter: write `{lacking}`, unless a later cell is to add it"
                span = definition.header
                found.append(checked.module.source.diagnostic(span, message, hint, "warning"))
    return found


def _with_dropped_input(found: Diagnostic, base: Core) -> Diagnostic:
    """Explain an undefined name that was an input of the `base` until this cell."""
    if (undefined := _UNDEFINED.match(found.message)) and undefined[1] in base.inputs.groups:
        hint = (
            f"`{undefined[1]}` was an input, but this cell's `in` replaces the earlier one:"
            " list there every input that the model still uses"
        )
        return replace(found, hint=hint)
    return found


def _defined(module: ast.Module) -> tuple[str, ...]:
    return tuple(definition.name for definition in module.definitions)


def _extended(base: Recipe, addition: ast.Module, threads: int | None) -> Recipe:
    """Merge the texts. What the earlier cells took from Python or from files keeps its value."""
    text, data = base.text, dict(base.data)
    for name, value in addition.data.items():
        if name in data and not _same(data[name], value):
            fresh = (f"{name}_of_an_earlier_cell{number or ''}" for number in count())
            spare = next(each for each in fresh if each not in data and each not in addition.data)
            text, data[spare] = _pinned(text, data, name, spare), data[name]
    blocks = (block for definition in addition.definitions for block in definition.blocks)
    read_again = {block.value.path for block in blocks if isinstance(block.value, ast.Read)}
    return replace(
        base,
        text=merge(text, addition.source.text),
        filename="<extended model>",
        data=data | addition.data,
        threads=base.threads if threads is None else threads,
        files={key: found for key, found in (base.files or {}).items() if key[0] not in read_again},
        complete=False,
    )


def _same(old: Any, new: Any) -> bool:
    if type(old) is not type(new) or np.shape(old) != np.shape(new):
        return False
    if hasattr(old, "coords"):
        return np.array_equal(old.coords, new.coords) and np.array_equal(old.data, new.data)
    return np.array_equal(old, new)


def _pinned(text: str, data: Mapping[str, Any], old: str, new: str) -> str:
    """Free the name `old`: write out the numbers that it gave, and call an array `new`."""
    pieces, done = [], 0
    for token in tokenize(text):
        if token.type == "PLACEHOLDER" and old in _PYTHON_NAME.findall(token.text):
            filled = Placeholders(data).fill(token)
            if isinstance(filled, ast.Number) and math.isfinite(filled.value):
                digits = repr(filled.value).removesuffix(".0")
                written = f"({digits})" if digits[0] == "-" else digits
                written += f" /* {' '.join(token.text.split())} in an earlier cell */"
            else:
                written = _PYTHON_NAME.sub(lambda x: new if x[0] == old else x[0], token.text)
            pieces += [text[done : token.start], written]
            done = token.end
    return "".join(pieces) + text[done:]


class _Relocation:
    """Moves diagnostics from the lines of a merged text to those of the cell that it took in."""

    def __init__(self, merged: Recipe, addition: ast.Module) -> None:
        whole = parse(merged.text, data=merged.data)
        starts = {name: addition.source.line(each.span) for name, each in _statements(addition)}
        self._filename = addition.source.filename
        self._lines: dict[int, int] = {}
        for name, statement in _statements(whole):
            if name in starts:
                first = whole.source.line(statement.span)
                height = whole.source.text.count("\n", *statement.span) + 1
                self._lines |= {first + k: starts[name] + k for k in range(height)}

    def __call__(self, found: Diagnostic) -> Diagnostic:
        return replace(
            found,
            message=_MENTIONED_LINE.sub(self._mention, found.message),
            hint=_MENTIONED_LINE.sub(self._mention, found.hint),
            line=self._lines.get(found.line, found.line),
            filename=self._filename if found.line in self._lines else "<an earlier cell>",
            related=found.related and self(found.related),
        )

    def _mention(self, match: re.Match[str]) -> str:
        line = self._lines.get(int(match[1]))
        return f"line {line}" if line else "a line of an earlier cell"


def _statements(module: ast.Module) -> list[tuple[str, ast.Definition | ast.InputList]]:
    listed = [("in", module.inputs)] if module.inputs else []
    return [*listed, *((definition.key, definition) for definition in module.definitions)]
