"""Random valid models. Each definition is drawn again until the oracle accepts it."""

import math
import random
from contextlib import suppress
from itertools import count, pairwise

import numpy as np
from scipy import sparse

from diffsl_lab.syntax import ast, parse
from diffsl_lab.syntax.unparsing import unparse
from random_models.expressions import BLANK, MAX_TERMS, Expressions, Forms, with_indices, written
from random_models.oracle import Invalid, Oracle, input_defaults

CONSTANT = frozenset()
INPUTS = frozenset({"in", "N", "t"})
STATES = INPUTS | {"u"}


class Exhausted(Exception):
    """Every definition that was drawn was refused."""


class RandomModel:
    """A model under construction, with its values at two points.

    Point 0 has the default inputs and mode 0; point 1 has other inputs and another mode. There
    are `free` random states, and then `extra_states` that the caller defines.
    """

    def __init__(self, seed, smooth=False, extra_states=0, scalar_states=False):
        self.rng = rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.smooth = smooth
        longest = rng.choice([5, 9] if smooth else [4, 9, 17, 17, 41, 41])
        self.sizes = [rng.randint(1, 3), rng.randint(2, 6), rng.randint(longest // 2, longest)]
        self.state_sizes = [rng.choice([1, *self.sizes]) for _ in range(rng.randint(1, 3))]
        if scalar_states:
            self.state_sizes = [1] * rng.randint(4, 14)
        self.free = sum(self.state_sizes)
        self.lines, self.data, self.uses, self._serial = [], {}, {}, count()
        self._write_inputs()

        module = parse(self.source)
        defaults = np.concatenate([[], *input_defaults(module).values()])
        self.t, self.modes = self.numbers.uniform(0.1, 2, 2), [0, rng.randint(1, 3)]
        self.u = self.numbers.uniform(-0.5, 1.5, (2, self.free + extra_states))
        self.params = np.array([defaults, self.numbers.uniform(-1, 1.5, len(defaults))])
        points = self.t, self.u, self.params, self.modes
        self.oracle = Oracle.of(self.source, *points, limit=3 if smooth else 300)
        self.depends = {name: {"in"} for name in self.oracle.names}
        self.depends |= {"t": {"t"}, "N": {"N"}, "pi": set()}
        del self.depends["inf"]

    @property
    def source(self):
        return "\n".join(self.lines) + "\n"

    def __str__(self):
        return unparse(parse(self.source, data=self.data))

    def number(self):
        return str(self.rng.choice([1, 2, 0.5, *[self.rng.randint(10, 199) / 100] * 5]))

    def weight(self, name):
        """Favour what is unused, large or state-dependent, so that it all feeds `F`."""
        rank = len(self.oracle.names[name].shape)
        return (1 + rank) * (1 + 2 * ("u" in self.depends[name])) / (0.3 + self.uses.get(name, 0))

    def fresh(self, stem):
        return f"{stem}{next(self._serial)}"

    def add(self, draw, tries=500):
        """Append the first definition from `draw()` that is valid and has tame values."""
        for _ in range(tries):
            text = draw()
            module = parse(text, data=self.data)
            (definition,) = module.definitions
            self.oracle.vague.discard(definition.name)
            try:
                defined = self.oracle.evaluate(definition)
            except Invalid:
                continue
            tensors = [*defined.values(), self.oracle.written[definition.name]]
            if all(np.isfinite(tensor.data).all() for tensor in tensors):
                self._accept(text, definition, defined)
                return definition.name
        raise Exhausted(f"no valid definition was found; the last was {text}")

    def _accept(self, text, definition, defined):
        used = [
            node.name
            for block in definition.blocks
            for node in ast.postorder(block.value)
            if isinstance(node, ast.Reference)
        ]
        depends = set().union(*(self.depends.get(name, ()) for name in used), {"N"} & set(text))
        for name in used:
            self.uses[name] = self.uses.get(name, 0) + 1
        if definition.name in ("u", "dudt"):
            depends = {definition.name}
        self.depends |= dict.fromkeys(defined, depends)
        self.oracle.names |= defined
        self.lines.append(text)

    def names(self, allowed):
        settled = (name for name in self.depends if name not in self.oracle.unsettled)
        return [name for name in settled if self.depends[name] <= allowed]

    def writer(self, allowed, header, lengths):
        return Expressions(self, self.names(allowed), header, lengths, self.rng.random() < 0.55)

    def expression(self, allowed, header="", lengths=()):
        depth = self.rng.choice([0, 1, 1, 2, 2, 3])
        return self.writer(allowed, header, lengths).expression(depth)

    def add_tensor(self, allowed):
        """Define a tensor of a random rank, shape and layout."""
        rng = self.rng
        while math.prod(shape := rng.choices([1, *self.sizes * 2], k=self._rank())) > MAX_TERMS:
            pass
        if len(shape) > 1 and rng.random() < 0.3 and shape[0] ** len(shape) <= MAX_TERMS:
            shape = shape[:1] * len(shape)
        header = "".join(
            rng.sample("ijk", len(shape)) if rng.random() < 0.3 else "ijk"[: len(shape)]
        )
        name = with_indices(self.fresh("svAT"[len(shape)]), header)
        if shape and allowed == CONSTANT and rng.random() < 0.5:
            return self.add(lambda: f"{name} {{ {self._placeholder(shape)} }}")
        return self.add(lambda: _definition(name, self._blocks(allowed, header, shape)))

    def _rank(self):
        return self.rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3])

    def _placeholder(self, shape):
        values = self.numbers.uniform(-1, 1, shape).round(2)
        if len(shape) <= 2 and self.rng.random() < 0.6:
            kept = self.numbers.random(shape) < self.rng.choice([0.1, 0.3, 0.7])
            values = sparse.coo_array(values * kept)
        self.data[key := self.fresh("values")] = values
        return f"{{{{{key}}}}}"

    def _blocks(self, allowed, header, shape):
        rng, lengths = self.rng, dict(zip(header, shape, strict=True))
        style = rng.random()
        if not shape or style < 0.35:
            return [self._label() + self.expression(allowed, header, lengths)]
        if style < 0.5:
            lengths[header[0]] = rng.choice([1, min(shape[0], 6)])
            rows = range(rng.randint(2, 4))
            return [self._label() + self.expression(allowed, header, lengths) for _ in rows]
        blocks = [self._placed_block(allowed, header, shape) for _ in range(rng.randint(1, 4))]
        if rng.random() < 0.1:
            blocks.append(self.expression(allowed, header))
        corner = f"({', '.join(str(length - 1) for length in shape)}): 0"
        return [corner, *blocks] if rng.random() < 0.8 else blocks

    def _placed_block(self, allowed, header, shape):
        rng = self.rng
        is_diagonal = rng.random() < 0.35
        box = [rng.choice([1, n, n, max(n - 1, 1), min(n, rng.choice(self.sizes))]) for n in shape]
        lengths = dict(zip(header, box, strict=True))
        if is_diagonal:
            box = [max(1, min(shape) - rng.choice([0, 0, 1, 2]))] * len(shape)
            lengths = {rng.choice(header): box[0]}
        extents = []
        for width, length in zip(box, shape, strict=True):
            start = rng.randint(0, length - width)
            end = f"{'..' if is_diagonal else ':'}{start + width}"
            extents.append(f"{start}{end if is_diagonal or width > 1 else rng.choice([end, ''])}")
        value = "0" if rng.random() < 0.12 else self.expression(allowed, header, lengths)
        return f"({', '.join(extents)}): {self._label()}{value}"

    def _label(self):
        stem = self.rng.choice(["part", "part", "k_on <a> & b"])
        return f"{written(self.fresh(stem))} = " if self.rng.random() < 0.25 else ""

    def _write_inputs(self):
        rng = self.rng
        form = rng.choice(["vector"] * 4 + ["listed"] * 3 + ["matrix", "scalar", None])
        if form == "vector":
            sizes = [rng.choice([1, 1, *self.sizes]) for _ in range(rng.randint(1, 3))]
            blocks = [f"({a}:{b}): {self.fresh('k')} = {self.number()}" for a, b in _runs(sizes)]
            self.lines.append(_definition("in_i", rng.sample(blocks, len(blocks))))
        elif form == "matrix":
            rows, columns = self.sizes[:2]
            blocks = [f"(0:{rows}, 0:{columns}): W = 0.7", f"(0:{rows}, {columns}): w = -0.4"]
            self.lines.append(_definition("in_ij", blocks))
        elif form == "listed":
            self._write_listed_inputs()
        elif form or self.smooth:
            self.lines.append("in { k = 0.8 }")

    def _write_listed_inputs(self):
        m, n = self.sizes[:2]
        texts = {
            "a": f"a {{ {self.number()} }}",
            "b": f"b_i {{ b0 = 0, (1:{n}): b1 = {self.number()} }}",
            "c": f"c_i {{ (1:{n + 1}): 0.3, ({n + 2}): 0 }}",
            "D": f"D_ij {{ (0..{n}, 0..{n}): 1.2, (0, {n - 1}): 0 }}",
            "E": f"E_ij {{ (0:{n}, 0:{m}): -0.6 }}",
        }
        listed = self.rng.sample(sorted(texts), self.rng.randint(1, 3))
        self.lines.append(f"in = [{', '.join(listed)}]")
        self.lines += [texts[name] for name in sorted(listed)]

    def add_states(self, extra=()):
        """Define constants, input-dependent tensors, `u`, and then tensors of every class."""
        rng = self.rng
        self.add_knots()
        for allowed in [CONSTANT] * rng.randint(1, 4) + [INPUTS] * rng.randint(0, 2):
            self.add_tensor(allowed)

        def initial_values():
            for at, (a, b) in enumerate(_runs(self.state_sizes)):
                yield f"({a}:{b}): x{at} = {self.expression(INPUTS, 'i', {'i': b - a})}"

        self.add(lambda: _definition("u_i", [*initial_values(), *extra]))
        for _ in range(rng.randint(1, 3 if self.smooth else 6)):
            self.add_tensor(rng.choice([INPUTS, *[STATES] * 6]))

    def add_knots(self):
        knots = np.cumsum(self.numbers.uniform(0.2, 1, self.rng.randint(1, 5))).round(2) - 1.005
        self.add(lambda: _definition("X_i", map(str, knots.round(3))))
        self.add(lambda: _definition("Y_i", (self.number() for _ in knots)))
        self.uses |= {"X": 5, "Y": 5}

    def add_scalars(self, allowed, count):
        """Define up to `count` scalars of one form, which differ in their names and numbers."""
        rng, names = self.rng, self.names(allowed)
        form = Forms(self, names).expression(rng.randint(1, 3))
        # Each blank is filled from one family, as a rate law's are with species or constants.
        kinds = [self.depends[name] for name in rng.choices(names, k=form.count(BLANK))]
        families = [[name for name in names if self.depends[name] == kind] for kind in kinds]

        def draw():
            leaves = (Expressions(self, family, "", {}, False).leaf() for family in families)
            return f"{self.fresh('rate')} {{ {form.replace(BLANK, '{}').format(*leaves)} }}"

        with suppress(Exhausted):  # A form such as `log(-exp(x))` has no tame values.
            for _ in range(count):
                self.add(draw, tries=20)

    def add_balances(self, name, count):
        """Define a vector of weighted sums of scalars, as species' rates of change are."""
        self.add(lambda: _definition(f"{name}_i", (self._balance() for _ in range(count))))

    def _balance(self):
        rng, names = self.rng, self.names(STATES)
        rates, terms = [name for name in names if name.startswith("rate")], []
        for _ in range(rng.choice([1, 2, 3, 4, 7, 20])):
            leaf = Expressions(self, rates if rng.random() < 0.8 else names, "", {}, False).leaf()
            form = rng.choice(["{0}", "{0}", "-{0}", "{1} * {0}", "{0} * {1}", "{0} * {0}"])
            terms.append(form.format(leaf, self.number()))
        total = terms[0] + "".join(f" {rng.choice('+-')} {term}" for term in terms[1:])
        return f"({total}) / {self.number()}" if rng.random() < 0.3 else total

    def add_vector(self, name, sizes, value=None, gaps=True):
        """Define a vector of exactly `sum(sizes)` entries, from the states unless told how."""
        value = value or (lambda length: self.expression(STATES, "i", {"i": length}))

        def blocks():
            runs = _runs(sizes)
            kept = [run for run in runs[:-1] if not gaps or self.rng.random() < 0.9] + runs[-1:]
            return [f"({a}:{b}): {value(b - a)}" for a, b in kept]

        return self.add(lambda: _definition(f"{name}_i", blocks()))

    def add_total(self, name):
        """Return a randomly weighted total of a tensor, through which all its derivatives show."""
        shape = self.oracle.names[name].shape
        if not shape:
            return f"{written(name)} + 0.5"
        indices = "ijk"[: len(shape)]
        self.data[key := self.fresh("values")] = self.numbers.uniform(-1, 1, shape).round(2) / 8
        weights = self.add(lambda: f"{self.fresh('weights')}_{indices} {{ {{{{{key}}}}} }}")
        total = self.fresh("total")
        self.add(lambda: f"{total} {{ {weights}_{indices} * {written(name)}_{indices} }}")
        return f"{total} + 0.5"

    def add_mass(self):
        rng, runs = self.rng, _runs(self.state_sizes)
        blocks = [f"({a}:{b}): dx{at} = 0" for at, (a, b) in enumerate(runs)]
        self.add(lambda: _definition("dudt_i", blocks))

        def linear(length):
            if rng.random() < 0.15:
                return "0"
            writer = self.writer(INPUTS, "i", {"i": length})
            slopes = [name for name in self.depends if self.depends[name] == {"dudt"}]
            terms = [(writer.expression(1), writer.reference(rng.choice(slopes))) for _ in "ab"]
            return " - ".join(f"{a} * {b or 'dudt[0]'}" for a, b in terms[: rng.randint(1, 2)])

        self.add_vector("M", self.state_sizes, linear)


