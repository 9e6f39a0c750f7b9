"""Sample a solve twice: for the share of each part, and then for the lines within the model's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Self

from diffsl_lab.arrays import IntArray
from diffsl_lab.native import Ints
from diffsl_lab.phrases import counted
from diffsl_lab.profiling.marks import MarkedCode
from diffsl_lab.profiling.sampling import sampling
from diffsl_lab.request import Problem
from diffsl_lab.solver.host.observed import Activity, ObservedSolver
from diffsl_lab.solver.results import Trajectory
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report

_PARTS = {
    "model": Activity.VALUE,
    "jacobian": Activity.JACOBIAN,
    "derivatives": Activity.SWEEP,
    "bounds": Activity.BOUNDS,
    "linear algebra": Activity.ALGEBRA,
    "stepper": Activity.STEPPER,
    "python": Activity.PYTHON,
}
_ENOUGH_SAMPLES = 3000
_MOST_SECONDS_REPEATING = 3.0
_MOST_LINES_LISTED = 15


@dataclass(frozen=True, repr=False)
class TimeProfile(Report, Stored):
    """Where the time of a solve goes. It shows as a table.

    Attributes
    ----------
    lines
        The share of each line of the source that has code, by number. They add up to that of
        "model".
    parts
        The shares, which add up to 1, of "model", "jacobian", "derivatives", "bounds",
        "linear algebra", "stepper" and "python".
    seconds
        How long the quickest solve took.
    notes
        What is easy to miss, such as that the solve failed.
    """

    lines: dict[int, float]
    parts: dict[str, float]
    seconds: float
    notes: tuple[str, ...]
    _solves: int
    _samples: int
    _source: str

    @property
    def method(self) -> str:
        """How this was measured."""
        error = 100 / math.sqrt(self._samples)
        return (
            f"Measured by sampling. While the optimised code solved"
            f" {counted(self._solves, 'time')}, a second thread looked {self._samples:,} times at"
            f" which part was at work, so each share is good to about"
            f" {error:.1g} in 100 on a quiet machine. The model's share was"
            " divided among its lines in a second run, of a copy of its code that notes each line"
            " as it comes to it. Work that several lines need counts for the first."
        )

    def _plain(self) -> dict[str, Any]:
        return {name.removeprefix("_"): value for name, value in asdict(self).items()}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(*(data[field.name.removeprefix("_")] for field in fields(cls)))

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        text = self._source.split("\n")
        ranked = sorted(self.lines, key=self.lines.__getitem__, reverse=True)
        listed, rest = sorted(ranked[:_MOST_LINES_LISTED]), ranked[_MOST_LINES_LISTED:]
        rows = [("model", self.parts["model"])]
        for line in listed:
            quoted = " ".join(text[line - 1][:200].split())
            cut = quoted if len(quoted) <= 60 else f"{quoted[:57]}..."
            rows.append((f"  line {line}: {cut}", self.lines[line]))
        if rest:
            rows.append((f"  {len(rest):,} other lines", sum(self.lines[line] for line in rest)))
        rows += [(part, share) for part, share in self.parts.items() if share and part != "model"]
        title = f"A solve takes {1e3 * self.seconds:,.3g} ms. From {self._samples:,} samples:"
        return title, ["", "share"], [(name, f"{share:.1%}") for name, share in rows]


class _Samples(NamedTuple):
    counts: IntArray
    seconds: list[float]
    last: Trajectory


def profile(
    problem: Problem, progress: Callable[[float], None] | None = None, patience: float = math.inf
) -> TimeProfile:
    """Profile a solve, or as much of it as takes `patience` seconds."""
    core = problem.core
    core.check_complete("profiled")
    if not core.compiled.is_native:
        raise ValueError('a profile is of machine code: compile without backend="interpreter"')
    solver = ObservedSolver(core.compiled)
    solver.solve(problem.times, problem.params, problem.options._replace(max_steps=1))  # Compile.
    repeat = partial(_repeat, solver, problem, progress, patience)
    whole = repeat(solver.word, len(Activity))
    marked = MarkedCode(core.compiled, solver.entries)
    solver.divert(marked.pointers)
    inside = repeat(marked.word, len(marked.shares)).counts.tolist()

    total = int(whole.counts.sum())
    parts = {name: int(whole.counts[activity]) / total for name, activity in _PARTS.items()}
    lines: defaultdict[int, float] = defaultdict(float)
    each_sample = parts["model"] / max(sum(inside[1:]), 1)
    for count, shares in zip(inside, marked.shares, strict=True):
        for line, share in shares.items():
            lines[line] += each_sample * count * share
    return TimeProfile(
        dict(sorted(lines.items())),
        parts,
        min(whole.seconds),
        _notes(whole.last, marked, any(inside[1:]) or not parts["model"]),
        len(whole.seconds),
        total,
        core.checked.module.source.text,
    )


def _repeat(
    solver: ObservedSolver,
    problem: Problem,
    progress: Callable[[float], None] | None,
    patience: float,
    word: Ints,
    values: int,
) -> _Samples:
    """Solve until `word` has been sampled enough."""
    started, gave_up, seconds = perf_counter(), False, list[float]()

    def watch(done: float) -> None:
        nonlocal gave_up
        if gave_up := perf_counter() > began + patience:
            raise KeyboardInterrupt
        if progress:
            progress(done)

    options, look_at = problem.options._replace(progress=watch), started
    with sampling(word, values) as counts:
        while True:
            began = perf_counter()
            last = solver.solve(problem.times, problem.params, options)
            seconds.append((now := perf_counter()) - began)
            if last.interrupted and not gave_up:
                raise KeyboardInterrupt
            if now > look_at:  # Adding up the counts takes as long as a small solve.
                found, look_at = counts.sum(), now + 0.02
                if found >= _ENOUGH_SAMPLES or (found and now > started + _MOST_SECONDS_REPEATING):
                    return _Samples(counts.copy(), seconds, last)


def _notes(last: Trajectory, marked: MarkedCode, is_divided: bool) -> tuple[str, ...]:
    notes = []
    if last.failure:
        notes.append(f"This is the profile of a solve that failed. {last.failure.message}")
    if last.interrupted:
        notes.append("The solve was cut short, so this is the profile of its beginning.")
    if shared := {line for shares in marked.shares if len(shares) > 1 for line in shares}:
        notes.append(
            f"{len(shared):,} lines, from line {min(shared)} on, share loops with others of the"
            " same form. Such a loop's time is divided by the entries that each line computes."
        )
    if not is_divided:
        notes.append("The model's share is too small to divide among its lines.")
    return tuple(notes)
