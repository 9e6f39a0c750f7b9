"""The memory of one solve, and the settings by which the solver is built."""

from __future__ import annotations

import sys
from collections.abc import Callable
from enum import IntEnum

from diffsl_lab.native import Address, Floats, Int32s, Ints, Record, Setting

WIDTH = Setting("width")
"""The padded size of a small system, whose loops then unroll; 0 reads it at run time."""
LARGE = Setting("large")
"""Whether vector passes go block by block, so that threads can share them."""
MASS = Setting("mass")
WATCH = Setting("watch")
"""Whether there are events or switches."""
SENS = Setting("sensitivities")
TAPE = Setting("tape")

EPS = sys.float_info.epsilon
MAX_ORDER = 5
ROWS = MAX_ORDER + 2
STAGES = 7
STEP_COST = 16
"""Of the budget of a slice, in which writing a row or taking a sample costs 1."""
CONSTANTS = 2
"""How many numbers precede the values in `Run.jacobian` and `Mass.sources`."""


class Status(IntEnum):
    GOING = 0
    REJECTED = 1
    DONE = 2
    # Requests to Python, after which the solve resumes.
    PAUSED = 3
    TABLE_FULL = 4
    TAPE_FULL = 5
    NEEDS_MEMORY = 6
    NEEDS_RANK = 7
    NEEDS_MODE_CHECK = 8
    # Failures.
    NONFINITE_STATE = 9
    NONFINITE_RATE = 10
    NONFINITE_RESET = 11
    MASS_OFFSET = 12
    NONFINITE_MASS = 13
    SINGULAR = 14
    INCONSISTENT = 15
    COLLAPSED = 16
    TOO_MANY_STEPS = 17
    TOO_TIGHT = 18
    PILE_UP = 19
    STIFF = 20
    NOT_EXPLICIT = 21
    BAD_MODE = 22
    NONFINITE_SENSITIVITY = 23


class Phase(IntEnum):
    WEIGH = 0
    SETTLE = 1
    LAUNCH = 2
    EMIT = 3
    STEP = 4
    CROSS = 5
    RESET = 6


class Start(IntEnum):
    """Why the integration starts or restarts."""

    FIRST = 0
    BEFORE_RESET = 1
    AFTER_RESET = 2
    BREAKPOINT = 3


class Setback(IntEnum):
    """Why an attempt at a step was rejected."""

    NONE = 0
    ERROR = 1
    DIVERGED = 2
    NONFINITE = 3
    SINGULAR = 4
    OVERSHOT = 5


class Shape(IntEnum):
    IDENTITY = 0
    DIAGONAL = 1
    GENERAL = 2


class Model(Record):
    """The model's code, and views of the slots of its frame."""

    entries: Ints
    """The pair (code, data) of each function and operation."""
    frame: Floats
    params: Floats
    mode: Floats
    held: Floats
    tangent: Floats
    cotangent: Floats
    time_cotangent: Floats
    n_params: int
    n_out: int
    has_reset: bool
    has_kinks: bool
    switches_move: bool
    """Whether the times of switches depend on the inputs."""
    valid_modes: Ints


class Matrix(Record):
    """Entry e is `mass[mass_source[e]] - c * jacobian[jacobian_source[e]]`."""

    size: int
    count: int
    mass_source: Int32s
    jacobian_source: Int32s
    values: Floats
    c: float
    b: Floats
    x: Floats
    """The solution, which only a dense matrix keeps apart from `b`."""
    # A dense matrix has a pitch; any other has a workspace.
    pitch: int
    pivots: Ints
    unit: Floats
    workspace: Address
    reset: Callable[[Address, Address], None]
    factor: Callable[[Address, Floats], int]
    solve: Callable[[Address, Floats], None]
    solve_transposed: Callable[[Address, Floats], None]
    epoch: int


class Constraint(Matrix):
    """Gives the x for which `M x = b` and `J x + a` lies in the range of M."""

    a_row: Ints
    b_row: Ints
    """Where each entry of a and of b goes in the right-hand side; -1 for nowhere."""


class Mass(Record):
    shape: int
    count: int
    indptr: Ints
    indices: Ints
    sources: Floats
    values: Floats
    diagonal: Floats
    has_time: bool
    has_params: bool
    # The rest follows from the rank of `analysed`.
    analysed: Floats
    by_pattern: bool
    """Whether it holds for all values that are zero in the same places."""
    singular: bool
    movable: Ints
    rates: Constraint
    mover: Constraint
    """Moves a state onto the constraints. It is `rates`, unless other states are held fixed."""
    ready: bool


class Watch(Record):
    """Functions whose roots are sought: the entries of `stop`, or the conditions of switches."""

    function: int
    count: int
    longest: float
    pace: float
    """Another limit on the gap between samples, from the gaps between roots so far."""
    last_root: Floats
    sign: Floats
    dead: Floats
    """How far from zero an entry without a sign must go to get one."""
    side: Floats
    """The sign that such an entry must get, if it has bounced off zero; else 0."""
    lost: bool
    """Whether one got the other sign: its bounce was too small to see."""
    # The latest sample, with its divided differences.
    t: float
    value: Floats
    slope: Floats
    curve: Floats
    known: int
    gap: float
    reach: float
    ahead: Floats
    trial: Floats
    # The root, once found.
    found: bool
    root: float
    before: float
    """The last time, a float or two earlier, at which nothing has crossed."""
    crossed: Ints
    scale: Floats
    """Each entry's size near the root; 0 if it jumped across."""


