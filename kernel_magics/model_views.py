"""The data behind the tabs that show the model itself: Equations, AST and Layouts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

from diffsl_lab import inspection
from kernel_magics.session import Session
from kernel_magics.static import tensor_values

Data = dict[str, Any]

_EQUATIONS_A_PAGE = 60
_MOST_TENSORS_LISTED = 300
_MOST_IN_WHOLE_GRAPH = 16
_MOST_NEIGHBOURS = 9
_MOST_VALUES_ACROSS = 12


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
        found = [each for name, each in self._layouts.items() if search.lower() in name.lower()]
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
        return {"rows": rows, "found": len(found), "total": len(self._layouts)}

    def tensor(self, name: str) -> Data:
        layout = self._layouts[name]
        values = tensor_values(self._session, name, layout.shape)
        if values is not None:
            values = values.reshape(values.shape[0] if values.ndim > 1 else 1, -1)
            if len(values) > 1 and max(values.shape) > _MOST_VALUES_ACROSS:
                values = None
        return {
            "name": name,
            "shape": inspection.shape_text(layout.shape),
            "memory": layout.memory,
            "stored": layout.stored,
            "varies": layout.dependency not in ("constant", "input-dependent"),
            "spy": inspection.tensor_spy(layout),
            "values": values,
            "graph": self._graph(name),
        }

    def matrices(self) -> Data:
        return {name: inspection.jacobian_spy(self._model, name) for name in ("rhs", "mass")}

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
        return {"nodes": nodes, "whole": is_whole, "hidden": hidden}
