"""The replies that do not follow the sliders, asked for beforehand. `main.js` replays them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from diffsl_lab import inspection
from kernel_magics.model_views import ModelViews
from kernel_magics.session import Session

Data = dict[str, Any]
Replies = Iterator[tuple[Data, Data]]

_MOST_EXCERPTS, _MOST_PAGES_OF_EQUATIONS, _MOST_UNFOLDINGS, _MOST_LABELS = 40, 10, 300, 100
_AS_SAVED = "These are for the inputs that the page was saved with."


def record(session: Session) -> dict[str, list[tuple[Data, Data]]]:
    """Return the arguments and the reply of each request, by view."""
    views = ModelViews(session).views
    tensors = views["layouts"]("")
    labels = islice(inspection.label_layouts(session.model), _MOST_LABELS)
    tensors["labels"] = [views["layouts"](label)["rows"][0] for label in labels]
    names = [row["name"] for row in (*tensors["rows"], *tensors["labels"])]
    return {
        "source": list(islice(_excerpts(views["source"]), _MOST_EXCERPTS)),
        "equations": list(islice(_equations(views["equations"]), _MOST_PAGES_OF_EQUATIONS)),
        "tree": list(islice(_unfoldings(views["tree"]), _MOST_UNFOLDINGS)),
        "layouts": [({}, tensors)],
        "tensor": [({"name": name}, _tensor(views["tensor"](name))) for name in names],
        "matrices": [({}, views["matrices"]())],
    }


def _tensor(reply: Data) -> Data:
    reply["values"] |= {"pages": 1, "remarks": [*reply["values"]["remarks"], _AS_SAVED]}
    return reply


def _excerpts(view: Callable[..., Data]) -> Replies:
    reply = view(offset=0)
    yield {}, reply
    while reply["end"] < reply["length"]:
        reply = view(offset=reply["end"])
        yield {}, reply


def _equations(view: Callable[..., Data]) -> Replies:
    start = 0
    while start is not None:
        reply = view(start=start)
        for row in (row for row in reply["rows"] if row["section"] == "Inputs"):
            row["section"] += ", as they were saved"
        yield {"start": start}, reply
        start = reply["next"]


def _unfoldings(view: Callable[..., Data]) -> Replies:
    """Yield what unfolding the tree asks for, from the top down."""
    waiting = deque([(0, 0)])
    while waiting:
        node, start = waiting.popleft()
        reply = view(node=node, start=start)
        yield {"node": node, "start": start}, reply
        rows = deque([{"id": node, "count": reply["count"] - start, "children": reply["rows"]}])
        while rows:
            row = rows.popleft()
            shown = row.get("children", [])
            rows += shown
            if len(shown) < row["count"]:
                waiting.append((row["id"], len(shown) + (start if row["id"] == node else 0)))
