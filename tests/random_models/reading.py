"""Read MathML as a person would, from what is visible alone, and evaluate it with NumPy.

An `mrow` cannot be seen, so it groups nothing here. Each index runs along an axis of its own.
"""

import unicodedata
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy import special

RANK = 10
FUNCTIONS = {
    **{name: getattr(np, name) for name in "sin cos tan exp sinh cosh tanh log10 expm1".split()},
    **{name: getattr(np, name) for name in "log1p copysign trunc mod arcsin arccos".split()},
    **{name: getattr(np, name) for name in "arctan arcsinh arccosh arctanh".split()},
    "ln": np.log,
    "sgn": np.sign,
    "rem": np.fmod,
    "atan2": np.arctan2,
    "erf": special.erf,
    "min": np.fmin,
    "max": np.fmax,
    "sigmoid": special.expit,
    "𝟙": lambda x: 1.0 * x,
    **dict.fromkeys(("H", "heaviside"), lambda x: 1.0 * (x >= 0)),
    "interp1d": lambda knots, values, q: np.interp(q, np.ravel(knots), np.ravel(values)),
}
FENCES = {"(": (")", lambda x: x), "|": ("|", abs), "⌊": ("⌋", np.floor), "⌈": ("⌉", np.ceil)}
RELATIONS = {"<": np.less, "≤": np.less_equal, ">": np.greater, "≥": np.greater_equal}
RELATIONS |= {"=": np.equal, "≠": np.not_equal}


class Mark(NamedTuple):
    """A visible thing: a `kind` with its text, or with `parts` that are rows of marks."""

    kind: str
    text: str = ""
    parts: tuple = ()


def marks(markup):
    return _flat(ElementTree.fromstring(f"<mrow>{markup}</mrow>"))


def _flat(node):
    parts = [_flat(child) for child in node]
    if node.tag == "mrow":
        return [mark for part in parts for mark in part]
    if node.tag in ("msub", "msup"):
        return [*parts[0], Mark(node.tag, parts=(parts[1],))]
    if node.tag == "mtable":
        return [Mark("mtable", parts=tuple([_all(cell) for cell in line] for line in node))]
    if node.tag == "msqrt":
        return [Mark("msqrt", parts=(_all(node),))]
    kind = "function" if node.get("mathvariant") == "normal" else node.tag
    return [Mark(kind, (node.text or "").replace("\N{NBSP}", " ").strip(), tuple(parts))]


def _all(node):
    return [mark for child in node for mark in _flat(child)]


def _spelt(base):
    described = unicodedata.name(base[0], "")
    if len(base) == 1 and described.startswith("GREEK"):
        name = described.split()[-1].lower().replace("lamda", "lambda")
        return name.title() if "CAPITAL" in described else name
    return base[1:-1] if base.startswith("‘") else base


def times(a, b):
    """A structural zero hides a NaN."""
    return np.where((a == 0) | (b == 0), 0, a * b)


