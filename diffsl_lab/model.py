"""A compiled model, and the two ways to make one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from diffsl_lab import arguments, solution
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Build, Core, Recipe
from diffsl_lab.errors import ModelWarning
from diffsl_lab.importing import read_model
from diffsl_lab.request import pose
from diffsl_lab.request.options import DEFAULTS
from diffsl_lab.solution import Solution
from diffsl_lab.stored import Stored
from diffsl_lab.syntax.ast import Module

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from scipy.sparse import csr_array

    from diffsl_lab.dynamics.branch import Branch
    from diffsl_lab.dynamics.equilibrium import Equilibrium
    from diffsl_lab.fitting.model_fit import Fit
    from diffsl_lab.fitting.petab.problem import PetabProblem
    from diffsl_lab.profiling import TimeProfile
    from diffsl_lab.stages.layouts import TensorLayout
    from diffsl_lab.study.derivatives import DerivativeCheck
    from diffsl_lab.study.runs import Runs

Named = ArrayLike | Mapping[str, ArrayLike]
Backend = Literal["llvm", "interpreter"]


def compile(
    source: str,
    *,
    data: Mapping[str, Any] | None = None,
    threads: int | None = None,
    backend: Backend = "llvm",
) -> Model:
    """Compile DiffSL text.

    Parameters
    ----------
    source
        The model's text.
    data
        The values of its `{{placeholders}}`, by name. They are copied.
    threads
        The most threads to use. By default large models use every core, up to 8, and small ones
        one. Results do not depend on it.
    backend
        "interpreter" evaluates the model with NumPy in place of machine code, far more slowly.

    Raises
    ------
    CompileError
        With the line of each fault, and a hint.
    """
    if not isinstance(source, str):
        kind = type(source).__name__
        raise TypeError(f"source must be the model's text, not {kind}; `load` reads a file")
    return _compile(Recipe(source, "<model>", data, threads, backend))


def load(
    path: str | os.PathLike[str],
    *,
    data: Mapping[str, Any] | None = None,
    threads: int | None = None,
    backend: Backend = "llvm",
) -> Model:
    """Compile the DiffSL or SBML file at `path`. The options are those of `compile`."""
    return _compile(Recipe(*read_model(path), data, threads, backend))


def load_petab(path: str | os.PathLike[str]) -> PetabProblem:
    """Compile the PEtab problem whose YAML file is at `path`: a model, its data and its noise."""
    from diffsl_lab.fitting.petab.problem import load_petab

    return load_petab(path)


def _compile(recipe: Recipe) -> Model:
    core = Core(recipe)
    for warning in core.checked.warnings:
        warnings.warn(str(warning).removeprefix("warning: "), ModelWarning, stacklevel=3)
    return Model(core)


class Model(Stored):
    """The system `M du/dt = F(u, p, t)`, made by `compile` or `load`.

    A model is immutable, can be pickled, and is safe to use from several threads at once.

    Wherever a method takes `params`, that is None for the defaults, a mapping of some or all of
    the inputs' names, or the flat vector in the order of `param_names`. `N` is the mode.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(self, core: Core) -> None:
        self._core = core

    def _plain(self) -> dict[str, Any]:
        return {"model": self._core}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(data["model"])

    def __repr__(self) -> str:
        core = self._core
        sizes = f"inputs: {core.inputs.count}, outputs: {core.outputs.count}"
        return f"<Model: states: {core.states.count}, {sizes}>"

    @property
    def params(self) -> dict[str, Any]:
        """Each input's default, a number or an array, in order."""
        return self._core.named_params(self._core.defaults)

    @property
    def param_names(self) -> list[str]:
        """A name for each entry of the parameter vector, such as "k" or "c[3]"."""
        return list(self._core.inputs.names)

    @property
    def state_names(self) -> list[str]:
        """A name for each entry of `u`."""
        return list(self._core.states.names)

    @property
    def output_names(self) -> list[str]:
        """A name for each row of a solution: each entry of `out`, or else each state."""
        return list(self._core.outputs.names)

    @property
    def build(self) -> Build:
        """Which tensors were compiled, which came from the cache, and the time of each stage."""
        return self._core.build

    @property
    def ast(self) -> Module:
        """The syntax tree. Its classes are for reading, and may change."""
        return self._core.checked.module

    @property
    def layouts(self) -> dict[str, TensorLayout]:
        """Each tensor's shape, layout, class and place in memory. For reading; it may change."""
        from diffsl_lab.stages.layouts import describe_layouts

        return describe_layouts(self._core)

    def ir(
        self,
        name: str = "F",
        stage: Literal["loops", "llvm", "optimized", "asm"] = "llvm",
        target: str | None = None,
        *,
        derivative: Literal["jvp", "vjp", "jacobian"] | None = None,
    ) -> str:
        """Return the code that computes a tensor. The text is for reading, and may change.

        Parameters
        ----------
        name
            A tensor; "solver" for the solver itself; or "sweep" for the kernel that a GPU runs.
        stage
            Our loop IR, LLVM IR as we write it or as LLVM leaves it, or assembly.
        target
            "aarch64", "riscv64", "wasm32", "nvptx64", "x86_64", a triple, or None for this machine.
        derivative
            Show the tensor's part in a derivative instead.
        """
        from diffsl_lab.stages.listings import listing

        return listing(self._core, name, stage, target, derivative).text

    def profile(self, t: ArrayLike, params: Named | None = None, **options: Any) -> TimeProfile:
        """Measure where the time of a solve goes. The arguments are those of `solve`.

        The result shows as a table. Its `lines` maps lines of the source to their shares, its
        `parts` has those of the Jacobian, the linear algebra and the stepper, and its `method`
        says how they were measured. It takes about a second, or two solves if that is longer.
        """
        from diffsl_lab.profiling import profile

        return profile(pose(self._core, t, params, options))

    def explore(
        self, t: ArrayLike | None = None, params: Named | None = None, **options: Any
    ) -> Any:
        """Return the workbench widget, for a notebook. The arguments are those of `solve`."""
        from kernel_magics import explore

        return explore(self, t, params, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as plain DiffSL, with its placeholders filled in."""
        from diffsl_lab.syntax.unparsing import unparse

        text = unparse(self.ast)
        Path(path).write_text(text, encoding="utf-8")

    def export(
        self,
        path: str | os.PathLike[str],
        target: str | None = None,
        *,
        solver: bool = True,
        **options: Any,
    ) -> None:
        """Write the model and its solver as code that stands alone, with a C header beside it.

        The path's ending chooses LLVM IR (.ll), bitcode (.bc), assembly (.s, .ptx) or an object
        file (.o), and its stem starts the name of every function. `target` is as for `ir`.
        The `options` are those of `solve`. Without the `solver`, exporting is far quicker.
        """
        from diffsl_lab.exporting import export

        export(self._core, Path(path), target, solver, **options)

    def y0(self, params: Named | None = None, t0: float = 0.0, *, N: int = 0) -> FloatArray:
        """Return `u` as written, before algebraic states are made consistent."""
        core, mode = self._core, arguments.whole(N, "N", 0)
        return core.initial_state(core.params(params), arguments.number(t0, "t0"), mode)

    def rhs(self, t: float, u: ArrayLike, params: Named | None = None, *, N: int = 0) -> FloatArray:
        """Return `F`. `u` may hold many states, as `u[state, ...]`; the result has its shape."""
        core, states = self._core, arguments.reals(u, "u", copy=False)
        if states.ndim < 2 or len(states) != core.states.count:
            return core.points.value("rhs", core.point(t, states, params, N))
        point = core.point(t, np.zeros(len(states)), params, N)
        rows = point._replace(x=states.reshape(len(states), -1).T)
        return core.points.value("rhs", rows).T.reshape(states.shape)

    def out(self, t: float, u: ArrayLike, params: Named | None = None, *, N: int = 0) -> FloatArray:
        """Return `out`, or the state if the model has none."""
        core, point = self._core, self._core.point(t, u, params, N)
        return core.points.value("out", point) if core.compiled.size("out") else point.x.copy()

    def stop(
        self, t: float, u: ArrayLike, params: Named | None = None, *, N: int = 0
    ) -> FloatArray:
        """Return `stop`, which is empty if the model has none."""
        core, point = self._core, self._core.point(t, u, params, N)
        return core.points.value("stop", point) if core.compiled.size("stop") else np.zeros(0)

    def reset(
        self, t: float, u: ArrayLike, params: Named | None = None, *, N: int = 0
    ) -> FloatArray:
        """Return `reset`, the state after an event."""
        if not self._core.compiled.size("reset"):
            raise ValueError("the model has no `reset`")
        return self._core.points.value("reset", self._core.point(t, u, params, N))

    def jvp(
        self, t: float, u: ArrayLike, v: ArrayLike, params: Named | None = None, *, N: int = 0
    ) -> FloatArray:
        """Return dF/du · v."""
        core, point = self._core, self._core.point(t, u, params, N)
        seed = arguments.vector(v, "v", len(point.x), "states", copy=False)
        return core.points.jvp("rhs", point, seed)

    def vjp(
        self, t: float, u: ArrayLike, w: ArrayLike, params: Named | None = None, *, N: int = 0
    ) -> FloatArray:
        """Return w · dF/du."""
        core, point = self._core, self._core.point(t, u, params, N)
        seed = arguments.vector(w, "w", len(point.x), "states", copy=False)
        return core.points.vjp("rhs", point, seed)

    def jacobian(
        self,
        t: float,
        u: ArrayLike,
        params: Named | None = None,
        *,
        wrt: Literal["u", "params"] = "u",
        N: int = 0,
    ) -> csr_array:
        """Return dF/du, or dF/dp, as a SciPy sparse array."""
        arguments.choice(wrt, "wrt", ("u", "params"))
        operation = "jacobian" if wrt == "u" else "param_jacobian"
        return self._core.points.jacobian("rhs", operation, self._core.point(t, u, params, N))

    def mass(self, t: float = 0.0, params: Named | None = None, *, N: int = 0) -> csr_array:
        """Return the mass matrix as a SciPy sparse array: the identity if there is no `M`."""
        from scipy import sparse

        core = self._core
        point = core.point(t, np.zeros(core.states.count), params, N)
        if not core.compiled.size("mass"):
            return sparse.eye_array(core.states.count, format="csr")
        return core.points.jacobian("mass", "jacobian", point)

    def tensor(
        self,
        name: str,
        t: float = 0.0,
        u: ArrayLike | None = None,
        params: Named | None = None,
        *,
        N: int = 0,
    ) -> FloatArray:
        """Return any tensor or label as a dense array. `u` is `y0` unless given; `dudt` is 0."""
        core = self._core
        arguments.result_size(core.symbol(name).size, "it is too large to make dense")
        state = self.y0(params, t) if u is None else u
        return core.points.tensor(name, core.point(t, state, params, N))

    def solve(
        self,
        t: ArrayLike,
        params: Named | None = None,
        *,
        t0: float = 0.0,
        u0: Named | None = None,
        rtol: float = DEFAULTS.rtol,
        atol: Named = DEFAULTS.atol,
        method: str = DEFAULTS.method,
        sensitivities: bool | Iterable[str] = False,
        max_step: float | None = None,
        max_steps: int = DEFAULTS.max_steps,
        doses: Any = None,
        changes: Any = None,
        start: Solution | None = None,
    ) -> Solution:
        """Solve the model.

        Parameters
        ----------
        t
            The final time, or the output times. They may lead forwards or backwards from `t0`.
        params
            The inputs.
        t0
            The start time.
        u0
            The initial state, whole or by name, in place of the model's own. What it gives is
            fixed, and has no derivative by the inputs.
        rtol, atol
            Each step's error in a state x is kept under about `atol + rtol * |x|`. `atol` is a
            number, a vector, or a mapping of some states' names.
        method
            "bdf" solves anything. "tsit5", and at tight tolerances "vern9", are faster on models
            that are not stiff; "taylor" on small smooth ones, and "rodas5p" on small stiff ones.
            "auto" chooses, as it goes.
        sensitivities
            True for derivatives by every input, or a list of names.
        max_step, max_steps
            The longest step, and the most steps.
        doses
            A table with the columns `t`, `to` and `amount`, and perhaps `duration`, `every`,
            `count`, `lag` and `fraction`; or with NONMEM's.
        changes
            A table with the column `t`, and one for each input that takes new values.
        start
            A solution to go on from: from its last time, state and mode, and with any reset that
            is due there.

        Raises
        ------
        SolveError
            With the time, the likely cause, what to try, and the `solution` so far.
        """
        options: dict[str, Any] = {
            "t0": t0,
            "u0": u0,
            "rtol": rtol,
            "atol": atol,
            "method": method,
            "sensitivities": sensitivities,
            "max_step": max_step,
            "max_steps": max_steps,
        }
        if doses is not None or changes is not None or start is not None:
            options |= {"doses": doses, "changes": changes, "start": start}
        return solution.solve(pose(self._core, t, params, options))

    def gradient(
        self,
        t: ArrayLike,
        loss: Callable[[FloatArray], tuple[float, ArrayLike]],
        params: Named | None = None,
        **options: Any,
    ) -> tuple[float, FloatArray]:
        """Return a loss and its derivative by each entry of the parameter vector.

        `loss(y)` takes the outputs at the times `t`, as `y[output, time]`, and returns its value
        and its derivative by `y`. The options are those of `solve`. This is the adjoint method, so
        the cost hardly grows with the number of inputs.
        """
        problem = pose(self._core, t, params, options | {"sensitivities": False})
        value, grad, doubts = solution.gradient(problem, arguments.loss(loss))
        for doubt in doubts:
            warnings.warn(doubt, ModelWarning, stacklevel=2)
        return value, grad

    def steady_state(
        self, params: Named | None = None, u0: Named | Equilibrium | None = None, **options: Any
    ) -> Equilibrium:
        """Return the equilibrium that the model goes to from its start, exact but for rounding.

        It keeps every conserved total. The options are those of `solve` that say how to integrate,
        with tighter default tolerances.

        Raises
        ------
        SolveError
            If the model oscillates, drifts or is forced in time, and says which.
        """
        from diffsl_lab.dynamics.equilibrium import steady_state

        return steady_state(self._core, params, {"u0": u0, **options})

    def to_jax(self, t: ArrayLike, **options: Any) -> Callable[..., Any]:
        """Return `f(params, u0=None)`, which gives `y[output, time]` as a JAX function.

        It works under `jit`, `grad` and `vmap`. Both arguments are flat vectors or mappings of
        shaped arrays; further axes in front make a batch. A solve that fails gives NaN and a
        warning. The options are those of `solve`.
        """
        from diffsl_lab.bridges.batches import BatchSolver
        from diffsl_lab.bridges.jax_function import jax_function

        return jax_function(BatchSolver(self._core, t, options))

    def to_torch(self, t: ArrayLike, **options: Any) -> Callable[..., Any]:
        """Return what `to_jax` does, as a PyTorch function that works with autograd."""
        from diffsl_lab.bridges.batches import BatchSolver
        from diffsl_lab.bridges.torch_function import torch_function

        return torch_function(BatchSolver(self._core, t, options))

    def equilibria(
        self,
        box: Mapping[str, tuple[float, float]],
        params: Named | None = None,
        *,
        u0: Named | Equilibrium | None = None,
        t0: float = 0.0,
        N: int = 0,
    ) -> list[Equilibrium]:
        """Return the equilibria, stable or not, whose states lie in the ranges that `box` gives.

        States that it does not name are free. Conserved totals are those of the start. The search
        is by Newton's method from many points, so it may miss one whose basin is tiny.
        """
        from diffsl_lab.dynamics.search import equilibria

        return equilibria(self._core, box, params, N, {"u0": u0, "t0": t0})

    def branch(
        self,
        input: str,
        span: tuple[float, float],
        params: Named | None = None,
        u0: Named | Equilibrium | None = None,
        **options: Any,
    ) -> Branch:
        """Follow an equilibrium round folds as `input` goes over `span`, and locate bifurcations.

        It starts at the first value: from the equilibrium beside `u0` if there is one, stable or
        not, and otherwise from `steady_state`, whose options it takes. Ctrl-C gives what is done.
        """
        from diffsl_lab.dynamics.branch import branch

        return branch(self._core, input, span, params, {"u0": u0, **options})

    def plot_phase(
        self,
        x: str,
        y: str,
        params: Named | None = None,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
        starts: Any = None,
        ax: Axes | Figure | None = None,
        *,
        u0: Named | Equilibrium | None = None,
        t0: float = 0.0,
    ) -> Axes:
        """Draw the flow in the plane of two states, with nullclines, equilibria and separatrices.

        `starts` lists where trajectories begin, as `(x, y)` or in any form of `u0`; by default the
        model's own start. Other states are held at their start, or at `u0`, and the title says so.
        """
        from diffsl_lab.dynamics.portrait import portrait
        from diffsl_lab.plots.dynamics import plot_portrait

        options = {"u0": u0, "t0": t0}
        return plot_portrait(
            portrait(self._core, (x, y), params, (xlim, ylim), starts, options), ax
        )

    def check_derivatives(
        self,
        t: ArrayLike,
        params: Named | None = None,
        *,
        inputs: Iterable[str] | None = None,
        **options: Any,
    ) -> DerivativeCheck:
        """Compare forward sensitivities, the adjoint and finite differences of plain solves.

        The report shows as a table, and its `ok` says whether they agree. `t` is a final time or
        the times to compare at. By default up to 20 `inputs` are checked. The options are those
        of `solve`, with tighter default tolerances.
        """
        from diffsl_lab.study.derivatives import check_derivatives

        return check_derivatives(self._core, t, params, inputs, options)

    def sweep(
        self,
        t: ArrayLike,
        table: Any,
        params: Named | None = None,
        *,
        executor: Any = None,
        device: Literal["cpu", "cuda"] = "cpu",
        **options: Any,
    ) -> Runs:
        """Solve once for each row of a table of inputs, on all cores.

        A run that fails is marked, and loses no other. Ctrl-C returns the finished runs.

        Parameters
        ----------
        t
            The output times, or a final time, which stands for 101 even times from `t0` and both
            sides of each dose.
        table
            An array `[run, parameter]`; or named columns, as a mapping or a DataFrame. A column
            that names a state gives its initial value.
        params
            The inputs that named columns leave out.
        executor
            A `concurrent.futures` executor or a Dask client, to do the work in its place.
        device
            "cuda" solves a small ODE on an NVIDIA GPU, where the default method is "auto".
        options
            Those of `solve`. `doses` and `changes` may be lists, with a table for each run.
        """
        from diffsl_lab.study.sweep import sweep

        return sweep(self._core, t, table, params, executor, options, device)

    def fit(
        self,
        t: ArrayLike | str,
        observed: Any,
        params: Named | None = None,
        *,
        free: Iterable[str] | None = None,
        weights: Named | None = None,
        bounds: Mapping[str, tuple[ArrayLike | None, ArrayLike | None]] | None = None,
        log: bool | Iterable[str] = False,
        level: float = 0.95,
        by: str | Sequence[str] | None = None,
        each: Iterable[str] | None = None,
        error: str | Mapping[str, str] | None = None,
        starts: int | None = None,
        seed: int | None = 0,
        executor: Any = None,
        **options: Any,
    ) -> Fit:
        """Estimate inputs from data, by least squares or by maximum likelihood.

        Parameters
        ----------
        t
            The time of each row of data, or the name of the column that holds it. Times may
            repeat, and come in any order.
        observed
            A mapping, a DataFrame or the path of a CSV or Excel file, with a column for each
            observed output, state or tensor; or an array `[output, time]`. NaN and None are
            missing values. A column that names an input sets it, and rows may give doses.
        params
            Where the free inputs start, and the values of the rest.
        free
            The inputs to estimate; by default all that no column sets.
        weights
            What each squared residual is multiplied by, ideally one over its variance: one for
            each row, or a mapping by column. Only their ratios matter.
        bounds
            `(low, high)` by name. None is no bound.
        log
            The free inputs to estimate by their logarithms, which keeps them positive; or True.
        level
            The confidence level of the intervals.
        by
            The column, or columns, whose values split the rows into experiments.
        each
            The inputs to estimate once for each experiment.
        error
            "additive", "proportional", "combined" or "log", or a mapping of those by column.
            With it, a value such as "<0.5" counts as censored.
        starts, seed, executor
            How many starts to try, `params` and then random ones; their seed; and an executor to
            run them, as for `sweep`.
        options
            Those of `solve`.
        """
        from diffsl_lab.fitting.fit import fit

        return fit(
            self._core,
            t,
            observed,
            params,
            free=free,
            weights=weights,
            bounds=bounds,
            log=log,
            level=level,
            by=by,
            each=each,
            error=error,
            starts=starts,
            seed=seed,
            executor=executor,
            options=options,
        )
