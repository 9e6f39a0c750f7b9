"""A model with its answer, and how far a result is from it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Problem:
    """`y` is [output, time] and `sens` is [input, output, time], or None."""

    name: str
    source: str
    params: np.ndarray
    t_eval: np.ndarray
    atol_scale: float
    y: np.ndarray | None = None
    sens: np.ndarray | None = None
    digits: int = 10

    @classmethod
    def from_record(cls, name, source, record):
        arrays = {k: np.array(record[k], float) for k in ("params", "t_eval", "y")}
        sens = np.array(record["sens"], float) if "sens" in record else None
        scale, digits = record["atol_scale"], record["digits"]
        return cls(name, source, atol_scale=scale, sens=sens, digits=digits, **arrays)

    def tolerances(self, rtol):
        return {"rtol": rtol, "atol": rtol * self.atol_scale}

    def error(self, y):
        """Return the largest error in `y`: relative, or absolute below `atol_scale`."""
        if np.shape(y) != self.y.shape:
            return np.inf
        return _largest(np.abs(y - self.y) / (np.abs(self.y) + self.atol_scale))

    def sens_error(self, sens):
        """Return the largest error in `sens`, each relative to the largest entry of its row.

        A row that is zero, or next to it, has no scale of its own: it is measured against a
        millionth of the largest entry for its input.
        """
        if np.shape(sens) != self.sens.shape:
            return np.inf
        rows = np.abs(self.sens).max(axis=2, keepdims=True)
        floor = 1e-6 * rows.max(axis=1, keepdims=True)
        scale = np.where(rows > 1e-6 * floor, rows, np.where(floor > 0, floor, 1))
        return _largest(np.abs(sens - self.sens) / scale)

    def gradient_error(self, gradient):
        """Return the error in the gradient of `y.sum()`, relative to its largest entry."""
        exact = self.sens.sum(axis=(1, 2))
        return _largest(np.abs(gradient - exact) / np.abs(exact).max())


def _largest(errors):
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
