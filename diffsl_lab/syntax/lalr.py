"""Runs the LALR table that lark builds from a grammar, over our own tokens.

Lark's own loop spends most of its time hashing rules and passing single children up; this one
looks both up beforehand, and is about twice as fast.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from lark import Lark, Transformer
from lark.lexer import Lexer

from diffsl_lab.syntax.lexer import Token
from diffsl_lab.syntax.source import Mistake

# The number of symbols, the rule's name, and its builder; None where it only renames one symbol.
_Reduction = tuple[int, str, Callable[[list[Any]], Any] | None]


class Stopped(Exception):
    """Token number `at` has no place in the grammar, or a builder found `mistake` just before."""

    def __init__(self, at: int, mistake: Mistake | None = None) -> None:
        self.at = at
        self.mistake = mistake


class _NoLexer(Lexer):
    """Spares lark from building a lexer."""

    def __init__(self, _configuration: object) -> None:
        pass

    def lex(self, *_arguments: Any) -> Iterator[Any]:
        return iter(())


class Parser:
    """Calls a method of `builder` for each rule, with all its tokens. Safe to share."""

    def __init__(self, grammar: str, builder: Transformer[Any, Any]) -> None:
        lark = Lark(
            grammar, parser="lalr", lexer=_NoLexer, transformer=builder, keep_all_tokens=True
        )
        table: Any = lark.parse_interactive("").parser_state.parse_conf
        reductions: dict[int, _Reduction] = {}
        for rule, build in table.callbacks.items():
            size = len(rule.expansion)
            renames = size == 1 and rule.options.expand1 and not rule.alias
            reductions[id(rule)] = size, str(rule.origin.name), None if renames else build
        self._actions: dict[int, dict[str, Any]] = {
            state: {
                str(symbol): target if isinstance(target, int) else reductions[id(target)]
                for symbol, (_, target) in row.items()
            }
            for state, row in table.states.items()
        }
        self._start: int = table.start_state
        self._end: int = table.end_state

    def parse(self, tokens: list[Token], first: int) -> Any:
        """Return what the builder makes of `tokens[first:]`, the last of which is `$END`."""
        actions, end = self._actions, self._end
        states = [self._start]
        values: list[Any] = []
        at, state = first, self._start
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
                    if size == 1 and not build:  # Most only pass an operand up a level.
                        state = states[-1] = actions[states[-2]][name]
                        continue
                    if build:
                        kept = len(values) - size
                        values[kept:] = (build(values[kept:]),)
                    del states[len(states) - size :]
                    state = actions[states[-1]][name]
                states.append(state)
        except Mistake as mistake:
            raise Stopped(at, mistake) from None
        return values[0]
