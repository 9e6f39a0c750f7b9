"""Faults that show only when constants are evaluated, and that a later error would hide."""

from __future__ import annotations

from dataclasses import replace

from diffsl_lab.analysis import analyse
from diffsl_lab.errors import CompileError, Span
from diffsl_lab.kernels.interpreter import numpy_functions
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.syntax import ast


def with_faults_of_tables(module: ast.Module | None, error: CompileError) -> CompileError:
    """Add to `error` the faults of each `interp1d` in the definitions that come before it."""
    if module is None or "interp1d" not in module.source.text:
        return error
    last_lines = (module.source.line(Span(d.span.end, d.span.end)) for d in module.definitions)
    count = sum(line < error.line for line in last_lines)
    unread = module.unread | {definition.key for definition in module.definitions[count:]}
    head = replace(module, definitions=module.definitions[:count], unread=unread)
    try:
        checked = analyse(head, complete=False)
    except CompileError:
        return error
    try:
        LoweredModel(checked, numpy_functions)
    except CompileError as earlier:
        return CompileError([*earlier.diagnostics, *error.diagnostics])
    return error