class Reader:
    """`values` are by name, and so are `macros`, the marks that made-up symbols stand for."""

    def __init__(self, values, macros, ranges=(), rate=1):
        self.values, self.macros, self.rate = values, macros, rate
        self.letters, self.read = {}, []
        for letter, length in dict(ranges).items():
            self.bind(letter, length)

    def bind(self, letter, length):
        assert letter not in self.letters, f"{letter} means two things"
        shape = [length if axis == len(self.letters) else 1 for axis in range(RANK)]
        self.letters[letter] = np.arange(length).reshape(shape)

    def evaluate(self, row):
        outer, self.rest = getattr(self, "rest", None), list(row)
        with np.errstate(all="ignore"):
            value = self.statement()
        assert not self.rest, self.rest
        self.rest = outer
        return value

    def sees(self, *texts, kind=None):
        return bool(self.rest) and (self.rest[0].text in texts or self.rest[0].kind == kind)

    def takes(self, *texts, kind=None):
        return self.rest.pop(0) if self.sees(*texts, kind=kind) else None

    def statement(self):
        values, joins = [self.relation()], set()
        while word := self.takes("and", "or"):
            joins.add(word.text)
            values.append(self.relation())
        assert len(joins) <= 1
        return reduce(np.logical_and if "and" in joins else np.logical_or, values)

    def relation(self):
        if self.takes("not"):
            return np.logical_not(self.primary())
        left = self.sum()
        sign = self.takes(*RELATIONS)
        return RELATIONS[sign.text](left, self.sum()) if sign else left

    def sum(self):
        total = -self.term() if self.takes("−") else self.term()
        while sign := self.takes("+", "−"):
            total = total + self.term() if sign.text == "+" else total - self.term()
        return total

    def term(self):
        if sigma := self.takes(kind="munderover"):
            _, (letter, _, first), (last,) = sigma.parts
            assert first.text == "0"
            return self.over(letter.text, int(last.text) + 1, self.term, np.sum)
        value = self.factor()
        while self.takes("·", "×", kind="mspace"):
            value = times(value, self.factor())
        return value

    def over(self, letter, length, read, combine):
        axis = len(self.letters)
        self.bind(letter, length)
        value, along = read(), self.letters.pop(letter)
        return combine(np.broadcast_arrays(value, along)[0], axis=axis, keepdims=True)

    def factor(self):
        value = self.primary()
        if power := self.takes(kind="msup"):
            value = np.power(1.0 * value, self.evaluate(power.parts[0]))
        return value

    def primary(self):
        mark = self.rest.pop(0)
        if mark.kind == "mn":
            return np.float64(mark.text.rstrip("…").replace("−", "-"))
        if mark.kind == "mi":
            return self.name(mark.text)
        if mark.kind == "function":
            constants = {"e": np.e, "∞": np.inf}
            return constants.get(mark.text) or FUNCTIONS[mark.text](*self.arguments("(", ")"))
        if mark.kind == "mfrac":
            above, below = mark.parts
            if below == [Mark("function", "d"), Mark("mi", "t")]:
                return self.rate * self.evaluate([m for m in above[1:] if m.kind != "mspace"])
            return times(self.evaluate(above), 1 / self.evaluate(below))
        if mark.kind == "msqrt":
            return np.sqrt(self.evaluate(mark.parts[0]))
        if mark.kind == "munder":
            (name,), (letter, *_, last) = mark.parts
            combine = np.min if name.text == "min" else np.max
            return self.over(letter.text, int(last.text) + 1, self.primary, combine)
        if mark.text == "{":
            *cases, (otherwise, _) = self.rest.pop(0).parts
            assert not self.sees("+", "−", "·", kind="mspace"), "this runs into `otherwise`"
            value = self.evaluate(otherwise)
            for chosen, (_, *test) in reversed(cases):
                value = np.where(self.evaluate(test), self.evaluate(chosen), value)
            return value
        if mark.text == "[":
            table = np.array([[self.evaluate(c) for c in line] for line in self.rest.pop(0).parts])
            assert self.takes("]")
            if not (at := self.takes(kind="msub")):
                return table
            at = self.subscripts(at.parts[0])
            return table[(0,) * (2 - len(at)) + at]
        return self.fenced(*FENCES[mark.text])

    def fenced(self, closer, function):
        depth, end = 1, 0
        while closer == ")" and (depth := depth + {"(": 1, ")": -1}.get(self.rest[end].text, 0)):
            end += 1
        if closer == ")" and [mark.kind for mark in self.rest[end + 1 : end + 2]] == ["msub"]:
            inside, (letter, *_, last) = self.rest[:end], self.rest[end + 1].parts[0]
            del self.rest[: end + 2]
            listed = lambda values, **_: values  # noqa: E731
            return self.over(letter.text, int(last.text) + 1, lambda: self.evaluate(inside), listed)
        value = function(self.statement())
        assert self.takes(closer)
        return value

    def arguments(self, opener, closer, read=None):
        assert self.takes(opener)
        found = [(read or self.statement)()]
        while self.takes(","):
            found.append((read or self.statement)())
        assert self.takes(closer)
        return found

    def subscripts(self, row):
        if all(mark.kind == "mi" for mark in row):
            return tuple(self.letters[mark.text] for mark in row)
        inner = self.rest
        self.rest = [Mark("mo", "["), *row, Mark("mo", "]")]
        at, self.rest = self.coordinates(), inner
        return at

    def coordinates(self):
        self.values, values = self.values | self.letters, self.values
        at, self.values = self.arguments("[", "]"), values
        assert all(np.all(each >= 0) for each in at)
        return tuple(np.asarray(each).astype(int) for each in at)

    def name(self, base):
        name, at = _spelt(base), ()
        if scripts := self.takes(kind="msub"):
            first, *others = row = scripts.parts[0]
            if first.kind in ("mn", "mtext"):
                name += first.text if first.kind == "mn" else f"_{first.text.replace(',', '_')}"
                row = others[1:]
            at = self.subscripts(row)
        if self.sees("["):
            at = self.coordinates()
        if name in self.macros:
            return self.evaluate(self.macros[name])
        if name in self.letters and self.values.get(name) is self.letters[name]:
            return self.letters[name]
        self.read.append((name, at))
        value = np.asarray(self.values[name])
        assert len(at) in (0, value.ndim)
        return value[at] if at else value.reshape(()) if value.size == 1 else value
