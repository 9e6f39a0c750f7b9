"""Growing a model: new definitions merged into its text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from diffsl_lab.syntax import ast
from diffsl_lab.syntax.lexer import COMMENT
from diffsl_lab.syntax.parser import as_zero, parse_with

_REST_OF_LINE = re.compile(rf"(?:[^\S\n]*+(?:{COMMENT}))*+[^\S\n]*+\n?")


@dataclass(eq=False)
class _Piece:
    """A definition or the input list. `lead` is the comments and blank lines above it."""

    name: str
    lead: str
    text: str
    defines: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    is_input_list: bool = False


def merge(old_text: str, new_text: str) -> str:
    """Return `old_text` with the definitions of `new_text` added, or replacing their namesakes.

    A replacement stays where the old definition was and an addition goes last, unless something
    earlier needs it: then it moves to just before that. Placeholders stay unfilled. Merging the
    same text again changes nothing. Raises `CompileError` for a syntax error in either text.
    """
    new, new_tail = _split(new_text)
    old, old_tail = _split(old_text)
    incoming: dict[str, list[_Piece]] = {}
    for piece in new:
        incoming.setdefault(piece.name, []).append(piece)

    pieces, replaced = [], set()
    for piece in old:
        if piece.name not in incoming:
            pieces.append(piece)
        elif piece.name not in replaced:
            replaced.add(piece.name)
            successor = incoming[piece.name][0]
            if not successor.lead.strip():
                successor.lead = piece.lead
            pieces += incoming[piece.name]
    pieces += [piece for piece in new if piece.name not in replaced]
    pieces.sort(key=lambda piece: not piece.is_input_list)
    body = "".join(piece.lead + piece.text for piece in _defined_before_use(pieces))
    return body + (new_tail if new_tail.strip() else old_tail)


def _split(text: str) -> tuple[list[_Piece], str]:
    """Return the pieces of `text`, each ending its line, and what follows the last."""
    module = parse_with(text, "<model>", as_zero)
    text = module.source.text
    pieces, done = [], 0
    for statement in filter(None, (module.inputs, *module.definitions)):
        start, end = statement.span
        rest = _REST_OF_LINE.match(text, end)
        assert rest
        lead, own = text[done:start], text[start : rest.end()].rstrip() + "\n"
        done = rest.end()
        if isinstance(statement, ast.InputList):
            pieces.append(_Piece("in", lead, own, is_input_list=True))
        else:
            labels = (block.label.key for block in statement.formulas if block.label)
            defines = (statement.key, *labels)
            pieces.append(_Piece(statement.key, lead, own, defines, tuple(_names_used(statement))))
    return pieces, text[done:]


def _names_used(definition: ast.Definition) -> Iterator[str]:
    for block in definition.formulas:
        if not isinstance(block.value, ast.Read):
            nodes = ast.postorder(block.value)
            yield from (node.key for node in nodes if isinstance(node, ast.Reference))


def _defined_before_use(pieces: list[_Piece]) -> list[_Piece]:
    """Return `pieces` with each preceded by what it needs, or as they are if no order would do."""
    owner = {name: at for at, piece in reversed(list(enumerate(pieces))) for name in piece.defines}
    needs = [
        iter(sorted({owner[name] for name in piece.uses if name in owner} - {at}))
        for at, piece in enumerate(pieces)
    ]
    placed: dict[int, _Piece] = {}
    for root in range(len(pieces)):
        waiting = {root: None}  # A stack that is quick to search.
        while waiting:
            at = next(reversed(waiting))
            needed = next((other for other in needs[at] if other not in placed), None)
            if needed is None:
                waiting.popitem()
                placed.setdefault(at, pieces[at])
            elif needed in waiting:
                return pieces
            else:
                waiting[needed] = None
    return list(placed.values())
