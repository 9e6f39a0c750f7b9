"""Pickles hold plain data and a version number, and name nothing of ours but `restore`.

Plain data is what Python, NumPy and SciPy define, and other `Stored` objects. So classes and
modules may move or change, and what users stored still opens.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, Self

FORMAT = 2
"""Raise it whenever the data of a kind changes, and have `restore` upgrade the older ones.
Format 1 had no number: see `migrations`."""

# The module of each kind, which is the name of its class. A stored kind keeps its name for ever.
_MODULES = {
    "Core": "core",
    "Model": "model",
    "Solution": "solution",
    "Fit": "fitting.model_fit",
    "Profile": "fitting.profiles",
    "Likelihood": "fitting.likelihood",
    "Branch": "dynamics.branch",
    "Bifurcation": "dynamics.branch",
    "Equilibrium": "dynamics.equilibrium",
    "PetabProblem": "fitting.petab.problem",
    "PetabFit": "fitting.petab.problem",
    "TimeProfile": "profiling.time_profile",
    "Runs": "study.runs",
    "DerivativeCheck": "study.derivatives",
}


class Stored(ABC):
    """Something that users may pickle. A subclass needs a row in `_MODULES`."""

    __slots__ = ()

    @abstractmethod
    def _plain(self) -> dict[str, Any]:
        """Return all that `_from_plain` needs, as plain data."""

    @classmethod
    @abstractmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self: ...

    def __reduce__(self) -> tuple[Any, ...]:
        kind = next(base.__name__ for base in type(self).__mro__ if base.__name__ in _MODULES)
        return restore, (kind, FORMAT, self._plain())


def restore(kind: str, version: int, data: dict[str, Any]) -> Any:
    """Make an object again. Pickles call this, so its name and module never change."""
    if version > FORMAT or kind not in _MODULES:
        raise ValueError(
            f"this {kind} was stored by a newer diffsl-lab, in format {version}: upgrade to open it"
        )
    return kind_named(kind)._from_plain(data)


def kind_named(kind: str) -> Any:
    return getattr(import_module(f"diffsl_lab.{_MODULES[kind]}"), kind)
