"""Random expressions over the names that a model has defined so far."""

import math

MAX_TERMS = 1500
MAX_SUMMED = 3
BLANK = "?"

# Smooth for every argument, so that a solve can go anywhere.
SMOOTH = [
    *(f"{name}({{}})" for name in "sin cos tanh arcsinh arctan erf sigmoid".split()),
    "pow({}, 2)",
    "exp(sin({}))",
    "log(2 + cos({}))",
    "sqrt(1 + pow({}, 2))",
    "{} / (2 + sin({}))",
    "pow(1.5 + sin({}), cos({}))",
    "({})^2",
    "hypot({}, 2)",
]
ROUGH = [
    *(f"{name}({{}})" for name in "tan exp sinh cosh expm1 log sqrt abs heaviside sign".split()),
    *(f"{name}(0.9 * sin({{}}))" for name in "arcsin arccos arctanh log1p".split()),
    *(f"{name}({{}}, {{}})" for name in "min max copysign pow".split()),
    *(f"pow({{}}, {exponent})" for exponent in (-2, -1, 3, 4, 0.5, 1.5)),
    "floor({} + 0.3)",
    "ceil({} - 0.3)",
    "log10(abs({}))",
    "arccosh(2 + abs({}))",
    "({} / {})",
    "({} / {})",
    "({} * log({}))",
    "piecewise({}, {}, {})",
    "piecewise({}, {}, {}, log({}), {})",
    *(f"{name}({{}}, {{}})" for name in "atan2 hypot mod".split()),
    *(f"({{}} {sign} {{}})" for sign in "% ** < <= > >=".split()),
    "2^-{}",
    "min({}, inf)",
    "(2 * (floor({} + 0.3) == 1))",
    "(ceil({} - 0.3) != 0)",
    "({} > 0.4 and not {} >= {})",
    "(not ({} < 0.7 or {}))",
    "piecewise({} < {}, {}, {})",
    "piecewise({}, {}, {} > 0.6 or {} <= 0.2, {}, {})",
]


def written(name):
    return name if name.isalnum() else f"`{name}`"


def with_indices(name, indices):
    return f"{name}_{indices}" if indices else name


class Expressions:
    """Writes one block's expression.

    `lengths` has the header's indices that the block may use. If the block may sum, indices are
    added to it as the names that are drawn need them.
    """

    def __init__(self, model, names, header, lengths, sums):
        self.model, self.rng, self.names = model, model.rng, names
        self.lengths = dict(lengths)
        spare = [letter for letter in "ijklmnpq" if letter not in header]
        self.spare = spare[:MAX_SUMMED] if sums else []

    def expression(self, depth):
        rng = self.rng
        if depth == 0:
            return self.leaf()
        form = rng.choices(["({} * {})", "({} + {})", "({} - {})", "-{}", None], [8, 2, 2, 1, 5])[0]
        if form is None:
            form = rng.choice(SMOOTH if self.model.smooth else SMOOTH + ROUGH)
            if "X" in self.names and not self.model.smooth and rng.random() < 0.15:
                scale = rng.choice(["2", *self._scalar_inputs()])
                form = "interp1d(X_{0}, {1} * Y_{0}, {{}})".format(rng.choice("ijk"), scale)
            form = f"({form})" if " / (" in form else form
        return form.format(
            *(self.expression(rng.randrange(depth)) for _ in range(form.count("{}")))
        )

    def _scalar_inputs(self):
        shapes = {name: self.model.oracle.names[name].shape for name in self.names}
        return [written(n) for n in shapes if not shapes[n] and self.model.depends[n] == {"in"}]

    def _vectors(self):
        return [name for name in self.names if len(self.model.oracle.names[name].shape) == 1]

    def leaf(self):
        if not self.names or self.rng.random() < 0.1:
            return self.model.number()
        if not self.model.smooth and self.rng.random() < 0.04 and (vectors := self._vectors()):
            return f"{self.rng.choice(['min', 'max'])}({written(self.rng.choice(vectors))}_i)"
        weights = [self.model.weight(name) for name in self.names]
        for name in self.rng.choices(self.names, weights, k=8):
            if text := self.reference(name):
                return text
        return self.model.number()

    def reference(self, name):
        """Return a use of `name` that fits the block's lengths, or None if none was found."""
        shape = self.model.oracle.names[name].shape
        is_vector = sum(length > 1 for length in shape) <= 1 and shape
        text = None if is_vector and self.rng.random() < 0.15 else self._whole(name, shape)
        if text is None and is_vector:
            text = self._part(name, shape)
        # Adding a number makes it dense, whatever its pattern is taken to be.
        return f"({text} + 0.5)" if text and name in self.model.oracle.vague else text

    def _whole(self, name, shape):
        shape = list(shape)
        while shape and shape[-1] == 1 and self.rng.random() < 0.6:
            shape.pop()
        indices = self._indices(shape)
        return None if indices is None else with_indices(written(name), indices)

    def _part(self, name, shape):
        rng, length = self.rng, max(shape)
        widths = [width for width in [*self.lengths.values(), 1] if width <= length]
        if self.spare:
            widths.append(rng.randint(1, length))
        width = rng.choice(widths)
        room = length - width
        start = str(rng.randint(0, room))
        stop = str(int(start) + width)
        by_mode = "N" in self.names and room and rng.random() < 0.3
        if by_mode:
            forms = ["(N + {1}) % {0}", "{2} - N * 2 % {0}", "(-N * 3 / 2) % {0} + {2}"]
            start = rng.choice(forms).format(room + 1, start, room)
            stop = f"{start} + {width}"
        if width == 1 and rng.random() < 0.7:
            decoration = rng.choice(["", "_" + "".join(rng.sample("ijkz", len(shape)))])
            text = f"{written(name)}{decoration}[{start}]"
        else:
            axis = shape.index(length)
            indices = self._indices([width if at == axis else 1 for at in range(len(shape))])
            if indices is None or len(set(indices)) < len(indices):
                return None
            text = f"{written(name)}_{indices}[{start}{rng.choice([':', '..'])}{stop}]"
        is_sparse = not self.model.oracle.names[name].pattern.all()
        return f"({text} + 0.25)" if by_mode and is_sparse else text

    def _indices(self, shape):
        """Name each axis with an index of its length; an axis of length 1 fits any index."""
        rng, chosen = self.rng, ""
        lengths, spare = dict(self.lengths), list(self.spare)
        for length in shape:
            fitting = [index for index, own in lengths.items() if length in (own, 1)]
            if rng.random() < 0.85:
                fitting = [index for index in fitting if index not in chosen]
            can_sum = spare and math.prod(lengths.values()) * length <= MAX_TERMS
            if can_sum and (not fitting or rng.random() < 0.2):
                fitting = [spare.pop(0)]
                lengths[fitting[0]] = length
            if not fitting:
                return None
            chosen += rng.choice(fitting)
        self.lengths, self.spare = lengths, spare
        return chosen


class Forms(Expressions):
    """Writes scalar expressions with a `BLANK` for each leaf."""

    def __init__(self, model, names):
        super().__init__(model, names, "", {}, sums=False)

    def leaf(self):
        return BLANK