def point_model(seed):
    """Return a model that uses all of the language, to be evaluated at its two points."""
    model = RandomModel(seed)
    rng = model.rng
    model.add_states()
    sizes = rng.sample(model.state_sizes, len(model.state_sizes))
    if rng.random() < 0.5:
        model.add_vector("F", sizes)
    else:
        model.add_vector("rest", sizes)
        varying = [name for name in model.names(STATES) if model.depends[name] & {"u", "in"}]
        unused = [name for name in varying if name not in model.uses and name != "rest"]
        # These are linear and cannot be drawn again, so their size is not limited.
        limit, model.oracle.limit = model.oracle.limit, np.inf
        entries = [f"({rng.randrange(model.free)}): {model.add_total(n)}" for n in unused[-4:]]
        model.add(lambda: _definition("extra_i", [f"({model.free - 1}): t", *entries]))
        model.add(lambda: "F_i { rest_i + extra_i }")
        model.oracle.limit = limit
    for name in ("out", "stop"):
        if rng.random() < 0.4:
            model.add_vector(name, rng.choices([1, *model.sizes], k=2))
    if "stop" in model.depends and rng.random() < 0.7:
        model.add_vector("reset", model.state_sizes)
    if rng.random() < 0.3:
        model.add_mass()
    return model


def network_model(seed):
    """Return a model of many scalars of a few forms, as a reaction network is, with two points."""
    model = RandomModel(seed, scalar_states=True)
    rng = model.rng
    model.add_knots()
    for _ in range(rng.randint(1, 3)):
        model.add(lambda: f"{model.fresh('c')} {{ {model.expression(CONSTANT)} }}")
    model.add_scalars(INPUTS, rng.choice([1, 2, 8]))
    states = [f"x{n}" for n in range(model.free)]
    model.add(
        lambda: _definition("u_i", (f"{x} = {model.expression(INPUTS, 'i')}" for x in states))
    )
    for _ in range(rng.randint(2, 4)):
        model.add_scalars(STATES, rng.randint(4, 12))
        if rng.random() < 0.3:  # What is not cut into pieces reads them, and is read by them.
            model.add_tensor(STATES)
    model.oracle.limit = np.inf  # The rest only adds up what is tame.
    model.add_balances("F", model.free)
    for name in ("out", "stop"):
        if rng.random() < 0.5:
            model.add_balances(name, rng.randint(1, 5))
    if "stop" in model.depends and rng.random() < 0.7:
        model.add_balances("reset", model.free)
    return model


