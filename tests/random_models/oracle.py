"""The language's meaning in plain dense NumPy. It shares only the parser with the compiler.

Every array has two leading axes: the point, and the direction of a complex step. Direction k
varies entry k of the states followed by the inputs. An entry that two right implementations might
disagree on (huge, or at a kink) is made NaN, and the generator avoids models with NaN in them.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import erf

from diffsl_lab.syntax import ast, parse

STEP = 1e-40
KINK = 1e-6
SPECIAL = ("in", "u", "dudt", "M", "F", "out", "stop", "reset")


class Invalid(Exception):
    """The language rejects this definition, or does not settle what it means."""


@dataclass
class Tensor:
    """`data[point, direction, *axes]`, and the entries that are not structural zeros."""

    data: np.ndarray
    pattern: np.ndarray

    @property
    def shape(self):
        return self.pattern.shape

    def value(self, point):
        return self.data[min(point, len(self.data) - 1), 0].real

    def broadcast(self, shape):
        if any(own not in (1, length) for own, length in zip(self.shape, shape, strict=True)):
            raise Invalid
        data = np.broadcast_to(self.data, self.data.shape[:2] + shape)
        return Tensor(data, np.broadcast_to(self.pattern, shape))


def dense(data):
    return Tensor(data, np.ones(data.shape[2:], bool))


def scalar(values, rank):
    return dense(np.array(values, complex).reshape(-1, 1, *[1] * rank))


def unless_near(distance, result):
    return np.where(np.abs(distance.real) > KINK, result, np.nan)


def piecewise(*args):
    result = args[-1]
    for condition, value in list(zip(args[:-1:2], args[1::2], strict=True))[::-1]:
        result = unless_near(condition, np.where(condition.real >= 0, value, result))
    return result


def in_domain(function):
    """Complex functions go on where the real ones end."""
    return lambda *args: function(*args) + 0 * function(*(arg.real for arg in args))


def power(x, y):
    if y.size == 1 and y.item() in (-2, -1, 1, 2, 3, 4):
        return x ** int(y.item().real)
    return np.where(x.real > KINK, np.exp(y * np.log(x)), np.nan)


def comparison(function):
    """Near a tie there is no opinion, unless it is one of whole numbers that do not vary."""

    def compare(a, b):
        gap, result = a - b, function(a.real, b.real).astype(complex)
        is_whole = (a == np.round(a.real)) & (b == np.round(b.real))
        return np.where(is_whole.all(axis=1, keepdims=True), result, unless_near(gap, result))

    return compare


def truth(x):
    return comparison(np.not_equal)(x, np.zeros_like(x))


def angle(y, x):
    slope = (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2)
    from_the_cut = np.where(x.real < KINK, y, 1)
    return unless_near(from_the_cut, np.arctan2(y.real, x.real) + 1j * slope)


def extreme(function, data):
    """Return the least or greatest entry of a vector."""
    entries = np.moveaxis(data.reshape(*data.shape[:2], -1), 2, 0)
    best = reduce(lambda a, b: np.where(function(a.real, b.real) == a.real, a, b), entries)
    is_tied = (abs(entries.real - best.real) <= KINK) & (entries.imag != best.imag)
    is_open = is_tied.any(axis=(0, 2))[:, None] | np.isnan(entries).any(axis=0)
    return np.where(is_open, np.nan, best)


def staircase(function):
    return lambda x: unless_near(x.real - np.round(x.real), function(x.real))


FUNCTIONS = {
    name: in_domain(getattr(np, name))
    for name in "sin cos tan exp sinh cosh tanh log log10 sqrt expm1 log1p arcsin arccos arctan "
    "arcsinh arccosh arctanh".split()
} | {
    "erf": erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "pow": power,
    "abs": lambda x: np.where(x == 0, 0, piecewise(x, x, -x)),
    "heaviside": lambda x: piecewise(x, 1, 0),
    "sign": lambda x: piecewise(x, 1, -1),
    "floor": staircase(np.floor),
    "ceil": staircase(np.ceil),
    "min": lambda a, b: piecewise(a - b, b, a),
    "max": lambda a, b: piecewise(a - b, a, b),
    "copysign": lambda a, b: piecewise(a, a, -a) * piecewise(b, 1, -1),
    "piecewise": piecewise,
    "atan2": angle,
    "hypot": lambda a, b: unless_near(length := np.sqrt(a * a + b * b), length),
    "mod": lambda a, b: a - b * staircase(np.floor)(a / b),
}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
OPERATORS |= {"^": power, "%": FUNCTIONS["mod"], "and": lambda a, b: truth(a) * truth(b)}
OPERATORS |= {"or": lambda a, b: truth(truth(a) + truth(b))}
OPERATORS |= {
    sign: comparison(getattr(np, name))
    for sign, name in zip(
        ["<", "<=", ">", ">=", "==", "!="],
        "less less_equal greater greater_equal equal not_equal".split(),
        strict=True,
    )
}


def interpolate(knots, values, q):
    """`values[point, direction, knot]` count as a table of a single 1 among 0s does."""
    piece, result = np.searchsorted(knots, q.real), 0
    for unit, value in zip(np.eye(len(knots)), np.moveaxis(values, 2, 0), strict=True):
        slopes = np.concatenate([[0], np.diff(unit) / np.diff(knots), [0]])
        share = np.interp(q.real, knots, unit) + 1j * slopes[piece] * q.imag
        result = result + value.reshape(value.shape + (1,) * (q.ndim - 2)) * share
    return unless_near(np.abs(q.real[..., None] - knots).min(axis=-1), result)


def whole_number(node, mode):
    """Evaluate what stands inside `[ ]`, dividing as C does."""
    if isinstance(node, ast.Number):
        return node.value
    if isinstance(node, ast.Reference):
        return mode
    if isinstance(node, ast.Negate):
        return -whole_number(node.operand, mode)
    a, b = whole_number(node.left, mode), whole_number(node.right, mode)
    if node.operator in "/%":
        return int(a / b) if node.operator == "/" else a - b * int(a / b)
    return int(OPERATORS[node.operator](a, b))


class Oracle:
    """Evaluates definitions one by one, at times `t[point]` in modes `modes[point]`.

    `given` holds the seeded values of `u`, `dudt` and the inputs. One that is not there keeps the
    values written. `written` has those values, by name.
    """

    def __init__(self, t, modes, given, listed=(), limit=1e3):
        self.modes, self.given, self.listed, self.limit = modes, given, listed, limit
        self.names = {"t": scalar(t, 0), "N": scalar(modes, 0), "pi": scalar(np.pi, 0)}
        self.names["inf"] = scalar(np.inf, 0)
        self.written = {}
        # Labels whose value is settled but whose pattern is not, and those with neither.
        self.vague, self.unsettled = set(), set()

    @classmethod
    def of(cls, text, t, u, params, modes, data=None, limit=1e3):
        """Evaluate a model at the points `t[point]`, `u[point, state]`, `params[point, input]`."""
        module = parse(text, data=data)
        listed = [name.name for name in module.inputs.names] if module.inputs else []
        inputs = np.hstack([u, params])
        seeded = inputs[:, None] + 1j * STEP * np.eye(inputs.shape[1])
        states, rest = np.split(seeded, [np.shape(u)[1]], axis=2)
        given = {"u": states, "dudt": states}
        for name, default in input_defaults(module).items():
            given[name], rest = np.split(rest, [len(default)], axis=2)
        oracle = cls(t, modes, given, listed, limit)
        for definition in module.definitions:
            oracle.names |= oracle.evaluate(definition)
        return oracle

    def jacobian(self, name, point):
        """Return d name / d (states, inputs)."""
        points, directions, _ = self.given["u"].shape
        tensor = self.names[name]
        data = np.broadcast_to(tensor.data, (points, directions, *tensor.shape))
        return data[point].reshape(directions, -1).imag.T / STEP

    def evaluate(self, definition):
        """Return the tensor and the labels that `definition` defines."""
        name, header = definition.name, definition.indices
        if name in SPECIAL and not header and len(definition.blocks) > 1:
            header = "@"
        if name == "stop" and any(_is_summed_condition(b.value, header) for b in definition.blocks):
            raise Invalid
        with np.errstate(all="ignore"):
            placed = list(self._place(definition.blocks, header))
        tensor, written = self._paint(placed)
        is_given = name in ("in", "u", "dudt", *self.listed)
        if name in self.listed:
            tensor.pattern = written
        elif name in SPECIAL or (len(header) <= 1 and written.all()):
            tensor = dense(tensor.data)
        elif not header:
            self.vague.add(name)
        self.written[name] = tensor
        if name in self.given:
            values = self.given[name]
            data = np.zeros((*values.shape[:2], tensor.pattern.size), complex)
            data[:, :, tensor.pattern.ravel()] = values
            tensor = Tensor(data.reshape(values.shape[:2] + tensor.shape), tensor.pattern)
        return {name: tensor} | self._labels(placed, tensor if is_given else None)

    def _labels(self, placed, current):
        labels = {}
        for block, box, part in placed:
            if block.label:
                name = block.label.name
                labels[name] = part
                if current:
                    labels[name] = Tensor(current.data[(..., *box)], current.pattern[box])
                if sum(_overlap(box, other) for _, other, _ in placed) > 1:
                    self.unsettled.add(name)
                if _is_zero(block) and not current:
                    self.vague.add(name)
        return labels

    def _place(self, blocks, header):
        """Yield each block with its box, as slices, and the values that fill the box."""
        cursor = [0] * len(header)
        for block in blocks:
            part = self._block(block.value, header)
            if block.position:
                cursor = [extent.start for extent in block.position]
                shape = tuple(extent.stop - extent.start for extent in block.position)
                is_diagonal = len(header) > 1 and block.position[0].separator == ".."
                part = _diagonal(part, shape) if is_diagonal else part.broadcast(shape)
            yield (
                block,
                tuple(slice(a, a + n) for a, n in zip(cursor, part.shape, strict=True)),
                part,
            )
            if header:
                cursor[0] += part.shape[0]

    def _paint(self, placed):
        boxes = [box for _, box, _ in placed]
        shape = tuple(max(s.stop for s in axis) for axis in zip(*boxes, strict=True))
        batch = np.broadcast_shapes(*(part.data.shape[:2] for _, _, part in placed))
        data = np.zeros(batch + shape, complex)
        pattern, written = np.zeros(shape, bool), np.zeros(shape, bool)
        for block, box, part in placed:
            box = (..., *box)
            data[box] = np.where(part.pattern, part.data, data[box])
            pattern[box] = np.where(part.pattern, not _is_zero(block), pattern[box])
            written[box] |= part.pattern
        return Tensor(data, pattern), written

    def _block(self, root, header):
        """Evaluate over every index of the block, then sum those that the header lacks."""
        if isinstance(root, ast.Array):
            return _array(root)
        used = (node.indices for node in ast.postorder(root) if isinstance(node, ast.Reference))
        letters = "".join(dict.fromkeys(header + "".join(used)))
        terms = self._expression(root, letters)
        summed = tuple(range(len(header) - len(letters), 0))
        return Tensor(terms.data.sum(axis=summed), np.asarray(terms.pattern.any(axis=summed)))

    def _expression(self, node, letters):
        if isinstance(node, ast.Number):
            return scalar(node.value, len(letters))
        if isinstance(node, ast.Reference):
            return self._reference(node, letters)
        if isinstance(node, ast.Call) and node.function == "interp1d":
            knots, values, q = (self._expression(arg, letters) for arg in node.args)
            table = values.data.reshape(*values.data.shape[:2], -1)
            return dense(interpolate(knots.value(0).ravel(), table, q.data))
        if isinstance(node, ast.Call) and node.function in ("min", "max") and len(node.args) == 1:
            function = np.minimum if node.function == "min" else np.maximum
            found = extreme(function, self._expression(node.args[0], letters).data)
            return dense(found.reshape(found.shape + (1,) * len(letters)))
        args = [self._expression(operand, letters) for operand in ast.operands(node)]
        try:
            shape = np.broadcast_shapes(*(arg.shape for arg in args))
        except ValueError:
            raise Invalid from None
        if isinstance(node, ast.Negate):
            return Tensor(-args[0].data, args[0].pattern)
        values = [arg.data for arg in args]
        if isinstance(node, ast.Not):
            function, pattern = lambda x: 1 - truth(x), True
        elif isinstance(node, ast.Call):
            function, pattern = FUNCTIONS[node.function], True
            for at in range(0, len(args) - 1, 2) if node.function == "piecewise" else ():
                values[at] = values[at] - 0.5 * ast.is_condition(node.args[at])
        else:
            function, pattern = OPERATORS[node.operator], _pattern(node.operator, *args)
        data = np.asarray(function(*values), complex)
        is_tame = (abs(data.real) < self.limit) & (abs(data.imag) < 10 * self.limit * STEP)
        pattern = np.broadcast_to(pattern, shape)
        return Tensor(np.where(pattern, np.where(is_tame, data, np.nan), 0), pattern)

    def _reference(self, node, letters):
        tensor, indices = self.names[node.name], node.indices
        if node.start:
            tensor = self._slice(tensor, node)
            indices = indices if node.stop else ""
        lengths = dict(zip(indices, tensor.shape, strict=False))
        kept = tuple(lengths[index] for index in indices)
        if tensor.shape != kept + (1,) * (len(tensor.shape) - len(kept)):
            raise Invalid
        order = "".join(letter for letter in letters if letter in lengths)
        shape = tuple(lengths.get(letter, 1) for letter in letters)
        plain = {ord(letter): ord("a") + at for at, letter in enumerate(letters)}
        moves = f"...{indices}->...{order}".translate(plain)
        data = np.einsum(moves, tensor.data.reshape(tensor.data.shape[:2] + kept))
        pattern = np.einsum(moves, tensor.pattern.reshape(kept))
        return Tensor(data.reshape(data.shape[:2] + shape), pattern.reshape(shape))

    def _slice(self, tensor, node):
        axis = int(np.argmax(tensor.shape))
        data = np.broadcast_to(tensor.data, (len(self.modes), *tensor.data.shape[1:]))
        parts, patterns = [], []
        for point, mode in enumerate(self.modes):
            start = whole_number(node.start, mode)
            stop = whole_number(node.stop, mode) if node.stop else start + 1
            if not 0 <= start < stop <= tensor.shape[axis]:
                raise Invalid
            parts.append(data[point].take(range(start, stop), axis + 1))
            patterns.append(tensor.pattern.take(range(start, stop), axis))
        return Tensor(np.array(parts), reduce(np.logical_or, patterns))


def input_defaults(module):
    """Return each input tensor's default entries, in the order of the parameter vector."""
    listed = [name.name for name in module.inputs.names] if module.inputs else []
    oracle, found = Oracle([0.0], [0], {}, listed, np.inf), {}
    wanted = listed or [d.name for d in module.definitions if d.name == "in"]
    for definition in module.definitions:
        if len(found) < len(wanted):
            oracle.names |= oracle.evaluate(definition)
            if definition.name in wanted:
                tensor = oracle.written[definition.name]
                found[definition.name] = np.ravel(tensor.value(0))[tensor.pattern.ravel()]
    return {name: found[name] for name in wanted}


