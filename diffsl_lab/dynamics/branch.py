"""The result of `Model.branch`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics import tracing
from diffsl_lab.dynamics.continuation import Curve, Station
from diffsl_lab.dynamics.crossings import Crossing
from diffsl_lab.dynamics.cycles import Cycle, cycles_along, envelope
from diffsl_lab.dynamics.equilibrium import (
    Equilibrium,
    found_by_search,
    pose_rest,
    read_entry,
    read_range,
)
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.jumps import field_from_plain, plain_field
from diffsl_lab.dynamics.laws import Laws
from diffsl_lab.dynamics.tracing import Track
from diffsl_lab.plots.geometry import BranchPiece, Diagram, Envelope, Landmark
from diffsl_lab.progress import Progress
from diffsl_lab.request import Problem
from diffsl_lab.request.options import options_from_plain, plain_options
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MOST_SHOWN = 4
_CURVE_FIELDS = "position span do_laws_move sizes t0 u0 gained".split()


class Bifurcation(Stored):
    """A point of a branch at which stability changes. It may be passed as `u0`.

    Attributes
    ----------
    kind
        "fold", "hopf" or "branch".
    value
        The input's value.
    u, eigenvalues
        As for an equilibrium.
    period
        That of the small cycles at a Hopf point; otherwise None.
    """

    def __init__(self, kind: str, value: float, period: float | None, at: Equilibrium) -> None:
        self.kind, self.value, self.period, self._at = kind, value, period, at
        self.u, self.eigenvalues = at.u, at.eigenvalues

    def __getitem__(self, name: str) -> Any:
        """Return any state, output, tensor or label."""
        return self._at[name]

    def _as_start(self, names: Sequence[str]) -> FloatArray | dict[str, float]:
        return self._at._as_start(names)

    def __repr__(self) -> str:
        period = f", period {self.period:.6g}" if self.period else ""
        return f"<Bifurcation: {self.kind} at {self.value:.9g}{period}>"

    def _plain(self) -> dict[str, Any]:
        return {"kind": self.kind, "value": self.value, "period": self.period, "at": self._at}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


class Branch(Report, Stored):
    """An equilibrium, followed along an input.

    Attributes
    ----------
    input
        The input's name.
    values
        Its value at each point, in the order met: they turn back at a fold.
    u
        The states, as `u[state, point]`.
    stable
        Whether each point is stable. A bifurcation is not.
    points
        The bifurcations, in the order met.
    notes
        Why it ends within the range, if it does, and what time or events would change.
    """

    def __init__(self, problem: Problem, track: Track) -> None:
        self._problem, self._track = problem, track
        self._curve = curve = track.stations[0].curve
        self._others: list[Branch] | None = None
        self._cycles: list[list[Cycle]] | None = None
        self.input = problem.core.inputs.names[curve.position]
        x = np.array([station.x for station in track.stations]).T
        self.values: FloatArray = x[-1].copy()
        self.u: FloatArray = x[:-1].copy()
        self._places = track.places()
        self.stable = np.array([(each.eigenvalues.real < 0).all() for each in track.stations])
        self.stable[self._places] = False
        self.points = [self._bifurcation(crossing) for crossing in track.crossings]
        self.notes = tuple(track.notes)

    @property
    def others(self) -> list[Branch]:
        """The other branch through each simple branch point. They are followed when first read."""
        with closing(Progress("following")) as progress:
            return self._forks(progress)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> FloatArray:
        """Return any state, output, tensor or label along the branch, which is the last axis."""
        if (rows := self._problem.core.states.find(name)) is not None:
            return np.asarray(self.u[rows])
        pairs = zip(self.values, self.u.T, strict=True)
        return np.stack([self._field(value).read(name, u) for value, u in pairs], axis=-1)

    def plot(
        self,
        names: str | Iterable[str] | None = None,
        *,
        ax: Axes | Figure | None = None,
        cycles: bool = True,
    ) -> Axes:
        """Draw the bifurcation diagram of some names, by default the first states.

        Stable parts are solid and unstable ones dashed, and `others` are drawn too. Of a vector,
        the entry that varies most is drawn. With `cycles`, the oscillation past each Hopf point is
        simulated, and its range is shaded.
        """
        from diffsl_lab.plots.dynamics import plot_diagrams
        from diffsl_lab.plots.series import names_to_plot

        if names is None:
            names = list(self._problem.core.states.groups)[:_MOST_SHOWN]
        listed = names_to_plot(names)
        with closing(Progress("simulating")) as progress:
            diagrams = [self._diagram(name, cycles, progress) for name in listed]
        return plot_diagrams(diagrams, ax)

    def to_dataframe(self, names: str | Iterable[str] | None = None) -> DataFrame:
        """Return the input, the states or any `names`, `stable`, and the `point` that a row is."""
        import pandas as pd

        listed = names if isinstance(names, str | None) else list(names)
        rows = [
            self._field(p).entries(listed, u) for p, u in zip(self.values, self.u.T, strict=True)
        ]
        kinds = dict(zip(self._places, (point.kind for point in self.points), strict=True))
        table = pd.DataFrame([values for _, values in rows], columns=rows[0][0])
        table.insert(0, self.input, self.values, allow_duplicates=True)
        for name, column in (
            ("stable", self.stable),
            ("point", [kinds.get(k, "") for k in range(len(self))]),
        ):
            table.insert(table.shape[1], name, column, allow_duplicates=True)
        return table

    def _field(self, value: float) -> VectorField:
        return self._curve.field.with_input(self._curve.position, value)

    def _bifurcation(self, crossing: Crossing) -> Bifurcation:
        period = 2 * np.pi / crossing.frequency if crossing.frequency else None
        at = found_by_search(crossing.station.root(), self._problem)
        return Bifurcation(crossing.kind, crossing.station.value, period, at)

    def _forks(self, progress: Callable[[float], None]) -> list[Branch]:
        if self._others is not None:
            return self._others
        tracks = tracing.forks(self._track, progress)
        others = [Branch(self._problem, track) for track in tracks]
        if not any(track.is_interrupted for track in tracks):
            self._others = others
        return others

    def _simulated(self, progress: Callable[[float], None]) -> list[list[Cycle]]:
        if self._cycles is not None:
            return self._cycles
        found, was_interrupted = cycles_along(self._problem, self._track, progress)
        if not was_interrupted:
            self._cycles = found
        return found

    def _diagram(
        self,
        name: str,
        with_cycles: bool,
        progress: Callable[[float], None],
        apart: Sequence[Branch] = (),
    ) -> Diagram:
        """Describe it and its forks, and likewise any branches that lie `apart` from them."""
        mains = [self, *apart]
        family = [each for main in mains for each in (main, *main._forks(progress))]
        along = [each[name].reshape(-1, len(each)) for each in family]
        entry = int(np.nan_to_num(np.ptp(np.hstack(along), axis=1)).argmax())
        label = self._field(self.values[0]).entries(name, self.u[:, 0].copy())[0][entry]
        pieces, marks, bands = list[BranchPiece](), list[Landmark](), list[Envelope]()
        for branch, values in zip(family, along, strict=True):
            pieces += branch._pieces(values[entry])
            for at, point in zip(branch._places, branch.points, strict=True):
                if branch in mains or point.kind != "branch":
                    marks.append(Landmark(point.kind, point.value, values[entry, at], point.period))
            for cycles in branch._simulated(progress) if with_cycles else ():
                if len(cycles) > 1:
                    bands.append(envelope([branch._swing(c, name, entry) for c in cycles], marks))
        low, high = sorted(self._curve.span)
        notes = tuple(dict.fromkeys(note for each in family for note in each.notes))
        is_log = self._curve.is_logarithmic
        return Diagram(self.input, label, (low, high), is_log, pieces, marks, bands, notes)

    def _pieces(self, heights: FloatArray) -> list[BranchPiece]:
        """Split it where stability changes. A bifurcation ends one piece and starts the next."""
        is_calm = np.array([not each.unstable for each in self._track.stations])
        is_calm[self._places] = False
        holds = is_calm[1:] | is_calm[:-1]
        cuts = [0, *(np.flatnonzero(np.diff(holds)) + 1), len(holds)]
        return [
            BranchPiece(
                self.values[first : last + 1], heights[first : last + 1], bool(holds[first])
            )
            for first, last in itertools.pairwise(cuts)
            if last > first
        ]

    def _swing(self, cycle: Cycle, name: str, entry: int) -> tuple[float, float, float]:
        value, states = cycle
        heights = self._field(value).read_rows(name, states).reshape(-1, len(states))[entry]
        return value, heights.min(), heights.max()

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        names = self._problem.core.states.names[:_MOST_SHOWN]
        places = [0, *self._places, len(self) - 1]
        kinds = ["start", *(point.kind for point in self.points), "end"]
        rows = []
        for at, kind in zip(places, kinds, strict=True):
            then = "stable" if self.stable[min(at + 1, len(self) - 1)] else "unstable"
            states = [f"{x:.6g}" for x in self.u[: len(names), at]]
            rows.append([kind, f"{self.values[at]:.9g}", *states, "" if kind == "end" else then])
        title = f"A branch of equilibria along {self.input}, with {len(self):,} points"
        return title, ["", self.input, *names, "then"], rows

    def _plain(self) -> dict[str, Any]:
        curve, stations = self._curve, self._track.stations
        return {
            "model": self._problem.core,
            "params": self._problem.params,
            "options": plain_options(self._problem.options),
            "field": plain_field(curve.field),
            "curve": {
                **{name: getattr(curve, name) for name in _CURVE_FIELDS},
                "laws": tuple(curve.laws),
            },
            "stations": [(each.x, each.tangent, each.eigenvalues) for each in stations],
            "crossings": [
                (c.kind, at, c.frequency, c.multiplicity)
                for at, c in zip(self._places, self._track.crossings, strict=True)
            ],
            "notes": self.notes,
        }

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        core, params = data["model"], data["params"]
        options = options_from_plain(core, data["options"])
        curve = Curve(field_from_plain(core, data["field"]), **data["curve"])
        curve = replace(curve, laws=Laws(*curve.laws))
        stations = [Station(curve, *fields) for fields in data["stations"]]
        crossings = [Crossing(kind, stations[at], *rest) for kind, at, *rest in data["crossings"]]
        problem = Problem(core, options.t0, params, options)
        return cls(problem, Track(stations, crossings, list(data["notes"])))


def branch(core: Core, name: Any, span: Any, params: Any, options: Mapping[str, Any]) -> Branch:
    problem = pose_rest(core, params, options)
    position, ends = read_entry(core.inputs, name), read_range(span, f"the range of {name!r}")
    with closing(Progress("following")) as progress:
        return Branch(problem, tracing.trace(problem, position, ends, progress))
