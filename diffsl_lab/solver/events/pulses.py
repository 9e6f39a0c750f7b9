"""Finding a pulse or a steep front that a step has passed over.

The compiler lists the terms of F that could hide one. Each is bounded over both halves of the step.
A resolved term changes about as much in each; where one half has nearly all its range, bisection
leads to the cause. If F there is far from what the step's interpolant implies, the step is taken
back, and a later one must end at that time.

What takes no `Run` is shared with `ensemble/pulse_search.py`.
"""

import math

from diffsl_lab.native import Floats, native
from diffsl_lab.solver.algebra.linear import measure_effect
from diffsl_lab.solver.derivatives.columns import column_rates
from diffsl_lab.solver.events.bounds import bound
from diffsl_lab.solver.events.contact import Pulses
from diffsl_lab.solver.events.roots import sample
from diffsl_lab.solver.events.watch import IntervalBox
from diffsl_lab.solver.model import MASS_TIMES, PULSE, call
from diffsl_lab.solver.run import Run, evaluate_rhs, read_history
from diffsl_lab.solver.settings import EPS, MASS, SENS, SURFACES
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.stepping.history import differentiate
from diffsl_lab.solver.stepping.vectors import combine

SPLIT = 0.47
"""Not a half, so as not to fall in with a period."""
_LOPSIDED = 0.85
"""The share of a term's range from which one half has nearly all."""
_SLIGHT = 0.05
"""A range below this share of the term's size is only the top of a curve."""
_MOST_OF_IT = 0.5
"""A range above this share of the term's size may be a whole front."""
_NEGLIGIBLE = 1e-9
MOST_SUSPECTS = 8
_MOST_PIECES = 128
TIE = 1.01
"""Of pieces whose widths are this near, the newest is taken."""
_MOST_RETREATS = 8
_MOST_FORESIGHT = 64.0
_STRAIN = 0.95
"""A pulse matters if it leaves a surface less than this share of its grip."""
GLARING = 20.0
"""The defect, in tolerances, that no interpolant's own error explains."""
SECOND_LOOK = 0.4
"""A share of a flank. At any one time, a poor interpolant may have the right slope by chance."""


@native
def reset_pulses(pulses: Pulses) -> None:
    pulses.landmark = pulses.retreated_to = math.nan
    pulses.foresight = 1.0


@native(inline=True)
def may_hide_pulse(s: Run) -> bool:
    """Say whether the last step needs searching."""
    return s.sizes.pulses > 0 and not (s.pulses.calm_until - s.clock.t) * s.clock.direction >= 0.0


@native(inline=False, rolled=True)
def finds_pulse(s: Run, began: float) -> bool:
    """Say whether the step since `began` has missed a pulse, and if so set the landmark."""
    pulses, end = s.pulses, s.clock.t
    if is_too_brief(began, end) or _is_calm(s, began, end):
        return False
    if began == pulses.retreated_to and pulses.retreats >= _MOST_RETREATS:
        return False
    for _ in range(MOST_SUSPECTS):
        worst = 0
        for i in range(s.sizes.pulses):
            worst = i if pulses.suspicion[i] > pulses.suspicion[worst] else worst
        if pulses.suspicion[worst] == 0.0:
            break
        t, length = _home_in(s, worst, began, end)
        _, _, low, high = ranges(s.work.box, s.sizes.pulses, worst)
        is_pole = s.model.pulses_read_states and low == -math.inf and high == math.inf
        if is_pole or _matters(s, t) or _matters(s, t - SECOND_LOOK * length):
            t = began + 0.5 * (t - began) if is_pole else t  # That may only be approached.
            pulses.retreats = pulses.retreats + 1 if began == pulses.retreated_to else 1
            pulses.landmark, pulses.retreated_to = t, began
            return True
    return False


@native(inline=True)
def is_too_brief(began: float, end: float) -> bool:
    return abs(end - began) < 1e3 * EPS * abs(end)


@native
def _is_calm(s: Run, began: float, end: float) -> bool:
    pulses, reads_states = s.pulses, s.model.pulses_read_states
    with_fronts = SENS.value != 0 and reads_states
    while True:
        far = began + pulses.foresight * (end - began)
        _bound_halves(s, began, far)
        is_calm = not has_suspects(pulses.suspicion, s.work.box, s.sizes.pulses, with_fronts)
        if not looks_nearer(pulses, far, is_calm, reads_states):
            return is_calm


@native(inline=True)
def looks_nearer(pulses: Pulses, far: float, is_calm: bool, reads_states: bool) -> bool:
    """Take in a look as far as `far`. Terms in time alone can be cleared for many steps ahead."""
    is_too_far = not is_calm and pulses.foresight != 1.0
    if is_too_far:
        pulses.foresight = max(0.25 * pulses.foresight, 1.0)
    if is_calm and not reads_states:
        pulses.calm_until = far
        pulses.foresight = min(2.0 * pulses.foresight, _MOST_FORESIGHT)
    return is_too_far