def event_model(seed):
    """Return a smooth model that is reset about every half unit of time; half are DAEs.

    The events' times depend on inputs and states, and `N` takes both its values. The last two
    states are a clock and `z`, which is the algebraic one in a DAE.
    """
    model = RandomModel(seed, smooth=True, extra_states=2)
    n, is_dae = model.free, seed % 2 == 1
    model.add_states(extra=["clock = 0", "z = 0.1"])
    for name in ("push", "jump", "shown"):
        model.add_vector(name, model.state_sizes, gaps=False)
    inputs = [name for name in model.names({"in"}) if model.depends[name]]

    def add_rate(name):
        source = model.rng.choice(inputs)
        indices = "ijk"[: len(model.oracle.names[source].shape)]
        model.lines.append(f"{name} {{ 0.3 * {with_indices(written(source), indices)} }}")

    add_rate("period")
    add_rate("inertia")
    interval = "clock - 0.45 - 0.1 * sin(period) - 0.02 * sin(u[0])"
    settling = "sin(u[0] + period) - z - 0.1 * z * z * z"
    model.lines += [
        f"F_i {{ sin(push_i) - u_i[0:{n}] + 0.3 * z, 1, {settling} }}",
        f"stop_i {{ {interval} - 0.3 * (1 - N), {interval} - 0.3 * N }}",
        f"reset_i {{ 0.5 * u_i[0:{n}] + cos(jump_i), 0, z }}",
        "out_i { tanh(shown_i), u_i }",
    ]
    if is_dae:
        model.lines += [
            f"dudt_i {{ (0:{n}): slope = 0, tick = 0, dz = 0 }}",
            "M_i { (1.5 + sin(inertia)) * slope_i, tick, 0 }",
        ]
    return model


def _runs(sizes):
    return list(pairwise([0, *np.cumsum(sizes).tolist()]))


def _definition(header, blocks):
    blocks = list(blocks)
    if len(blocks) == 1:
        return f"{header} {{ {blocks[0]} }}"
    return f"{header} {{\n" + "".join(f"  {block},\n" for block in blocks) + "}"
