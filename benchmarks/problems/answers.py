"""Inputs, output times and answers for the models of `scalable.py`."""

import json
from pathlib import Path

import numpy as np

from benchmarks.problems import scalable
from benchmarks.problems.problem import Problem

_FOLDER = Path(__file__).parent


def robertson_groups(n):
    single = json.loads((_FOLDER / "robertson.json").read_text(encoding="utf-8"))
    times = np.array([0, 1e-2, 1, 1e2, 1e4, 1e6, 1e8, 1e10])
    columns = [single["t_eval"].index(t) for t in times]
    y, sens = (np.array(single[key])[..., columns].repeat(n, axis=-2) for key in ("y", "sens"))
    name, params = f"robertson_groups({n})", np.array(single["params"])
    return Problem(name, scalable.robertson_groups(n), params, times, 1e-6, y, sens)


def _diffuse(start, times):
    """Solve the heat equation's differences on the interior points of a unit interval or square.

    The sine transform diagonalises them. Returns the values [..., time], and their derivatives
    by the diffusivity at 1.
    """
    from scipy.fft import dstn, idstn

    cells = len(start) + 1
    line = -((2 * cells * np.sin(np.arange(1, cells) * np.pi / (2 * cells))) ** 2)
    exponents = (line if start.ndim == 1 else line[:, None] + line)[..., None] * times
    modes = dstn(start, type=1)[..., None] * np.exp(exponents)
    return (idstn(m, type=1, axes=range(start.ndim)) for m in (modes, exponents * modes))


def heat1d(n):
    times = np.linspace(0, 0.1, 11)
    start = np.zeros(n)
    start[n // 3 : n - n // 3] = 1
    y, sens = _diffuse(start, times)
    return Problem(f"heat1d({n})", scalable.heat1d(n), np.ones(1), times, 1e-2, y, sens[None], 12)


def heat2d(m):
    times = np.linspace(0, 0.16, 11)
    x = np.linspace(0, 1, m)[1:-1]
    inside = _diffuse(16 * np.outer(x * (1 - x), x * (1 - x)), times)
    y, sens = (np.pad(part, [(1, 1), (1, 1), (0, 0)]).reshape(m * m, -1) for part in inside)
    return Problem(f"heat2d({m})", scalable.heat2d(m), np.ones(1), times, 1e-2, y, sens[None], 12)


def recorded_path(name):
    return _FOLDER / f"{name.replace('(', '_').rstrip(')')}.npz"


def _recorded(name, source, params, end):
    """Return a problem with no closed form. It has an answer only at the sizes that were saved."""
    y = sens = None
    if recorded_path(name).exists():
        with np.load(recorded_path(name)) as saved:
            y, sens = saved["y"], saved["sens"].astype(float)
    return Problem(name, source, np.array(params), np.linspace(0, end, 11), 1.0, y, sens, 8)


def brusselator2d(m):
    return _recorded(f"brusselator2d({m})", scalable.brusselator2d(m), [1, 3.4, 0.1], 11.5)


def foodweb(m):
    return _recorded(f"foodweb({m})", scalable.foodweb(m), [50.0, 1000.0], 1.0)


def neural_ode(width):
    from scipy.integrate import solve_ivp

    count = scalable.neural_ode_nparams(width)
    params = np.random.default_rng(0).normal(size=count) / np.sqrt(width)
    layers, at = [], 0
    for rows, columns in [(width, 2), (width, width), (2, width)]:
        middle, end = at + rows * columns, at + rows * (columns + 1)
        layers.append((params[at:middle].reshape(rows, columns), params[middle:end]))
        at = end

    def with_variations(_, state):
        slope, by_state, by_params = _network(layers, state[:2])
        return np.concatenate([slope, (by_state @ state[2:].reshape(2, -1) + by_params).ravel()])

    times = np.linspace(0, 5, 11)
    start = np.concatenate([[2.0, 0.0], np.zeros(2 * count)])
    states = solve_ivp(with_variations, (0, 5), start, "DOP853", times, rtol=1e-13, atol=1e-15).y
    sens = states[2:].reshape(2, count, -1).transpose(1, 0, 2)
    name = f"neural_ode({width})"
    return Problem(name, scalable.neural_ode(width), params, times, 1.0, states[:2], sens, 11)


def _network(layers, state):
    """Return the network's output, and its derivatives by the state and by the weights."""
    inputs = [state]
    for weights, bias in layers[:-1]:
        inputs.append(np.tanh(weights @ inputs[-1] + bias))
    back, by_params = np.eye(2), []
    for (weights, _), given in zip(layers[::-1], inputs[::-1], strict=True):
        by_params = [np.multiply.outer(back, given).reshape(2, -1), back, *by_params]
        back = back @ weights * (1 if given is state else 1 - given**2)
    return layers[-1][0] @ inputs[-1] + layers[-1][1], back, np.hstack(by_params)


FAMILIES = {
    family.__name__: family
    for family in (robertson_groups, heat1d, heat2d, brusselator2d, foodweb, neural_ode)
}