@native(inline=False, rolled=True)
def has_suspects(suspicion: Floats, box: IntervalBox, terms: int, with_fronts: bool) -> bool:
    """Set each term's `suspicion` from its bounds over both halves, and say whether any has one."""
    widest, found = 0.0, False
    for i in range(terms):
        left, right, low, high = ranges(box, terms, i)
        width = high - low
        is_suspect = max(left, right) >= _LOPSIDED * width >= _SLIGHT * max(-low, high)
        # A front across the split is no trouble to the state, but its slope can be missed.
        if with_fronts:
            is_suspect |= width >= _MOST_OF_IT * max(-low, high)
        suspicion[i], widest = width if is_suspect else 0.0, max(widest, width)
    for i in range(terms):
        if suspicion[i] < _NEGLIGIBLE * min(widest, 1.0):
            suspicion[i] = 0.0
        found |= suspicion[i] > 0.0
    return found


@native(inline=False)
def _bound_halves(s: Run, a: float, b: float) -> float:
    middle = a + SPLIT * (b - a)
    bound(s, PULSE, s.model.pulses_read_states, a, middle, s.work.box.first)
    bound(s, PULSE, s.model.pulses_read_states, middle, b, s.work.box.second)
    return middle


@native(inline=True)
def ranges(box: IntervalBox, terms: int, i: int) -> tuple[float, float, float, float]:
    """Return the widths of a term's bounds over each half, and its bounds over both."""
    first, second, j = box.first, box.second, i + terms
    low, high = min(first[i], second[i]), max(first[j], second[j])
    return first[j] - first[i], second[j] - second[i], low, high


@native(inline=False, rolled=True)
def _home_in(s: Run, term: int, a: float, b: float) -> tuple[float, float]:
    """Return the middle and length of a flank of a term's pulse, and clear suspects it explains.

    The piece with the widest bounds is split next, so one whose bounds were only loose drops out.
    """
    count, middle = 1, a
    starts, ends = Floats.zeros(_MOST_PIECES), Floats.zeros(_MOST_PIECES)
    widths = Floats.zeros(_MOST_PIECES)
    starts[0], ends[0], widths[0] = a, b, 0.0
    for _ in range(_MOST_PIECES - 1):
        k = 0
        for other in range(count):
            k = other if TIE * widths[other] >= widths[k] else k
        a, b = starts[k], ends[k]
        middle = _bound_halves(s, a, b)
        left, right, low, high = ranges(s.work.box, s.sizes.pulses, term)
        if needs_splitting(max(left, right), high - low, b - a, max(abs(middle), s.clock.h)):
            starts[k], widths[k] = middle, right
            starts[count], ends[count], widths[count], count = a, middle, left, count + 1
        elif TIE * (high - low) < widths[k]:
            widths[k] = high - low
        else:
            break
    clear_explained(s.pulses.suspicion, s.work.box, s.sizes.pulses, term)
    return middle, b - a


@native(inline=True)
def needs_splitting(wider_half: float, width: float, length: float, time_scale: float) -> bool:
    is_short = abs(length) < 64.0 * EPS * time_scale
    return wider_half >= _LOPSIDED * width > 0.0 and not is_short


@native(rolled=True)
def clear_explained(suspicion: Floats, box: IntervalBox, terms: int, term: float) -> None:
    """Clear `term`, and those whose range lies in the same piece. Lanes count in floats."""
    for i in range(terms):
        left, right, low, high = ranges(box, terms, i)
        is_resolved = max(left, right) < _LOPSIDED * (high - low)
        if i == term or (is_resolved and high - low >= 0.25 * suspicion[i]):
            suspicion[i] = 0.0


@native(rolled=True)
def _matters(s: Run, t: float) -> bool:
    """Say whether the interpolant fails the equations at `t`, for the state or a sensitivity."""
    work, stride = s.work, s.sizes.stride
    if SURFACES.value and s.sliding.count and _strains_a_surface(s, t):
        return True
    read_history(s, t, columns_of(s.sizes), work.point)
    differentiate(s.history, t - s.clock.t, width_of(s.sizes), work.v)
    if SENS.value:
        column_rates(s, t, work.point, work.v, work.f)
    else:
        evaluate_rhs(s, t, work.point, work.f)
    for at in range(0, width_of(s.sizes), stride):
        change = work.v[at:]
        if MASS.value:
            change = work.change
            call(s.model, MASS_TIMES, t, work.v[at:], change)
        combine(work.change, work.f[at:], -1.0, change, stride)
        rate, time = measure_effect(s, work.change, s.tolerances.weights[at:])
        if rate * time > GLARING:
            return True
    return False


@native(rolled=True)
def _strains_a_surface(s: Run, t: float) -> bool:
    """A force that a surface absorbs leaves no defect, but brings it nearer to letting go."""
    w, strains = s.surfaces, False
    sample(s, w, t, w.trial)
    for k in range(s.sliding.count):
        i = s.sliding.first[k]
        strains |= w.trial[i] < _STRAIN * w.value[i]
    return strains
