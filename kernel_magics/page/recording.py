"""The replies that do not follow the sliders, asked for beforehand. `main.js` replays them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from kernel_magics.model_views import ModelViews
from kernel_magics.session import Session

Data = dict[str, Any]
Replies = Iterator[tuple[Data, Data]]

_MOST_EXCERPTS, _MOST_PAGES_OF_EQUATIONS, _MOST_UNFOLDINGS = 40, 10, 300


def record(session: Session) -> dict[str, list[tuple[Data, Data]]]:
    """Return the arguments and the reply of each request, by view."""
    views = ModelViews(session).views

    def asked(view: str, **arguments: Any) -> tuple[Data, Data]:
        return arguments, views[view](**arguments)

    layouts = asked("layouts", search="")
    return {
        "source": list(islice(_excerpts(views["source"]), _MOST_EXCERPTS)),
        "equations": list(islice(_equations(views["equations"]), _MOST_PAGES_OF_EQUATIONS)),
        "tree": list(islice(_unfoldings(views["tree"]), _MOST_UNFOLDINGS)),
        "layouts": [layouts],
        "tensor": [asked("tensor", name=row["name"]) for row in layouts[1]["rows"]],
        "matrices": [asked("matrices")],
    }


def _excerpts(view: Callable[..., Data]) -> Replies:
    reply = view(offset=0)
    yield {}, reply
    while reply["end"] < reply["length"]:
        yield {}, (reply := view(offset=reply["end"]))


def _equations(view: Callable[..., Data]) -> Replies:
    start = 0
    while start is not None:
        yield {"start": start}, (reply := view(start=start))
        start = reply["next"]


def _unfoldings(view: Callable[..., Data]) -> Replies:
    """Yield what unfolding the tree asks for, from the top down."""
    waiting = deque([(0, 0)])
    while waiting:
        node, start = waiting.popleft()
        yield {"node": node, "start": start}, (reply := view(node=node, start=start))
        rows = deque([{"id": node, "count": reply["count"] - start, "children": reply["rows"]}])
        while rows:
            row = rows.popleft()
            rows += (shown := row.get("children", []))
            if len(shown) < row["count"]:
                waiting.append((row["id"], len(shown) + (start if row["id"] == node else 0)))
