"""Faults that show only when constants are evaluated, and that another error would hide."""

from __future__ import annotations

from diffsl_lab.analysis import analyse_tables
from diffsl_lab.errors import CompileError
from diffsl_lab.kernels.interpreter import numpy_functions
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.syntax import ast


def with_faults_of_tables(module: ast.Module | None, error: CompileError) -> CompileError:
    """Add to `error` the faults of each `interp1d` in `module`."""
    if module is None or "interp1d" not in module.source.text:
        return error
    try:
        if tables := analyse_tables(module):
            LoweredModel(tables, numpy_functions)
    except CompileError as hidden:
        return CompileError(dict.fromkeys([*hidden.diagnostics, *error.diagnostics]))
    return error
