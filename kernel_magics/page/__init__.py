"""A workbench as one HTML file, which solves in WebAssembly.

`main.js` mounts the notebook's own front end. A worker answers what follows the sliders, and all
else is recorded here.
"""

from __future__ import annotations

import base64
import copy
import gzip
import html
import json
import struct
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from diffsl_lab import inspection
from kernel_magics.dynamics_views import DynamicsViews
from kernel_magics.packing import pack
from kernel_magics.page.recording import record
from kernel_magics.page.scripts import bundle
from kernel_magics.session import Session
from kernel_magics.solve_views import SolveViews
from kernel_magics.static import StaticView

Data = dict[str, Any]

_HERE = Path(__file__).parent
_LEFT_OUT = ["IR", "Solver", "Profile"]
_MOST_STATES_FOR_PORTRAIT = 12
_ONLY_STORED = "A saved page offers only the outputs and the states."


def page(session: Session, methods: Sequence[str] | None = None) -> str:
    """Return the page for a session as it stands, or raise ValueError if it needs Python."""
    session = copy.copy(session)  # Saving leaves the workbench as it is.
    try:
        if session.missing:
            raise ValueError(f"it has no {' or '.join(session.missing)} yet")
        session.start()
        solving = SolveViews(session, lambda _: None)
        live = _live(session, solving, methods)
    except ValueError as error:
        raise ValueError(f"this model cannot be saved as a page: {error}") from None
    opening = solving.opening()
    opening["controls"]["methods"] = live["methods"]
    opening |= {
        "without": _LEFT_OUT if live["dynamics"] else [*_LEFT_OUT, "Dynamics"],
        "series": live["series"],
        "unoffered": [_ONLY_STORED] if len(live["series"]) < len(opening["series"]) else [],
    }
    saved = {
        "opening": opening,
        "live": live,
        "recorded": record(session),
        "worker": bundle(_HERE / "worker.js"),
    }
    styles = sorted((_HERE.parent / "frontend").glob("*.css"))
    return Template((_HERE / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(session.name),
        summary=html.escape(repr(StaticView(session))),
        css="\n".join(path.read_text(encoding="utf-8") for path in styles),
        script=bundle(_HERE / "main.js"),
        saved=_encoded(saved),
    )


def framed(session: Session) -> str:
    """Return the page as an element of another. It sets its own height once it has loaded."""
    title, content = html.escape(session.name), html.escape(page(session))
    style = "display:block;width:100%;height:480px;border:0"
    # This is all that is left of it in a notebook that is not trusted.
    instead = f"<pre>{html.escape(repr(StaticView(session)))}</pre>"
    return f'<iframe title="{title}" style="{style}" srcdoc="{content}">{instead}</iframe>'


def _live(session: Session, solving: SolveViews, methods: Sequence[str] | None) -> Data:
    """Return all that the worker needs."""
    model, controls = session.model, solving.controls()
    wanted = ["bdf"] if methods is None else [methods] if isinstance(methods, str) else methods
    methods = list(dict.fromkeys([controls["method"], *wanted]))
    code = inspection.browser_code(
        model, session.values, session.options, methods, solving.most_varied()
    )
    # Once the end time has been moved, any output times that were given no longer count.
    free = copy.copy(session)
    free.t = session.end
    for solver in code["solvers"]:
        solver |= {"grid": free.grid(solver["varied"]), "gaps": free.gaps(solver["varied"])}
    offered, _ = inspection.offered_series(model)
    stored = (inspection.stored_series(model, series) for series in offered)
    given = {"grid": np.array(session.t, float), "gaps": session.gaps()}
    return {
        "code": code,
        "values": session.values,
        "t0": session.t0,
        "settings": {name: controls[name] for name in ("end", "rtol", "method")},
        "methods": methods,
        "given": given if np.ndim(session.t) else None,
        "timeNote": session.time_note,
        "outputs": session.sizes["outputs"],
        "series": list(filter(None, stored)),
        "csvHeader": inspection.csv_header(model),
        "dynamics": _dynamics(session),
    }


def _dynamics(session: Session) -> Data | None:
    """Return the first phase portrait, if the model is small and has one."""
    if not 2 <= session.sizes["states"] <= _MOST_STATES_FOR_PORTRAIT:
        return None
    views = DynamicsViews(session, lambda _: None)
    choices = views.choices()
    portrait = choices if "reason" in choices else views.portrait(choices["states"][:2])
    return None if "reason" in portrait else {"choices": choices, "portrait": portrait}


def _encoded(saved: Data) -> str:
    """Base 64 has no character that could end a script, whatever the model's text holds."""
    buffers: list[bytes] = []
    content = pack(saved, buffers)
    text = json.dumps({"content": content, "lengths": list(map(len, buffers))}).encode()
    whole = b"".join([struct.pack("<I", len(text)), text, *buffers])
    return base64.b64encode(gzip.compress(whole, mtime=0)).decode()
