"""Runs the LALR table that lark builds from a grammar, over our own tokens.

Importing lark and building the table take longer than a first solve, so the table is kept in a
file. After a change to the grammar, `python -m tools.parser_table` brings that up to date.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from diffsl_lab.syntax.lexer import Token
from diffsl_lab.syntax.source import Mistake

SAVED_TABLE = Path(__file__).with_name("lalr.json")

_Build = Callable[[list[Any]], Any]


class Stopped(Exception):
    """Token number `at` has no place in the grammar, or a builder found `mistake` just before."""

    def __init__(self, at: int, mistake: Mistake | None = None) -> None:
        self.at = at
        self.mistake = mistake


def make_table(grammar: str) -> dict[str, Any]:
    """Return the table as plain data.

    `states[n][symbol]` is the next state, or if negative, the complement of a rule's number.
    Parsing starts in state 0. A rule is its name, its builder's (None if it only renames one
    symbol), and for each of its symbols whether that is a repetition, whose parts are spliced in.
    """
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", keep_all_tokens=True)
    found: Any = lark.parse_interactive("").parser_state.parse_conf
    order, rules, states = [found.start_state], list[Any](), []
    for state in order:  # Lark's own numbers differ from run to run.
        row = {}
        for symbol, (_, target) in sorted(found.states[state].items()):
            known = order if isinstance(target, int) else rules
            if target not in known:
                known.append(target)
            row[str(symbol)] = order.index(target) if known is order else ~rules.index(target)
        states.append(row)
    end = order.index(found.end_state)
    return {"grammar": grammar, "end": end, "rules": [*map(_plain_rule, rules)], "states": states}


def _plain_rule(rule: Any) -> list[Any]:
    name = str(rule.origin.name)
    renames = len(rule.expansion) == 1 and rule.options.expand1 and not rule.alias
    repeats = [symbol.name.startswith("__") for symbol in rule.expansion]
    return [name, None if renames else str(rule.alias or name), repeats]


def _table(grammar: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        saved: dict[str, Any] = json.loads(SAVED_TABLE.read_bytes())
        if saved["grammar"] == grammar:
            return saved
    return make_table(grammar)


def _build_of(builder: object, name: str, repeats: list[bool]) -> _Build:
    build: _Build = (lambda parts: parts) if name.startswith("__") else getattr(builder, name)
    if not any(repeats):
        return build
    at = repeats.index(True)  # No rule has two.

    def spliced(parts: list[Any]) -> Any:
        whole = parts[at]
        whole[:0] = parts[:at]
        whole += parts[at + 1 :]
        return build(whole)

    return spliced


class Parser:
    """Calls a method of `builder` for each rule, with all its tokens. Safe to share."""

    def __init__(self, grammar: str, builder: object) -> None:
        table = _table(grammar)
        reductions = [
            (len(repeats), name, build and _build_of(builder, build, repeats))
            for name, build, repeats in table["rules"]
        ]
        self._actions: list[dict[str, Any]] = [
            {
                symbol: target if target >= 0 else reductions[~target]
                for symbol, target in row.items()
            }
            for row in table["states"]
        ]
        self._end: int = table["end"]
        self._renamings: dict[tuple[int, int, str], int] = {}

    def parse(self, tokens: list[Token], first: int) -> Any:
        """Return what the builder makes of `tokens[first:]`, the last of which is `$END`."""
        actions, end, renamings = self._actions, self._end, self._renamings
        states = [0]
        values: list[Any] = []
        at, state = first, 0
        token = tokens[at]
        try:
            while state != end:
                action = actions[state].get(token.type)
                if type(action) is int:
                    state = action
                    values.append(token)
                    at += 1
                    token = tokens[at]
                elif action is None:
                    raise Stopped(at)
                else:
                    size, name, build = action
                    if not build:
                        place = states[-2], state, token.type
                        state = states[-1] = renamings.get(place) or self._rename(*place)
                        continue
                    kept = len(values) - size
                    values[kept:] = (build(values[kept:]),)
                    del states[kept + 1 :]
                    state = actions[states[-1]][name]
                states.append(state)
        except Mistake as mistake:
            raise Stopped(at, mistake) from None
        return values[0]

    def _rename(self, below: int, top: int, ahead: str) -> int:
        """Most reductions only pass an operand up a level. Take all those in a row at once."""
        state = top
        while type(action := self._actions[state].get(ahead)) is tuple and not action[2]:
            state = self._actions[below][action[1]]
        self._renamings[below, top, ahead] = state
        return state
