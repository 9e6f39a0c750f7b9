"""The time-course cases of the SBML Test Suite. Each must be right, or refused by name."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import diffsl_lab as dl
from diffsl_lab.importing.sbml import read_document
from diffsl_lab.importing.sbml.network import is_sizeless

# The refusals that docs/importing.md owns up to. Any other counts as a failure.
REFUSALS = ("has a delay", "function `delay`", "fast reactions", "random order")


class Case(NamedTuple):
    model: Path
    settings: Path
    results: Path


def find(folder):
    """Take the suite's own file names, or folders that hold `model.xml` and the like."""
    cases = {}
    for settings in sorted(folder.rglob("*settings.txt")):
        prefix = settings.name.removesuffix("settings.txt")
        pattern = f"{prefix}sbml-l[23]v?.xml" if prefix else "model.xml"
        models = sorted(settings.parent.glob(pattern))
        if models and read_settings(settings).get("duration"):
            results = settings.with_name(f"{prefix}results.csv")
            cases[settings.parent.name] = Case(models[-1], settings, results)
    return cases


def run(cases):
    verdicts = Counter()
    for name, case in cases.items():
        verdict, detail = judge(case)
        verdicts[verdict] += 1
        if detail:
            print(f"{name} {verdict}: {detail}", flush=True)
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:6} {verdict}")
    return not verdicts["wrong"] and not verdicts["failed"]


def judge(case):
    """Return a verdict, and what went amiss if anything did."""
    try:
        return check(case)
    except dl.CompileError as error:
        message = error.diagnostics[0].message
        reason = next((reason for reason in REFUSALS if reason in message), None)
        return (f"refused: {reason}", "") if reason else ("failed", message)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"


def check(case):
    settings = read_settings(case.settings)
    absolute, relative = float(settings["absolute"]), float(settings["relative"])
    start, duration = float(settings["start"]), float(settings["duration"])
    times = np.linspace(start, start + duration, int(settings["steps"]) + 1)
    solution = dl.load(case.model).solve(times, rtol=1e-10, atol=min(absolute / 1000, 1e-12))
    document = read_document(case.model.read_text(encoding="utf-8"), str(case.model))
    rows = [line.split(",") for line in case.results.read_text(encoding="utf-8").splitlines()[1:]]
    table = np.array([[float(cell) for cell in row] for row in rows if any(map(str.strip, row))])
    for name, expected in zip(listed(settings["variables"]), table.T[1:], strict=True):
        found = reported(solution, name, document.getModel(), settings)
        is_right = np.isclose(found, expected, rtol=relative, atol=absolute, equal_nan=True)
        if not is_right.all():
            at = is_right.argmin()
            return (
                "wrong",
                f"{name} is {found[at]:.9g} at t = {times[at]:g}, not {expected[at]:.9g}",
            )
    return "right", ""


def reported(solution, name, model, settings):
    """Return the value of an id: for a species, as the amount or concentration that is wanted."""
    values, species = solution[name], model.getSpecies(name)
    if species is None:
        return values
    compartment = model.getCompartment(species.getCompartment())
    if is_sizeless(compartment):
        return values
    if name in listed(settings["amount"]) and not species.getHasOnlySubstanceUnits():
        return values * solution[compartment.getId()]
    if name in listed(settings["concentration"]) and species.getHasOnlySubstanceUnits():
        return values / solution[compartment.getId()]
    return values


def read_settings(path):
    lines = (line.partition(":") for line in path.read_text(encoding="utf-8").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def listed(text):
    return re.findall(r"[^\s,]+", text)
