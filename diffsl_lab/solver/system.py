"""All that the solver knows of a model: function pointers, sizes and sparsity patterns.

Every function of a model has the C signature

    void code(void *data, double *frame, double t, double *x, double *y)

`data` is opaque and read-only. `frame` is the model's scratch memory for one solve: `frame_size`
doubles, zero at first, with the few `Slots` that the caller reads and writes. `x` and `y` never
overlap; `x` is only read, and all of `y` is written.

The functions, and what `x` holds:

    setup   nothing. Call it (as `value`) first, and again after writing `params` or `mode`.
    init    nothing; `y` is `u` as written.
    rhs     the state; likewise out, stop, reset and the rest. `out` is only there if defined.
    mass    du/dt; `y` is the mass matrix times it.
    switch  gives the conditions in `rhs`, `mass` and `stop` that depend on time but on no state.
    surface gives those that depend on states.
    pulse   gives the terms of `rhs` and `mass` that could hide a pulse between two steps.
    untimed is `stop`, but may leave unwritten the entries that are `TIMED`.

The operations on each:

    value      y = f(t, x)
    jacobian   y = the entries of df/dx at (t, x), in the order of its pattern (rhs and mass only)
    linearize  as `value`, and keeps the partial derivatives in the frame. They last until the next
               `value`, `jacobian` or `linearize` of any function on that frame.
    jvp        y = df/dx x + df/dp frame[param_tangent] + df/dt t, at the point of `linearize`
    vjp        y = x df/dx, frame[param_cotangent] = x df/dp and frame[time_cotangent] = x df/dt,
               likewise; `t` is ignored
    bounds     y = lower bounds of f and then upper ones, as time goes from x[0] up to x[1]. From
               x[4] come the `PARTS` of `kernels/bounds.py` for the states, a stride each: that is
               n rounded up to a multiple of 4.
    series     y = the Taylor coefficients, from order 0 to x[0], of the solution of du/dt = f + r
               through the state x[4:], where r is x[4 + stride:]. Each order fills a stride,
               and the next begins with the `nearness` of `kernels/series.py`. Only `rhs` has it.

Derivatives by `p` are total: they include every tensor between the inputs and the function.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol

from diffsl_lab.arrays import FloatArray, IntArray

Function = Literal[
    "setup", "init", "rhs", "mass", "out", "stop", "reset", "switch", "surface", "pulse", "untimed"
]
Operation = Literal["value", "jacobian", "linearize", "jvp", "vjp", "bounds", "series"]
Watchable = Literal["stop", "switch", "surface"]
Dependency = Literal["time", "params", "state", "mode"]
Entry = tuple[Function, Operation]

HIGHEST_ORDER = 27
"""Of a `series`."""
FEWEST_STATES_SHARED = 32_768
"""Shorter vectors fit one core's cache, and moving them to another costs more than it saves."""


class Flag(IntEnum):
    """What is known of an entry of `stop`, or of a condition."""

    CURVED = 1
    """It is not affine in time and the states while the conditions are held, and has `bounds`."""
    WHOLE = 2
    """Its whole part is held, and not just its sign."""
    ACTIVE = 4
    """`rhs` reads its hold."""
    DIRECTED = 8
    """It is the margin of a comparison, which is true where that is not negative."""
    MANY = 16
    """It is one of a long vector of conditions, or a whole part, and so may change very often.
    Only `rhs` rests on it."""
    TIMED = 32
    """It is one of many entries of `stop` that are the time less a fixed one, or the reverse."""
    STRICT = 64
    """It is the margin of `<` or `>`, and so lies just below the difference."""


class Sparsity(NamedTuple):
    """A square pattern by rows (CSR), with sorted and distinct columns in each row."""

    size: int
    indptr: IntArray
    indices: IntArray


class Slots(NamedTuple):
    """Where things start in a frame, in doubles."""

    team: int
    """The address of a running thread team, as a 64-bit integer; 0 runs on the calling thread."""
    mode: int
    """`N`."""
    params: int
    held: int
    """One per switch, and then one per surface. It stands in for the condition in `rhs`, `mass`
    and other conditions: in its sign or whole part, which is all they read. 0 leaves it free."""
    param_tangent: int
    param_cotangent: int
    time_cotangent: int


