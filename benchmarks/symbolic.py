"""A DiffSL model as CasADi expressions, so that SUNDIALS solves the very same equations.

It covers what the reference problems use: scalars, vectors and matrix-vector products.
"""

import operator
from dataclasses import dataclass

import casadi as ca
import numpy as np

from diffsl_lab.syntax import ast, parse

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_FUNCTIONS = {"heaviside": lambda x: x >= 0, "pow": ca.power, "exp": ca.exp}
_FUNCTIONS |= {"sin": ca.sin, "tanh": ca.tanh}


@dataclass
class Equations:
    """`mass @ du/dt = rhs(t, u, p)`, from `start(p)`. `mass` is a SciPy matrix."""

    t: ca.SX
    u: ca.SX
    p: ca.SX
    start: ca.SX
    rhs: ca.SX
    mass: object


def translate(source):
    names, written = {"t": ca.SX.sym("t"), "in": ca.SX(0, 1)}, {}
    for definition in parse(source).definitions:
        if definition.name in ("stop", "reset", "out"):
            raise NotImplementedError(f"`{definition.name}` is not translated")
        if len(definition.indices) == 2:
            names[definition.name] = _matrix(definition, names)
            continue
        blocks = [_vector_block(block, names) for block in definition.blocks]
        if definition.name in ("in", "u", "dudt"):
            written[definition.name] = ca.vertcat(*blocks)
            blocks = [ca.SX.sym(definition.name, block.numel()) for block in blocks]
        names[definition.name] = ca.vertcat(*blocks)
        for block, value in zip(definition.blocks, blocks, strict=True):
            if block.label:
                names[block.label.name] = value
    mass = ca.DM.eye(names["u"].numel())
    if "M" in names:
        mass = ca.evalf(ca.jacobian(names["M"], names["dudt"]))
    return Equations(names["t"], names["u"], names["in"], written["u"], names["F"], mass.sparse())


def _vector_block(block, names):
    """Return a block of a vector. The blocks must follow one another without gaps."""
    value = _evaluate(block.value, names)
    if block.position and value.is_scalar():
        return ca.repmat(value, block.position[0].stop - block.position[0].start)
    return value


def _matrix(definition, names):
    """Return a matrix whose blocks are rows or constant diagonals, and do not overlap."""
    rows, columns, values = [], [], []
    for block in definition.blocks:
        down, across = (np.arange(extent.start, extent.stop) for extent in block.position)
        value = _evaluate(block.value, names)
        rows += np.broadcast_to(down, across.shape).tolist()
        columns += across.tolist()
        values.append(ca.repmat(value, len(across)) if value.is_scalar() else value)
    return ca.SX.triplet(rows, columns, ca.vertcat(*values), max(rows) + 1, max(columns) + 1)


def _evaluate(node, names):
    match node:
        case ast.Number():
            return ca.SX(node.value)
        case ast.Reference(start=None):
            return names[node.name]
        case ast.Reference():
            return names[node.name][node.start.value : node.stop.value]
        case ast.Negate():
            return -_evaluate(node.operand, names)
        case ast.Call():
            return _FUNCTIONS[node.function](*(_evaluate(arg, names) for arg in node.args))
        case ast.Binary(operator="*", left=ast.Reference(indices="ij")):
            return ca.densify(names[node.left.name] @ _evaluate(node.right, names))
    return _OPERATORS[node.operator](_evaluate(node.left, names), _evaluate(node.right, names))


def integrator(source, t_eval, rtol, atol, linear_solver, sensitivities=False):
    """Return a CasADi function from the inputs to y[state, time], by CVODES or IDAS.

    With `sensitivities` it gives the derivatives of that array instead, side by side by input.
    """
    model = translate(source)
    to_differential, to_algebraic, slope, constraint = _semi_explicit(model)
    x, z = ca.SX.sym("x", to_differential.shape[0]), ca.SX.sym("z", to_algebraic.shape[0])
    u = ca.densify(to_differential.T @ x + to_algebraic.T @ z)
    slope, constraint = ca.substitute([slope, constraint], [model.u], [u])
    system = {"t": model.t, "p": model.p, "x": x, "z": z, "ode": slope, "alg": constraint}
    options = {"reltol": rtol, "abstol": atol, "linear_solver": linear_solver}
    options |= {"max_num_steps": 1_000_000, "disable_internal_warnings": True}
    if z.numel():
        options["first_time"] = t_eval[1]  # The time scale on which IDAS looks for a start.
    solve = ca.integrator("solve", "idas" if z.numel() else "cvodes", system, 0, t_eval, options)

    p = ca.MX.sym("p", model.p.numel())
    start = ca.Function("start", [model.p], [model.start])(p)
    given = {"x0": to_differential @ start, "z0": to_algebraic @ start, "p": p}
    if sensitivities:
        # Called directly: differentiating `solve` would integrate the states a second time.
        seeds = {f"fwd_{name}": ca.jacobian(value, p) for name, value in given.items()}
        result = solve.forward(p.numel())(**given, **seeds)
        x_end, z_end = result["fwd_xf"], result["fwd_zf"]
    else:
        result = solve(**given)
        x_end, z_end = result["xf"], result["zf"]
    y = to_differential.T @ x_end + (to_algebraic.T @ z_end if z.numel() else 0)
    return ca.Function("y", [p], [y])


def _semi_explicit(model):
    """Return orthogonal maps from the states to x and z, then dx/dt and the constraints."""
    mass = model.mass
    diagonal = mass.diagonal()
    if mass.count_nonzero() == np.count_nonzero(diagonal):
        identity = ca.DM.eye(len(diagonal))
        rows = columns = [
            identity[np.flatnonzero(k).tolist(), :] for k in (diagonal, diagonal == 0)
        ]
        scale = diagonal[diagonal != 0]
    else:
        left, values, right = np.linalg.svd(mass.toarray())
        scale = values[values > 1e-12 * values[0]]
        rows, columns = ([ca.DM(h) for h in np.split(m, [len(scale)])] for m in (left.T, right))
    return *columns, rows[0] @ model.rhs / scale, rows[1] @ model.rhs
