"""Equations as DiffSL text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from diffsl_lab.importing.sbml.equations import Equations, State
from diffsl_lab.importing.sbml.formulas import MODE, TIME, Formula, as_text, derived, names
from diffsl_lab.importing.sbml.mathml import TABLES
from diffsl_lab.importing.sbml.network import Network
from diffsl_lab.importing.sbml.refusals import Refusal, printable
from diffsl_lab.syntax import spell

_WIDTH = 100
_BREAK = re.compile(r"(?<=[-+,*/]) |(?<= and) |(?<= or) ")


def write(equations: Equations, network: Network, outputs: Sequence[str] | None) -> str:
    return _Writer(equations, network).write(outputs)


class _Writer:
    def __init__(self, equations: Equations, network: Network) -> None:
        self._equations, self._network = equations, network
        self._states = equations.states or {"no.state": State(0.0)}
        self._defined = {TIME, MODE, *equations.inputs}
        self._lines: list[str] = []

    def write(self, outputs: Sequence[str] | None) -> str:
        equations, states, title = self._equations, self._states, self._network.title_of
        ids = [name for name in self._network.symbols if name in equations.definitions]
        outputs = self._default_outputs() if outputs is None else outputs
        self._lines.append(f"// {_remark(self._network.title or 'A model')}, from SBML")
        self._special("in", ((n, value, title(n)) for n, value in equations.inputs.items()))
        self._define(name for name in ids if name not in equations.changing)
        self._special("u", ((n, state.initial, title(n)) for n, state in states.items()))
        self._defined.update(states)
        self._define(ids)
        if any(state.is_algebraic for state in states.values()):
            self._mass()
        self._special("F", (("", s.rate, "" if s.is_algebraic else n) for n, s in states.items()))
        if equations.stops:
            self._special("stop", (("", test, remark) for test, remark in equations.stops))
            self._special("reset", (("", equations.resets.get(n, n), n) for n in states))
        if list(outputs) != list(states):
            self._special("out", (("", name, "") for name in outputs))
        return re.sub(r"\n{3,}", "\n\n", "\n".join(self._lines)).strip() + "\n"

    def _default_outputs(self) -> list[str]:
        """Return the species that change and the other states, or else whatever there is."""
        equations, symbols = self._equations, self._network.symbols
        valued = [name for name in symbols if name not in equations.refusals]
        changing = [name for name in valued if name in equations.changing]
        usual = [n for n in changing if symbols[n].kind == "species" or n in equations.holders]
        return usual or changing or valued or list(self._states)

    def _mass(self) -> None:
        slopes = {derived("d/dt", name): state for name, state in self._states.items()}
        self._special("dudt", ((name, 0.0, "") for name in slopes))
        self._defined.update(slopes)
        self._special("M", (("", 0.0 if s.is_algebraic else n, "") for n, s in slopes.items()))

    def _special(self, name: str, entries: Iterable[tuple[str, Formula, str]]) -> None:
        """Write a vector, after what it needs. An entry is a label, a value and a remark."""
        if rows := list(entries):
            self._define(read for _, value, _ in rows for read in names(value))
            self._lines += "", f"{name}_i {{"
            for label, value, remark in rows:
                lead = f"{spell(label)} = " if label else ""
                self._line(f"  {lead}{as_text(value, spell)},", "" if value == remark else remark)
            self._lines += "}", ""

    def _define(self, wanted: Iterable[str]) -> None:
        for name in self._in_order(wanted):
            if name in TABLES:
                values = ", ".join(as_text(value, spell) for value in TABLES[name])
                self._line(f"{spell(name)}_i {{ {values} }}", "")
            else:
                value = as_text(self._equations.definitions[name], spell)
                self._line(f"{spell(name)} {{ {value} }}", self._network.title_of(name))

    def _in_order(self, wanted: Iterable[str]) -> Iterator[str]:
        """Yield those of `wanted` that are not yet defined, each after what it reads."""
        path = {"": iter(wanted)}  # A stack that is quick to search.
        while path:
            reader = next(reversed(path))
            name = next((name for name in path[reader] if name not in self._defined), None)
            if name is None:
                path.popitem()
                if reader:
                    self._defined.add(reader)
                    yield reader
            elif name in path:
                raise self._circular([*path][[*path].index(name) :])
            else:
                path[name] = iter(self._needs(name))

    def _needs(self, name: str) -> Iterable[str]:
        if name in self._equations.refusals:
            raise self._equations.refusals[name]
        return () if name in TABLES else names(self._equations.definitions[name])

    def _circular(self, cycle: list[str]) -> Refusal:
        symbols = self._network.symbols
        line = next((symbols[name].line for name in cycle if name in symbols), 1)
        circle = " needs ".join(f"`{name}`" for name in (*cycle, cycle[0]))
        return Refusal(line, f"the formulas go round in a circle: {circle}")

    def _line(self, text: str, remark: str) -> None:
        """Write `text`, broken after operators if it is long."""
        line, *words = _BREAK.split(text) if len(text) > _WIDTH else [text]
        for word in words:
            if len(line) + len(word) < _WIDTH:
                line += f" {word}"
            else:
                self._lines.append(line)
                line = f"    {word}"
        self._lines.append(f"{line}  // {_remark(remark)}" if remark else line)


def _remark(text: str) -> str:
    text = printable(text[: 2 * _WIDTH])
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."
