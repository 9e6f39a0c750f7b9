"""The syntax tree with shapes, as plain data that is unfolded on demand."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from diffsl_lab.analysis.dependencies import Depends, dependency_class
from diffsl_lab.analysis.indexing import select
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.model import Model
from diffsl_lab.syntax import ast

Syntax = ast.Module | ast.InputList | ast.Definition | ast.Block | ast.Expr | ast.Read
Data = dict[str, Any]

_PAGE = 200
_MOST_UNFOLDED = 120
_LONGEST_LABEL = 40


class _NodeFacts(NamedTuple):
    """What is known of a subexpression: the length of each index, and what it depends on."""

    lengths: dict[str, int]
    depends: Depends


class _Shapes:
    """Works out the `_NodeFacts` of every subexpression, a block at a time.

    The analysis has such facts, but for nodes that it has merged and rewritten: `x % y` becomes
    several, and a second `sin(x)` none. Keeping them by syntax too would slow every compile.
    """

    def __init__(self, model: Model) -> None:
        self._checked = checked = model._core.checked
        self._scope = Scope(checked.module, checked.modes, checked.files)
        self._facts: dict[ast.Expr, _NodeFacts] = {}

    def __getitem__(self, node: ast.Expr) -> _NodeFacts:
        return self._facts[node]

    def add_block(self, root: ast.Expr, header: str) -> None:
        if root not in self._facts:
            for node in ast.postorder(root):
                self._facts[node] = self._work_out(node, header)

    def _work_out(self, node: ast.Expr, header: str) -> _NodeFacts:
        if isinstance(node, ast.Reference):
            return self._reference(node)
        if isinstance(node, ast.Array):
            return _NodeFacts(_lengths(header or "k", node.shape), Depends.NOTHING)
        lengths, depends = dict[str, int](), Depends.NOTHING
        for operand in ast.elementwise_operands(node):
            lengths |= self._facts[operand].lengths
        for operand in ast.operands(node):
            depends |= self._facts[operand].depends
        return _NodeFacts(lengths, depends)

    def _reference(self, node: ast.Reference) -> _NodeFacts:
        symbol = self._checked.defined.get(node.key)
        if symbol is None:
            predefined = {"t": Depends.TIME, "N": Depends.MODE}
            return _NodeFacts({}, predefined.get(node.key, Depends.NOTHING))
        shape, depends = symbol.shape, symbol.tensor.depends
        if node.start is not None:
            selection = select(node, symbol.size, self._scope)
            shape = tuple(min(length, selection.width) for length in shape)
            depends |= Depends.MODE if selection.uses_mode else Depends.NOTHING
        return _NodeFacts(_lengths(node.indices, shape), depends)


class Tree:
    """Numbers the nodes as they are handed out. The module is number 0."""

    def __init__(self, model: Model) -> None:
        self._symbols, self._text = model._core.checked.defined, model.ast.source.text
        self._shapes = _Shapes(model)
        self._nodes: list[tuple[Syntax, ast.Definition | None]] = [(model.ast, None)]
        self._numbers: dict[Syntax, int] = {}

    def count(self, number: int) -> int:
        return len(_children(self._nodes[number][0]))

    def unfold(self, number: int = 0, start: int = 0) -> list[Data]:
        """Return a page of a node's children, and as many descendants as make a short list."""
        top = self._page(number, start)
        waiting, room = deque(top), _MOST_UNFOLDED - len(top)
        while waiting:
            row = waiting.popleft()
            if 0 < row["count"] <= room:
                row["children"] = self._page(row["id"], 0)
                waiting += row["children"]
                room -= row["count"]
        return top

    def _page(self, number: int, start: int) -> list[Data]:
        parent, owner = self._nodes[number]
        owner = parent if isinstance(parent, ast.Definition) else owner
        rows = []
        for place, node in enumerate(_children(parent)[start : start + _PAGE], start):
            if node not in self._numbers:
                self._numbers[node] = len(self._nodes)
                self._nodes.append((node, owner))
            assert not isinstance(node, ast.Module)
            common = {"id": self._numbers[node], "span": node.span, "count": len(_children(node))}
            rows.append(common | self._describe(node, owner, place))
        return rows

    def _describe(self, node: Syntax, owner: ast.Definition | None, place: int) -> Data:
        if isinstance(node, ast.Definition):
            tensor = self._symbols[node.key].tensor
            label = self._quote(*node.header)
            return _row("tensor", label, shape_text(tensor.shape), tensor.depends)
        if isinstance(node, ast.Block):
            assert owner
            return self._block(node, owner, place)
        if isinstance(node, ast.Module | ast.InputList):
            return _row("inputs", "in = [ ]", "", Depends.PARAMS)
        if isinstance(node, ast.Read):
            return _row("file", self._quote(*node.span), "", Depends.NOTHING)
        lengths, depends = self._shapes[node]
        shape = " × ".join(f"{index}: {length}" for index, length in lengths.items()) or "scalar"
        if isinstance(node, ast.Binary):
            return _row("operator", node.operator, shape, depends)
        if isinstance(node, ast.Negate | ast.Not):
            label = "not" if isinstance(node, ast.Not) else "negate"
            return _row("operator", label, shape, depends)
        if isinstance(node, ast.Call):
            return _row("function", node.function, shape, depends)
        kind = "reference" if isinstance(node, ast.Reference) else type(node).__name__.lower()
        return _row(kind, self._quote(*node.span), shape, depends)

    def _block(self, node: ast.Block, owner: ast.Definition, place: int) -> Data:
        tensor = self._symbols[owner.key].tensor
        block = (tensor.initial or tensor).blocks[place]
        words = [node.label.written] if node.label else []
        if node.position:
            words.append(f"({', '.join(map(_extent_text, node.position))})")
        elif block.start:
            words.append(f"({_position_text(block.start, block.shape)})")
        if not isinstance(node.value, ast.Read):
            self._shapes.add_block(node.value, owner.indices)  # Its row comes before any inside it.
            if summed := [at for at in self._shapes[node.value].lengths if at not in owner.indices]:
                words.append(f"sum over {', '.join(summed)}")
        shape = shape_text(block.shape if block.size > 1 else ())
        return _row("block", " ".join(words), shape, block.nodes[-1].depends)

    def _quote(self, start: int, end: int) -> str:
        if end - start > _LONGEST_LABEL:
            return self._text[start : start + _LONGEST_LABEL] + "…"
        return self._text[start:end]


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape)) or "scalar"


def _position_text(start: Sequence[int], shape: Sequence[int]) -> str:
    extents = zip(start, shape, strict=True)
    return ", ".join(f"{at}:{at + length}" if length > 1 else str(at) for at, length in extents)


def _extent_text(extent: ast.Extent) -> str:
    return f"{extent.start}{extent.separator}{extent.stop if extent.separator else ''}"


def _row(kind: str, label: str, shape: str, depends: Depends) -> Data:
    return {"kind": kind, "label": label, "shape": shape, "class": dependency_class(depends)}


def _lengths(indices: str, shape: Sequence[int]) -> dict[str, int]:
    """Return the length of each index, but for those of length 1, which broadcast."""
    return {index: length for index, length in zip(indices, shape, strict=False) if length > 1}


def _children(node: Syntax) -> Sequence[Syntax]:
    if isinstance(node, ast.Module):
        return (node.inputs, *node.definitions) if node.inputs else node.definitions
    if isinstance(node, ast.Definition):
        return node.blocks
    if isinstance(node, ast.Block):
        return (node.value,)
    return () if isinstance(node, ast.InputList | ast.Read) else ast.operands(node)
