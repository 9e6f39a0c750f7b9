"""Reference problems with trusted answers, for tests and benchmarks. README.md has the credits."""

import json
import re
from functools import cache
from pathlib import Path

from benchmarks.problems import answers, batteries
from benchmarks.problems.problem import Problem

SMALL = (
    "robertson",
    "robertson_dae",
    "lotka_volterra",
    "van_der_pol",
    "hires",
    "pollution",
    "transistor_amplifier",
    "bouncing_ball",
    "pk_dosing",
)
BATTERIES = tuple(batteries.MODELS)
SCALED = (
    "robertson_groups(1000)",
    "heat1d(1000)",
    "heat2d(30)",
    "heat2d(100)",
    "brusselator2d(32)",
    "foodweb(20)",
    "neural_ode(16)",
    "neural_ode(64)",
)
ALL = SMALL + BATTERIES + SCALED


@cache
def load(name):
    """Return a problem by name. The scalable ones take any size: `heat1d(50)`."""
    if name in BATTERIES:
        return batteries.load(name)
    if scaled := re.fullmatch(r"(\w+)\((\d+)\)", name):
        return answers.FAMILIES[scaled[1]](int(scaled[2]))
    path = Path(__file__).with_name(f"{name}.ds")
    record = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    return Problem.from_record(name, path.read_text(encoding="utf-8"), record)


__all__ = ["ALL", "BATTERIES", "SCALED", "SMALL", "Problem", "load"]
