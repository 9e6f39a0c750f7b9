"""`safeguards/positivity.py` for a member, which hands back a run whose state must be lifted."""

import math

from diffsl_lab.native import Floats, native, sqrt
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import Member, evaluate_rhs, hand_back
from diffsl_lab.solver.safeguards.floors import NOISE
from diffsl_lab.solver.safeguards.positivity import JUST_BELOW, MOST_ROUNDS, SHARE_OF_THE_FALL


@native(rolled=True)
def set_floors(m: Member) -> None:
    depth = -NOISE * sqrt(float(MODEL.value.n))
    for i in range(MODEL.value.n):
        is_watched = m.x[i] >= 0.0 or -math.inf < m.floors[i] <= m.x[i]
        m.floors[i] = depth * m.tolerances.atol[i] if is_watched else -math.inf


@native
def overshoots(m: Member, is_on: bool, new: Floats) -> bool:
    is_forbidden = False
    if is_on and _has_fallen(m, new):
        _let_go_of_driven(m, new)
        if _has_fallen(m, new):
            is_forbidden = _is_forbidden(m, new)
    return is_forbidden


@native(rolled=True)
def _has_fallen(m: Member, new: Floats) -> bool:
    has_fallen = False
    for i in range(MODEL.value.n):
        has_fallen |= new[i] < m.floors[i]
    return has_fallen


@native(rolled=True)
def _let_go_of_driven(m: Member, new: Floats) -> None:
    n = MODEL.value.n
    point, rates = Floats.zeros(n), Floats.zeros(n)
    for i in range(n):
        point[i] = JUST_BELOW if new[i] < m.floors[i] else new[i]
    evaluate_rhs(m, m.clock.t_new, point, rates)
    for i in range(n):
        is_driven = rates[i] * m.clock.taken < SHARE_OF_THE_FALL * (new[i] - m.x[i])
        if new[i] < m.floors[i] and is_driven:
            m.floors[i] = -math.inf


@native(rolled=True)
def _is_forbidden(m: Member, new: Floats) -> bool:
    n = MODEL.value.n
    held, rates = Floats.zeros(n), Floats.zeros(n)
    for i in range(n):
        held[i] = 0.0 if new[i] < 0.0 and m.floors[i] > -math.inf else new[i]
    rounds, is_released, is_overshot, has_strayed = 0.0, True, True, False
    while is_released and is_overshot and rounds < MOST_ROUNDS:
        evaluate_rhs(m, m.clock.t_new, held, rates)
        rounds, is_released, is_overshot = rounds + 1.0, False, False
        for i in range(n):
            if held[i] != new[i] and not rates[i] * m.clock.direction >= 0.0:
                held[i], is_released = new[i], True
            elif held[i] != new[i] and new[i] < m.floors[i]:
                is_overshot, has_strayed = True, m.x[i] < 0.0
    is_forbidden = is_overshot and not is_released
    for i in range(n):
        if new[i] < m.floors[i] and not is_forbidden:
            m.floors[i] = -math.inf
    if is_forbidden and has_strayed:
        hand_back(m)
    return is_forbidden