class Table(Record):
    data: Floats
    width: int
    count: int
    capacity: int


class Request(Record):
    t0: float
    t_end: float
    rtol: float
    atol: float
    """Negative if `Run.atol` already holds a vector."""
    max_step: float
    max_steps: int
    n_times: int
    spacing: float
    """Without output times, the longest gap between rows."""
    has_u0: bool
    tracing: bool
    budget: int
    is_new: bool
    """Whether the solve has yet to begin."""


class Run(Record):
    # Fixed for the life of a workspace.
    request: Request
    model: Model
    mass: Mass
    newton: Matrix
    stops: Watch
    switches: Watch
    output: Table
    events: Table
    trace: Table
    tape: Table
    step: Callable[[Address, float], int]
    team: Address
    n: int
    stride: int
    columns: int
    block: int
    """The length of one column's part of an output row."""
    explicit: bool
    factor_cost: float
    """Of a new Newton matrix, in Newton iterations."""

    params: Floats
    times: Floats
    u0: Floats
    atol: Floats
    atol_scale: Floats
    seed_start: Ints
    seed_index: Ints
    seed_value: Floats
    """Each column's direction in the inputs, as a sparse vector."""

    # Vectors with every column.
    x: Floats
    f: Floats
    v: Floats
    d: Floats
    weights: Floats
    point: Floats
    load: Floats
    """The derivative of `M v` along each column's direction."""
    history: Floats
    stages: Floats
    stage_points: Floats
    # Other vectors.
    guess: Floats
    residual: Floats
    proposal: Floats
    """Where a stepper keeps the state that it is about to accept."""
    floor: Floats
    """The value below which each state's sign is checked; -inf if it is free to be negative."""
    zeros: Floats
    scratch: Floats
    jacobian: Floats
    partial_sums: Floats
    shift: Floats
    """During a restart, the derivative of its time along each column's direction."""
    last_shift: Floats
    nodes: Floats
    psi: Floats
    fired_at: Floats
    fired_gap: Floats
    zero_at_start: Ints

    # The driver.
    phase: int
    start: int
    direction: float
    t: float
    started: float
    reached: float
    emitted: float
    next_time: int
    keep_every: int
    skipped: int
    at_limit: bool
    stopped: bool
    # For notes: the first time at which each thing happened, or NaN.
    noteworthy: bool
    blind_at: float
    """A restart that could not be differentiated."""
    nan_stop_at: float
    nan_out_at: float
    lifted_at: float
    """A restart that put the state `lifted` back to zero."""
    lifted: int
    nan_out_mode: float
    nan_out_state: Floats
    peak: float
    """The largest squared length of the state, in tolerances."""
    seeded: int
    settle_iterations: int
    nudges: int
    epoch: int
    matrix: Address
    """The one that was factorised last, or that needs memory."""

    # The stepper.
    h: float
    order: int
    degree: int
    taken: float
    taken_order: int
    t_new: float
    lag: float
    """How far the solve is past `t`, while steps are too short to change that."""
    lag_new: float
    c: float
    starting: bool
    steady: int
    """Steps since the order changed."""
    leaning: int
    """For how many steps a lower order has looked better."""
    ringing: int
    """For how many steps the differences have hardly fallen with their order."""
    damping: int
    """For how many more steps the order stays at 2, if the step stays near `ringing_step`."""
    ringing_step: float
    falls: int
    """How many more of the latest steps have shrunk than not."""
    failures: int
    setback: int
    overshot: int
    """A state that the last attempt took below zero against its rate."""
    last_error: float
    stiff_steps: int
    stiff_at: float
    has_jacobian: bool
    has_factors: bool
    age: int
    drift: float
    waste: float
    checked_column: int
    strictness: float
    """What Newton leaves of the state's error is noise to sensitivities held to a finer
    tolerance; this scales its square down to match."""
    looseness: float
    """The tolerance relative to the state."""
    is_cramped: bool
    """Whether the step is near the shortest that can move `t`."""
    is_wary: bool
    """Whether a stiff kink has been met, after which every step takes the full iteration."""
    unrest: int
    """Rises when the Newton iteration diverges, and falls with each step."""
    iteration: int
    """How far the full Newton iteration has come."""
    was_small: bool

    # The arguments of a vector pass.
    task: Callable[[Address, int, int, Floats], None]
    extent: int
    column: int
    scale: float
    product: float
    is_first: bool
    """Whether `d` is yet to be written, and counts as zero."""
    is_last: bool
    """Whether the residual is only wanted for its size."""

    steps: int
    rejected: int
    rhs_calls: int
    jacobians: int
    factorizations: int
    restarts: int
