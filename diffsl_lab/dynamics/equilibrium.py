"""The result of `Model.steady_state`, and each of those of `Model.equilibria`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics import spectrum
from diffsl_lab.dynamics.derivatives import derivatives, with_dormant_forcing
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.jumps import field_from_plain, plain_field
from diffsl_lab.dynamics.laws import Laws
from diffsl_lab.dynamics.rest import ATOL, RTOL, Rest, find_rest, refined
from diffsl_lab.dynamics.roots import Root
from diffsl_lab.entries import Entries
from diffsl_lab.phrases import abridged
from diffsl_lab.progress import Progress
from diffsl_lab.request import Problem, check_options
from diffsl_lab.request.options import options_from_plain, plain_options
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report

if TYPE_CHECKING:
    from pandas import DataFrame

_OPTIONS = ("t0", "u0", "rtol", "atol", "method", "max_step", "max_steps")
_MOST_SHOWN = 6
_HELD = "it is held on a jump of `F`, whose two sides balance; `F` as written may not be 0 there"
_UNSTABLE = (
    "the least disturbance would lead away. The motion stays only because what would grow is "
    "exactly zero, by symmetry or by having fallen below `atol`"
)
_TWO_FACED = (
    "`F` has a jump or a kink here, so the eigenvalues and derivatives hold on one side at most, "
    "and do not decide whether it is stable"
)
_TIMED = "an output goes on changing with `t`, and is read at t = {:.6g}"


class Equilibrium(Report, Stored):
    """A state at which F is zero. It may be passed as `u0`.

    Attributes
    ----------
    u
        The state.
    eigenvalues
        Those of the motion nearby, rightmost first, without the zeros of conserved totals or the
        infinite ones of constraints. A model of over 200 states has only the rightmost few.
    stable
        Whether they all have negative real parts. If the rightmost is on the imaginary axis, which
        decides nothing, it says whether the model was seen to go there.
    kind
        "node", "focus", "saddle", "centre", or "degenerate" if an eigenvalue is zero. It is
        "unknown" if the eigenvalues could not be found, and they are then NaN.
    notes
        What is easy to miss, such as that it lies on a jump of `F`.
    """

    def __init__(self, rest: Rest, notes: tuple[str, ...] = ()) -> None:
        self._rest, self._field = rest, rest.root.field
        self._derivatives: dict[int, FloatArray] = {}
        self.u: FloatArray = rest.u.copy()
        self.eigenvalues = rest.root.eigenvalues.copy()
        self.kind = spectrum.classify(self.eigenvalues)
        rightmost = self.eigenvalues.real.max(initial=-np.inf)
        is_decided = rightmost < 0 and not rest.root.is_two_faced
        self.stable = bool(is_decided or (not rightmost > 0 and rest.was_approached))
        self.notes = notes

    @property
    def params(self) -> dict[str, Any]:
        """The inputs, by name."""
        return self._field.core.named_params(self._field.params)

    def __getitem__(self, name: str) -> Any:
        """Return any state, output, tensor or label: a number, or an array."""
        return _plain_number(self._field.read(name, self._rest.u))

    def sensitivity(self, output: str, input: str) -> Any:
        """Return the derivative of any state, output, tensor or label by an input.

        It includes the change in conserved totals, where the initial state depends on the input.
        The axes of a vector input come first, then those of the output.
        """
        field, inputs = self._field, self._field.core.inputs
        positions = inputs.positions(input)
        wanted = positions.ravel().tolist()
        if missing := [at for at in wanted if at not in self._derivatives]:
            found = derivatives(with_dormant_forcing(self._rest, missing), missing)
            self._derivatives.update(zip(missing, found.T, strict=True))
        slopes = []
        for at in wanted:
            if not np.isfinite(self._derivatives[at]).all():
                raise ValueError(
                    f"this equilibrium has no derivative by {inputs.names[at]!r}: an eigenvalue is "
                    "zero, or the input starts a leak from a conserved total, or a forcing in time"
                )
            direction = np.zeros(inputs.count)
            direction[at] = 1
            slopes.append(field.read(output, self._rest.u, (self._derivatives[at], direction)))
        return _plain_number(np.array(slopes).reshape(positions.shape + slopes[0].shape))

    def to_dataframe(self, names: str | Iterable[str] | None = None) -> DataFrame:
        """Return a pandas table with the `value` of each state, or of each entry of `names`."""
        import pandas as pd

        headers, values = self._field.entries(names, self._rest.u)
        return pd.DataFrame({"value": values}, pd.Index(headers, name="name"))

    def _as_start(self, names: Sequence[str]) -> FloatArray | dict[str, float]:
        """Return it as `u0` for a model with these states: by name, if they are not its own."""
        own = self._field.core.states.names
        return self.u if list(own) == list(names) else dict(zip(own, self.u.tolist(), strict=True))

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        rows = zip(self._field.core.states.names, self.u, strict=True)
        title = f"{describe(self).capitalize()}; eigenvalues: {show_spectrum(self.eigenvalues)}"
        return title, ["state", "value"], [[name, f"{value:.8g}"] for name, value in rows]

    def _plain(self) -> dict[str, Any]:
        rest, root = self._rest, self._rest.root
        return {
            "model": root.field.core,
            "field": plain_field(root.field),
            "options": plain_options(rest.problem.options),
            "end": rest.problem.end,
            "path": [(field.t, field.mode, u) for field, u in rest.path],
            "is_smooth": rest.is_smooth,
            "is_reached": rest.is_reached,
            "notes": self.notes,
            "is_multiple": root.is_multiple,
            "u": root.u,
            "sizes": root.sizes,
            "laws": tuple(root.laws),
            "eigenvalues": root.eigenvalues,
        }

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        field = field_from_plain(data["model"], data["field"])
        core, params = field.core, field.params
        laws = Laws(*data["laws"])
        root = Root(field, laws, data["u"], data["sizes"], data["is_multiple"], data["eigenvalues"])
        options = options_from_plain(core, data["options"])
        path = tuple((VectorField(core, params, t, mode), u) for t, mode, u in data["path"])
        problem = Problem(core, np.array([data["end"]]), params, options)
        return cls(Rest(root, problem, path, data["is_smooth"], data["is_reached"]), data["notes"])


def pose_rest(core: Core, params: Any, options: Mapping[str, Any]) -> Problem:
    """Check the arguments of a search for equilibria."""
    core.check_complete("solved")
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise TypeError(arguments.unknown_name(unknown[0], "option for an equilibrium", _OPTIONS))
    checked = check_options(core, {"rtol": RTOL, "atol": ATOL, **options})
    return Problem(core, checked.t0, core.params(params), checked)


def read_range(given: Any, name: str) -> tuple[float, float]:
    ends = arguments.reals(given, name)
    if ends.shape != (2,) or not np.isfinite(ends[1] - ends[0]) or ends[0] == ends[1]:
        raise ValueError(f"{name} must be two different finite numbers, not {given!r}")
    return float(ends[0]), float(ends[1])


def read_entry(entries: Entries, name: Any) -> int:
    """Return the position of a single input or state."""
    if (at := entries.positions(name)).size != 1:
        example = entries.names[at.flat[0]]
        raise ValueError(f"{name!r} has {at.size} entries: choose one, such as {example!r}")
    return int(at.item())


def steady_state(core: Core, params: Any, options: Mapping[str, Any]) -> Equilibrium:
    problem = pose_rest(core, params, options)
    with closing(Progress("settling")) as progress:
        rest, doubts = refined(find_rest(problem, progress), progress)
    is_unstable = bool(rest.root.eigenvalues.real.max(initial=0) > 0)
    notes = {
        _UNSTABLE: is_unstable,
        _TIMED.format(rest.root.field.t): _outputs_move(rest),
    }
    applying = tuple(note for note, applies in notes.items() if applies)
    return Equilibrium(rest, doubts + applying + _notes_on_jumps(rest.root))


def _outputs_move(rest: Rest) -> bool:
    field, core = rest.root.field, rest.root.field.core
    if core.outputs is core.states or not core.compiled.depends_on("out", "time"):
        return False
    now, *later = (
        core.points.value("out", then.point(rest.u))
        for then in [field, *field.later(rest.problem.end - rest.problem.options.t0)]
    )
    return not np.allclose(later, now, rtol=1e-9, atol=np.min(rest.problem.options.atol))


def _notes_on_jumps(root: Root) -> tuple[str, ...]:
    if root.field.pulls:
        return (_HELD,)
    return (_TWO_FACED,) if root.is_two_faced else ()


def found_by_search(root: Root, problem: Problem, notes: tuple[str, ...] = ()) -> Equilibrium:
    """Wrap a root that has the totals of the start of `problem`."""
    first = VectorField(problem.core, root.field.params, problem.options.t0)
    path = ((first, first.start(problem.options.u0)),)
    posed = problem._replace(params=root.field.params)
    rest = Rest(root, posed, path, is_smooth=True, is_reached=False)
    return Equilibrium(rest, notes + _notes_on_jumps(root))


def describe(equilibrium: Equilibrium) -> str:
    """Return such words as "stable focus"."""
    if equilibrium.kind in ("node", "focus"):
        return f"{'stable' if equilibrium.stable else 'unstable'} {equilibrium.kind}"
    if equilibrium.kind in ("saddle", "centre"):
        return equilibrium.kind
    return "degenerate equilibrium" if equilibrium.kind == "degenerate" else "equilibrium"


def show_spectrum(eigenvalues: spectrum.Spectrum) -> str:
    """Return such text as "-0.5 ± 2i, -3"."""
    if np.isnan(eigenvalues).any():
        return "unknown"
    parts = [
        f"{z.real:.4g} ± {z.imag:.4g}i" if z.imag else f"{z.real:.4g}"
        for z in eigenvalues[eigenvalues.imag >= 0][: _MOST_SHOWN + 1]
    ]
    return abridged(parts[:_MOST_SHOWN], len(parts)) or "none"


def _plain_number(value: FloatArray) -> Any:
    return value if value.ndim else float(value)