class Linked(Protocol):
    """Some of a model's functions, laid out over one frame. Shared between solves and threads."""

    @property
    def frame_size(self) -> int: ...

    @property
    def slots(self) -> Slots: ...

    @property
    def threads(self) -> int:
        """How many threads the kernels can use; with 1, start no team for them."""

    def pointers(self, entry: Entry) -> tuple[int, int]:
        """Return the addresses `(code, data)`, which are valid while this object lives."""

    def account(self, seconds: float) -> bool:
        """Note time spent solving, and tell whether `pointers` gives the optimised code by now.

        The faster code gives the same bits and uses the same frame, so a solve can swap it in.
        """


class WrittenOut(Protocol):
    """Some of a small model's functions as straight-line code, over a frame of their own."""

    @property
    def frame_size(self) -> int: ...

    @property
    def slots(self) -> Slots: ...

    @property
    def length(self) -> int:
        """How many instructions they have in all."""

    def function(self, entry: Entry, width: int) -> Any:
        """Return `(frame, t, x, y) -> None` for a `Binding`, to be inlined, with the kernels' bits.

        `t`, and each entry of the arrays, is `width` doubles: one for each run.
        """


class System(Protocol):
    """A compiled model."""

    @property
    def n_states(self) -> int: ...

    @property
    def n_params(self) -> int: ...

    @property
    def threads(self) -> int:
        """The most threads that a solve may use."""

    @property
    def state_names(self) -> Sequence[str]:
        """Slow for a large model: read it only to write a message."""

    @property
    def param_names(self) -> Sequence[str]: ...

    def size(self, function: Function) -> int:
        """Return the length of `y`, or 0 if the model has no such function."""

    def depends_on(self, function: Function, what: Dependency) -> bool: ...

    @property
    def has_kinks(self) -> bool:
        """Whether the Jacobian may jump as the state moves."""

    @property
    def series_cost(self) -> float:
        """A rough count of the work in one order of its `series`. Infinite if it has none."""

    @property
    def has_exponentials(self) -> bool:
        """Whether `rhs` may grow exponentially with a state."""

    @property
    def has_cusps(self) -> bool:
        """Whether `rhs` divides by the length of a vector of states, which may become zero."""

    @property
    def n_bends(self) -> int:
        """How many times the tables of time bend, in all."""

    @property
    def out_reads_surfaces(self) -> bool: ...

    def flags(self, function: Watchable) -> IntArray:
        """Return the `Flag`s of each entry."""

    def describe(self, function: Literal["switch", "surface"], index: int) -> str:
        """Quote the call that a condition belongs to."""

    def describe_cusp(
        self,
        t: float,
        x: FloatArray,
        blur: FloatArray,
        params: FloatArray,
        mode: int,
    ) -> str | None:
        """Quote a square root in `rhs` that is zero, as far as states within `blur` can tell."""

    def sparsity(self, function: Literal["rhs", "mass"]) -> Sparsity:
        """Return the pattern of the function's `jacobian`. Entries in it may still be zero.

        That of `mass` is n by n. That of `rhs` may be larger, so that it stays sparse: its extra
        rows and columns are intermediates z, with dF = Juu du + Juz dz and dz = Jzu du + Jzz dz
        (Jzz is strictly lower triangular). To solve (M - c J) x = b, solve
        [[M - c Juu, -c Juz], [-Jzu, I - Jzz]] (x, z) = (b, 0).
        """

    def link(self, entries: frozenset[Entry]) -> Linked:
        """Compile what is missing of `entries` and `setup`, in one batch. Repeat calls are free."""

    def write_out(self, entries: frozenset[Entry]) -> WrittenOut | None:
        """Write out `entries` and `setup`, unless one is too long or the model is interpreted."""

    def mode_error(self, mode: int, *, resetting: bool) -> str | None:
        """Say which index is out of range when `N` is `mode`, if any. Running on is memory-safe.

        `resetting` is False at the start of a solve, where `reset` is not evaluated.
        """

    def explain_nonfinite(
        self,
        function: Function,
        t: float,
        x: FloatArray,
        params: FloatArray,
        mode: int,
    ) -> str | None:
        """Point at the first expression that gives NaN or infinity here, with its arguments."""