def _pattern(operator, left, right):
    if operator == "/" and (left.pattern & ~right.pattern).any():
        raise Invalid
    if operator in ("+", "-"):
        return left.pattern | right.pattern
    return left.pattern & right.pattern if operator in ("*", "/") else True


def _array(node):
    if node.coords is None:
        return dense(node.values.reshape(1, 1, *node.shape).astype(complex))
    data, pattern = np.zeros(node.shape, complex), np.zeros(node.shape, bool)
    data[tuple(node.coords)], pattern[tuple(node.coords)] = node.values, True
    return Tensor(data[None, None], pattern)


def _diagonal(part, shape):
    if sorted(part.shape)[-2] > 1:
        raise Invalid
    batch = part.data.shape[:2]
    line = Tensor(part.data.reshape(*batch, -1), part.pattern.ravel()).broadcast(shape[:1])
    data, pattern = np.zeros(batch + shape, complex), np.zeros(shape, bool)
    entries = (np.arange(shape[0]),) * len(shape)
    data[(..., *entries)], pattern[entries] = line.data, line.pattern
    return Tensor(data, pattern)


def _is_summed_condition(root, header):
    used = (node.indices for node in ast.postorder(root) if isinstance(node, ast.Reference))
    return ast.is_condition(root) and not set("".join(used)) <= set(header)


def _is_zero(block):
    return isinstance(block.value, ast.Number) and block.value.value == 0


def _overlap(box, other):
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(box, other, strict=True))
