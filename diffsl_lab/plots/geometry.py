"""Phase portraits and bifurcation diagrams as plain data, for any front end.

A path is an array `[axis, point]`, in which NaN lifts the pen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray


def rate_name(name: str) -> str:
    return f"d{name}/dt" if len(name) == 1 else f"d({name})/dt"


class Spot(NamedTuple):
    """An equilibrium, with its description and eigenvalues as text."""

    x: float
    y: float
    kind: str
    stable: bool
    description: str
    eigenvalues: str


class Portrait(NamedTuple):
    names: tuple[str, str]
    limits: FloatArray
    """[axis, end]"""
    arrows: FloatArray
    """The rows x, y, dx and dy. Each arrow is one cell of their grid long."""
    nullclines: tuple[FloatArray, FloatArray]
    equilibria: Sequence[Spot]
    incoming: Sequence[FloatArray]
    """The separatrices that lead into saddles, in the direction of time."""
    outgoing: Sequence[FloatArray]
    trajectories: Sequence[FloatArray]
    caption: str
    duration: float
    """How long a trajectory is followed, at most."""


class BranchPiece(NamedTuple):
    """A stretch of a branch."""

    x: FloatArray
    y: FloatArray
    stable: bool


class Landmark(NamedTuple):
    """A bifurcation."""

    kind: str
    x: float
    y: float
    period: float | None


class Envelope(NamedTuple):
    """The range of an oscillation."""

    x: FloatArray
    low: FloatArray
    high: FloatArray


class Diagram(NamedTuple):
    """The equilibria of what is called `name`, as an `input` runs over its `span`."""

    input: str
    name: str
    span: tuple[float, float]
    is_logarithmic: bool
    pieces: Sequence[BranchPiece]
    landmarks: Sequence[Landmark]
    bands: Sequence[Envelope]
    notes: Sequence[str]

    def heights(self) -> tuple[float, float]:
        """Return the range to show, without the tail of a branch that runs off to infinity."""
        low, high = self.span
        parts = [np.array([mark.y for mark in self.landmarks])]
        parts += [side for band in self.bands for side in (band.low, band.high)]
        for x, y, _ in self.pieces:
            # The tail is what lies within a hundredth of the range of where the branch gave up.
            ends = [end for end in (x[0], x[-1]) if self.notes and self._is_loose_end(end)]
            is_tail = np.any([abs(x - end) < 0.01 * (high - low) for end in ends], axis=0)
            is_steep = (
                np.any(is_tail)
                and not np.all(is_tail)
                and abs(y[is_tail]).max() > 2 * abs(y[~is_tail]).max()
            )
            parts.append(y[~is_tail] if is_steep else y)
        shown = np.concatenate(parts)
        shown = shown[np.isfinite(shown)]
        return (float(shown.min()), float(shown.max())) if len(shown) else (0.0, 0.0)

    def _is_loose_end(self, x: float) -> bool:
        return x not in self.span and all(mark.x != x for mark in self.landmarks)
