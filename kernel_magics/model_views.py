"""The data behind the tabs that show the model itself: Equations, AST and Layouts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

from diffsl_lab import inspection
from kernel_magics.session import Session

Data = dict[str, Any]

_EQUATIONS_A_PAGE = 60
_MOST_TENSORS_LISTED = 300
_MOST_IN_WHOLE_GRAPH = 16
_MOST_NEIGHBOURS = 9


class ModelViews:
    def __init__(self, session: Session) -> None:
        self._session, self._model = session, session.model
        self.views: dict[str, Callable[..., Any]] = {
            "source": self.source,
            "equations": self.equations,
            "tree": self.tree,
            "layouts": self.layouts,
            "tensor": self.tensor,
            "matrices": self.matrices,
        }

    @cached_property
    def _excerpts(self) -> inspection.Excerpts:
        return inspection.Excerpts(self._model)

    @cached_property
    def _tree(self) -> inspection.Tree:
        return inspection.Tree(self._model)

    @cached_property
    def _layouts(self) -> dict[str, Any]:
        return self._model.layouts

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return inspection.label_layouts(self._model)

    def source(self, offset: int) -> Data:
        return self._excerpts.around(offset)

    def equations(self, start: int) -> Data:
        stop = start + _EQUATIONS_A_PAGE
        every = inspection.equations(self._model, self._session.t0, self._session.values)
        found = list(islice(every, start, stop + 1))
        rows = [equation._asdict() for equation in found[:_EQUATIONS_A_PAGE]]
        if any(self._session.options.get(option) is not None for option in ("u0", "start")):
            for row in (row for row in rows if row["section"] == "Initial values"):
                row["section"] += ", which this solve replaces"
        return {"rows": rows, "next": stop if len(found) > _EQUATIONS_A_PAGE else None}

    def tree(self, node: int, start: int) -> Data:
        return {"rows": self._tree.unfold(node, start), "count": self._tree.count(node)}

    def layouts(self, search: str) -> Data:
        """Labels are listed only when they are searched for."""
        listed = self._layouts | self._labels if search else self._layouts
        found = [each for name, each in listed.items() if search.lower() in name.lower()]
        found.sort(key=lambda layout: layout.name != search)
        rows = [
            {
                "name": layout.name,
                "shape": inspection.shape_text(layout.shape),
                "kind": layout.kind,
                "entries": layout.entries,
                "class": layout.dependency,
                "memory": layout.memory,
            }
            for layout in found[:_MOST_TENSORS_LISTED]
        ]
        return {"rows": rows, "found": len(found)}

    def tensor(self, name: str, page: int = 0) -> Data:
        session, is_label = self._session, name in self._labels
        layout = (self._labels if is_label else self._layouts)[name]
        return {
            "name": name,
            "memory": layout.memory,
            "stored": None if is_label else layout.stored,
            "spy": inspection.tensor_spy(layout),
            "values": inspection.tensor_values(
                self._model, name, session.values, session.options, page
            ),
            "graph": self._graph(layout.uses[0] if is_label else name),
        }

    def matrices(self) -> Data:
        return inspection.matrix_spies(self._model)

    def _graph(self, name: str) -> Data:
        """Return all of a small model's graph, and otherwise what is next to `name`."""
        layouts, names, hidden = self._layouts, list(self._layouts), 0
        if len(names) > _MOST_IN_WHOLE_GRAPH:
            used = layouts[name].uses
            users = [other for other in names if name in layouts[other].uses]
            names = [*used[:_MOST_NEIGHBOURS], name, *users[:_MOST_NEIGHBOURS]]
            hidden = len(used) + len(users) + 1 - len(names)
        is_whole = len(names) == len(layouts)
        nodes = [
            {
                "name": each,
                "class": layouts[each].dependency,
                "uses": [
                    used
                    for used in layouts[each].uses
                    if used in names and (is_whole or name in (used, each))
                ],
            }
            for each in names
        ]
        return {"nodes": nodes, "centre": name, "whole": is_whole, "hidden": hidden}
