"""Compile a notebook's cell: a model that may be unfinished, or that grows out of another."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.analysis.functions import SIGNATURES
from diffsl_lab.core import Core, Recipe
from diffsl_lab.errors import CompileError, Diagnostic
from diffsl_lab.model import Model
from diffsl_lab.syntax import ast, merge, parse
from diffsl_lab.syntax.lexer import tokenize

_PYTHON_NAME = re.compile(r"[^\W\d]\w*")
_MENTIONED_LINE = re.compile(r"\bline (\d+)")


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
        return Cell(Model(core), core.checked.warnings, _defined(core.checked.module))
    addition = parse(text, filename=filename, data=namespace)
    recipe = _extended(base._core.recipe, addition, threads)
    try:
        core = Core(recipe)
    except CompileError as error:
        raise CompileError(map(_Relocation(recipe, addition), error.diagnostics)) from None
    warnings = core.checked.warnings
    if warnings:
        moved = map(_Relocation(recipe, addition), warnings)
        warnings = [warning for warning in moved if warning.filename == filename]
    return Cell(Model(core), warnings, _defined(addition))


def missing_tensors(model: Model) -> list[str]:
    """Return which of `u` and `F` the model still lacks."""
    return model._core.missing


def known_names(model: Model | None) -> dict[str, bool]:
    """Return the language's functions and the names of `model`, and whether each is a function."""
    symbols = model._core.checked.symbols if model else {}
    return dict.fromkeys(SIGNATURES, True) | dict.fromkeys(symbols, False)


def _defined(module: ast.Module) -> tuple[str, ...]:
    return tuple(definition.name for definition in module.definitions)


def _extended(base: Recipe, addition: ast.Module, threads: int | None) -> Recipe:
    """Merge the texts. What the earlier cells took from Python or from files keeps its value."""
    text, data = base.text, dict(base.data)
    for name, value in addition.data.items():
        if name in data and not _same(data[name], value):
            fresh = (f"{name}_{number}" for number in count(1))
            spare = next(each for each in fresh if each not in data and each not in addition.data)
            text, data[spare] = _rename_placeholder(text, name, spare), data[name]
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


def _rename_placeholder(text: str, old: str, new: str) -> str:
    pieces, done = [], 0
    for token in tokenize(text):
        if token.type == "PLACEHOLDER":
            renamed = _PYTHON_NAME.sub(lambda name: new if name[0] == old else name[0], token.text)
            pieces += [text[done : token.start], renamed]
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
    return [*listed, *((definition.name, definition) for definition in module.definitions)]
