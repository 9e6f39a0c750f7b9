"""From the arguments of `Model.fit` to a likelihood, and on to its optimum."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.core import Core
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting import optimiser
from diffsl_lab.fitting.designs import Arm, is_known_header, read_by, read_design
from diffsl_lab.fitting.estimates import confidence_level
from diffsl_lab.fitting.inputs import Choices, choose_unknowns
from diffsl_lab.fitting.likelihood import Likelihood, Trial
from diffsl_lab.fitting.model_fit import Fit
from diffsl_lab.fitting.observations import Column, read_columns
from diffsl_lab.fitting.optimiser import Optimum
from diffsl_lab.fitting.sheets import read_sheet
from diffsl_lab.fitting.studies import Study
from diffsl_lab.fitting.unknowns import Unknowns, generator

_TOO_SMALL = (
    "The likelihood changes with `atol`, as relative errors give weight to predictions that are "
    "too small for it. Pass an `atol` well below the smallest."
)
_UNCHECKED = (
    "Relative errors give weight to predictions that may be too small for `atol`, and with a "
    "smaller one the likelihood has no value: {}"
)


def fit(
    core: Core,
    t: Any,
    observed: Any,
    params: Any,
    *,
    free: Iterable[str] | None,
    weights: Any,
    bounds: Any,
    log: Any,
    level: Any,
    by: Any,
    each: Any,
    error: Any,
    starts: Any,
    seed: Any,
    executor: Any,
    options: dict[str, Any],
) -> Fit:
    core.check_complete("fitted")
    level, by = confidence_level(level), read_by(by)
    own_params = {}
    if isinstance(params, Mapping):  # As `Fit.params` gives those of `each`.
        own_params = {name: x for name, x in params.items() if isinstance(x, Mapping)}
        params = {name: x for name, x in params.items() if name not in own_params}
    base = core.params(params)
    sheet = read_sheet(t, observed, weights, partial(is_known_header, core, by))
    design = read_design(core, sheet, by, base, options)
    columns = read_columns(core, design.sheet, error, design.is_observation)
    measured = np.concatenate([column.rows for column in columns])
    arms = [arm for arm in design.arms if np.isin(arm.rows, measured).any()]
    notes = design.notes + list(_constant_states(core, columns, arms))
    choices = Choices(free, each, bounds, log, own_params)
    unknowns, sources = choose_unknowns(core, design._replace(arms=arms), choices)
    study = Study(core, base, sheet.times, columns, arms, sources)
    points = None
    if starts is not None and (count := arguments.whole(starts, "starts", 1)) > 1:
        points = np.vstack([unknowns.start, unknowns.scattered(count - 1, generator(seed))])
    if error is None:
        likelihood = study.least_squares()
        optimum = optimiser.minimise(likelihood, unknowns, points, executor)
        result = Fit(study, likelihood, unknowns, optimum, level, notes)
    else:
        rough = optimiser.minimise(study.rough_squares(), unknowns, points, executor)
        result = _refine(study, unknowns, rough, level, executor, notes)
    result._warn(stacklevel=4)
    return result


def _constant_states(core: Core, columns: list[Column], arms: list[Arm]) -> Iterator[str]:
    """Note each constant column of a state: it may be meant as the start, as it is in a sweep."""
    if len(columns) == 1:
        return
    for column in columns:
        if core.states.find(column.header) is not None:
            parts = [column.values[np.isin(column.rows, arm.rows)] for arm in arms]
            if all(len(part) > 2 and not np.ptp(part) for part in parts) and column.values.any():
                yield (
                    f"The column {column.header!r} never changes within an experiment, but is "
                    "fitted as measurements. To set where that state starts, make that an input."
                )


def _refine(
    study: Study, inputs: Unknowns, rough: Optimum, level: float, executor: Any, earlier: list[str]
) -> Fit:
    """Go from least squares to the error models. From afar, noise would explain everything."""
    study, predicted, notes = study.without_certain_zeros(rough.trial.predictions.values)
    likelihood, sizes = study.with_error_models(predicted)
    unknowns = inputs.starting_at(rough.trial.values).joined(sizes)
    if rough.was_interrupted:
        optimum = rough._replace(trial=likelihood.trial(unknowns.start))
    else:
        points = np.array([np.append(end, sizes.start) for end in rough.ends])
        try:
            optimum = optimiser.minimise(
                likelihood, unknowns, points if len(points) else None, executor, is_near=True
            )
        except SolveError as error:
            advice = 'Predictions must be positive for "log" errors, and not 0 for "proportional".'
            raise SolveError(f"{error} {advice}", error.t, error.solution) from None
        notes += _notes_on_atol(study, likelihood, optimum.trial)
    return Fit(study, likelihood, unknowns, optimum, level, earlier + notes)


def _notes_on_atol(study: Study, likelihood: Likelihood, trial: Trial) -> list[str]:
    """Say so if the likelihood moves when the solves are repeated with a far smaller `atol`.

    Noise that follows the prediction makes the tiniest ones count, which may have no right digit.
    """
    predicted = trial.predictions.values
    if not any(
        column.error in ("log", "proportional") and abs(own).min() < 1e-4 * abs(own).max()
        for column, own in zip(study.columns, study.split(predicted), strict=True)
    ):
        return []
    arms = [
        arm._replace(options=arm.options | {"atol": 1e-4 * each.problem.options.atol})
        for arm, each in zip(study.arms, likelihood.experiments, strict=True)
    ]
    try:
        finer = study._replace(arms=arms).with_error_models(predicted)[0].trial(trial.values)
    except SolveError as error:  # A prediction has become 0, or the steps have run out.
        return [_UNCHECKED.format(error)]
    # The residuals count too, as their changes may cancel in the likelihood by chance.
    moved = float(np.square(finer.residuals - trial.residuals).sum()) / 2
    return [] if max(abs(finer.nllh - trial.nllh), moved) < 0.1 else [_TOO_SMALL]
