"""Check a parsed model: names, shapes, dependencies, patterns and the special tensors."""

from __future__ import annotations

from dataclasses import replace

from diffsl_lab.analysis.checked import CheckedModel, Files
from diffsl_lab.analysis.definitions import check_definition, directed_entries
from diffsl_lab.analysis.patterns import find_patterns
from diffsl_lab.analysis.roles import check_inputs, check_roles
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.analysis.traps import warn_of_idle_mode, warn_of_misread_conditions
from diffsl_lab.analysis.vectors import probe
from diffsl_lab.errors import CompileError
from diffsl_lab.limits import MAX_MODES
from diffsl_lab.syntax import ParseError, ast

__all__ = ["analyse", "analyse_tables", "with_earlier_faults"]


def analyse(
    module: ast.Module,
    *,
    mode: int | None = None,
    complete: bool = True,
    files: Files | None = None,
) -> CheckedModel:
    """Check `module`, and raise a `CompileError` with all its independent faults.

    Indices that use `N` are worked out for `mode`, or else for every value that an event can give
    it. Unless the model must be `complete`, it may lack `u` and `F`.
    """
    scope = _check_shapes(module, (mode or 0,), complete, dict(files or {}))
    stop = scope.model.special("stop")
    if mode is None and scope.model.indexes_by_mode and stop and stop.size > 1 and not scope.errors:
        # Only now is the number of events known.
        if stop.size > MAX_MODES:
            message = (
                f"a model with `N` in an index may have at most {MAX_MODES:,} entries in `stop`"
            )
            raise CompileError([module.source.diagnostic(stop.span, message)])
        scope = _check_shapes(module, tuple(range(stop.size)), complete, scope.model.files)
    find_patterns(scope)
    if scope.errors:
        raise CompileError(dict.fromkeys(scope.errors))
    scope.model.directed = directed_entries(scope.model.triggers)
    warnings = dict.fromkeys([*module.warnings, *scope.model.warnings])
    scope.model.warnings = sorted(warnings, key=lambda warning: warning.line)
    return scope.model


def analyse_tables(module: ast.Module) -> CheckedModel | None:
    """Return just the knots of each `interp1d` and what they need, whatever else is wrong.

    Lowering that model tells whether they increase. Return None if they cannot be evaluated.
    """
    scope = _check_shapes(module, (0,), False, {})
    needed = {tensor for knots in scope.knots for tensor in probe(knots, scope).upstream()}
    tensors = [tensor for tensor in scope.model.tensors if tensor in needed]
    scope.model = replace(scope.model, tensors=tensors, inputs=[], defined={}, triggers=None)
    scope.errors.clear()
    find_patterns(scope)
    return None if scope.errors else scope.model


def with_earlier_faults(error: ParseError) -> CompileError:
    """Add to syntax errors the faults in the definitions before them."""
    try:
        if error.head:
            analyse(error.head, complete=False)
    except CompileError as earlier:
        return CompileError([*earlier.diagnostics, *error.diagnostics])
    return CompileError(error.diagnostics)


def _check_shapes(
    module: ast.Module, modes: tuple[int, ...], complete: bool, files: Files
) -> Scope:
    scope = Scope(module, modes, files)
    listed = {name.key for name in module.inputs.names} if module.inputs else set()
    for definition in module.definitions:
        check_definition(definition, definition.key in listed, scope)
    check_inputs(scope)
    check_roles(scope, complete)
    warn_of_idle_mode(scope)
    if scope.has_conditions:
        warn_of_misread_conditions(scope)
    return scope
