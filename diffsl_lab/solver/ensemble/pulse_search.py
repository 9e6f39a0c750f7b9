"""`events/pulses.py` for a member, which hands back a run whose step would be taken back."""

import math

from diffsl_lab.native import LANES, Floats, native
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import Member, column_rates, hand_back, norm, width
from diffsl_lab.solver.ensemble.rows import read_history, state_at
from diffsl_lab.solver.events import pulses
from diffsl_lab.solver.events.bounds import bound_state
from diffsl_lab.solver.events.pulses import GLARING, MOST_SUSPECTS, SECOND_LOOK, SPLIT, TIE
from diffsl_lab.solver.events.watch import IntervalBox

_MOST_PIECES = 32
"""A search that needs more is the full solver's."""


@native
def search_step(m: Member, began: float) -> None:
    terms, reads_states, end = MODEL.value.pulses, MODEL.value.pulses_read_states, m.clock.t
    box = IntervalBox(first=Floats.zeros(2 * terms), second=Floats.zeros(2 * terms))
    is_suspect, goes_on = False, not pulses.is_too_brief(began, end)
    while goes_on:
        far = began + m.pulses.foresight * (end - began)
        _bound_halves(m, box, began, far)
        with_fronts = MODEL.value.columns > 1 and reads_states
        is_suspect = pulses.has_suspects(m.pulses.suspicion, box, terms, with_fronts)
        goes_on = pulses.looks_nearer(m.pulses, far, not is_suspect, reads_states)
    if is_suspect:
        _try_suspects(m, box, began)


@native
def _try_suspects(m: Member, box: IntervalBox, began: float) -> None:
    term, tried = _worst(m.pulses.suspicion), 0
    while term >= 0.0 and m.is_solving and tried < MOST_SUSPECTS:
        t, length = _home_in(m, box, term, began, m.clock.t)
        _, _, low, high = _ranges(box, term)
        is_pole = MODEL.value.pulses_read_states and low == -math.inf and high == math.inf
        if is_pole or _matters(m, t) or _matters(m, t - SECOND_LOOK * length):
            hand_back(m)
        term = _worst(m.pulses.suspicion)
        tried += 1


@native(rolled=True)
def _worst(suspicion: Floats) -> float:
    """Return which term is the most suspect, or -1."""
    term, most = -1.0, 0.0
    for i in range(MODEL.value.pulses):
        if suspicion[i] > most:
            term, most = float(i), suspicion[i]
    return term


@native(rolled=True)
def _ranges(box: IntervalBox, term: float) -> tuple[float, float, float, float]:
    left, right, low, high = 0.0, 0.0, 0.0, 0.0
    for i in range(MODEL.value.pulses):
        if i == term:
            left, right, low, high = pulses.ranges(box, MODEL.value.pulses, i)
    return left, right, low, high


@native
def _home_in(m: Member, box: IntervalBox, term: float, a: float, b: float) -> tuple[float, float]:
    """Lanes count their pieces together, so one that splits none adds one that is never chosen."""
    starts, ends = Floats.zeros(_MOST_PIECES), Floats.zeros(_MOST_PIECES)
    widths, count, middle, goes_on = Floats.zeros(_MOST_PIECES), 1, a, True
    starts[0], ends[0] = a, b
    while goes_on and count < _MOST_PIECES:
        k, a, b, widest = 0.0, starts[0], ends[0], widths[0]
        for other in range(count):
            if TIE * widths[other] >= widest:
                k, a, b, widest = float(other), starts[other], ends[other], widths[other]
        middle = _bound_halves(m, box, a, b)
        left, right, low, high = _ranges(box, term)
        time_scale = max(abs(middle), m.clock.h)
        is_split = pulses.needs_splitting(max(left, right), high - low, b - a, time_scale)
        for other in range(count):
            if other == k:
                starts[other] = middle if is_split else a
                widths[other] = right if is_split else high - low
        starts[count], ends[count], widths[count] = a, middle, left if is_split else math.nan
        count, goes_on = count + 1, is_split or TIE * (high - low) < widest
    if goes_on:
        hand_back(m)
    pulses.clear_explained(m.pulses.suspicion, box, MODEL.value.pulses, term)
    return middle, b - a


@native
def _bound_halves(m: Member, box: IntervalBox, a: float, b: float) -> float:
    """This fills the box for every lane, so those that have stopped must keep their times."""
    middle = a + SPLIT * (b - a)
    _bound(m, a, middle, box.first)
    _bound(m, middle, b, box.second)
    return middle


@native(rolled=True)
def _bound(m: Member, a: float, b: float, y: Floats) -> None:
    """As in `events/bounds.py`."""
    stride = (MODEL.value.n + LANES - 1) // LANES * LANES
    given = Floats.zeros(LANES + 5 * stride)
    given[0], given[1] = min(a, b), max(a, b)
    for i in range(MODEL.value.n if MODEL.value.pulses_read_states else 0):
        first, last, parts = state_at(m, given[0], i), state_at(m, given[1], i), given[LANES + i :]
        middle = state_at(m, 0.5 * (given[0] + given[1]), i)
        parts[0], parts[stride], parts[4 * stride] = bound_state(first, middle, last)
        parts[2 * stride], parts[3 * stride] = first, last
    MODEL.value.pulse_bounds(m.frame, a, given, y)


@native(rolled=True)
def _matters(m: Member, t: float) -> bool:
    x, v, defect = Floats.zeros(width()), Floats.zeros(width()), Floats.zeros(width())
    read_history(m, t, x, v)
    column_rates(m, t, x, defect)
    for i in range(width()):
        defect[i] -= v[i]
    matters = False
    for at in range(0, width(), MODEL.value.n):
        matters |= norm(defect[at:], m.tolerances.weights[at:]) * abs(m.clock.taken) > GLARING
    return matters
