"""The workbench: one widget, whose front end asks for each view when it needs it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from diffsl_lab import Model, Solution
from kernel_magics import notebook
from kernel_magics.code_views import CodeViews
from kernel_magics.dynamics_views import DynamicsViews
from kernel_magics.model_views import ModelViews
from kernel_magics.packing import pack
from kernel_magics.page import page
from kernel_magics.session import Session
from kernel_magics.solve_views import SolveViews
from kernel_magics.static import StaticView

_FRONT_END = Path(__file__).with_name("frontend")


@functools.cache
def _files(suffix: str) -> dict[str, str]:
    paths = sorted(_FRONT_END.glob(f"*{suffix}"))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


class Workbench(anywidget.AnyWidget):
    """What `%%diffsl` shows and `Model.explore` returns.

    Attributes
    ----------
    model
        The model on show.
    params
        The inputs, as the sliders have them.
    solution
        The solution for those.
    """

    _esm = _files(".js")["loader.js"]
    _css = "\n".join(_files(".css").values())
    _modules: Any = traitlets.Dict().tag(sync=True)
    _wire_id: Any = traitlets.Unicode().tag(sync=True)
    """A plain widget that carries the front end's requests: `loader.js` says why."""
    _opening: Any = traitlets.Dict().tag(sync=True)
    """The first picture. It is part of the state, so a saved notebook shows it with no kernel."""
    _ipython_display_ = None
    """That of ipywidgets 7 would show the widget alone, with no picture or text."""

    def __init__(self, session: Session, variable: str = "") -> None:
        self._session = session
        self._wire = ipywidgets.Widget()
        self._asker = self._wire  # Whichever of the two the latest request came through.
        solving = SolveViews(session, self._report_progress)
        self._change = solving.change
        self._views: dict[str, Callable[..., Any]] = (
            solving.views
            | DynamicsViews(session, self._report_progress).views
            | ModelViews(session).views
            | CodeViews(session, self._report_progress).views
            | {"page": lambda: {"text": page(session)}}
        )
        build = session.model.build
        opening = solving.opening() | {
            "variable": variable,
            "build": {"compiled": build.compiled, "reused": build.reused, "seconds": build.seconds},
        }
        buffers: list[bytes] = []
        content = pack(opening, buffers)
        super().__init__(
            _modules=_files(".js"),
            _wire_id=self._wire.model_id,
            _opening={"content": content, "buffers": buffers},
        )
        for end in (self, self._wire):
            end.on_msg(self._answer)

    @property
    def model(self) -> Model:
        """The model on show. The sliders leave its defaults as they are."""
        return self._session.model

    @property
    def params(self) -> dict[str, Any]:
        """The inputs as the sliders have them. Assign some or all of them to move the sliders."""
        return self._session.params

    @params.setter
    def params(self, given: Any) -> None:
        self._session.change(params=self.params | dict(given) if hasattr(given, "keys") else given)
        for end in (self, self._wire):
            end.send({"changed": True})

    @property
    def solution(self) -> Solution:
        """The solution for the present settings, up to any failure."""
        return self._session.solution()

    def save(self, path: str | os.PathLike[str], methods: Sequence[str] | None = None) -> None:
        """Write one HTML file that works like this workbench, with no Python and no network.

        Parameters
        ----------
        path
            The file. The page starts from the present settings.
        methods
            Those that its menu offers besides the present one; by default "bdf".

        Raises
        ------
        ValueError
            If the model cannot be solved without Python.
        """
        Path(path).write_text(page(self._session, methods), encoding="utf-8")

    def close(self) -> None:
        # ipywidgets keeps every open widget alive, and does not close a widget's layout with it.
        if self.comm is not None:
            self.layout.close()
            self._wire.close()
        super().close()

    def __repr__(self) -> str:
        return f"<Workbench: {self._session.summary}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not self._session.missing:
            self._session.solve()
        bundle, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        report = StaticView(self._session, pictures=notebook.shows_pictures(get_ipython()))
        return bundle | report._repr_mimebundle_(), metadata

    def _report_progress(self, done: float) -> None:
        self._asker.send({"progress": done})

    def _answer(self, asker: Any, request: dict[str, Any], _: object) -> None:
        """Every request gets a reply, or the front end would wait for ever."""
        self._asker = asker
        buffers: list[bytes] = []
        try:
            if changes := request.get("changes"):
                self._change(**changes)
            reply = {"content": pack(self._views[request["view"]](**request["args"]), buffers)}
        except KeyboardInterrupt:
            reply = {"error": "Interrupted."}
        except ValueError as error:
            reply = {"error": str(error)}
        except Exception as error:
            self.log.exception("the workbench could not answer %r", request)
            reply = {"error": f"{type(error).__name__}: {error}"}
        asker.send({"id": request.get("id"), **reply}, buffers)
