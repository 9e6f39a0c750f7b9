"""Two ways on, for when shorter steps do not help."""

from diffsl_lab.native import native
from diffsl_lab.solver.events.roots import search
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards import CONSTRAINT_RESTART, EDGE_ROOT
from diffsl_lab.solver.status import Phase
from diffsl_lab.solver.stepping.clock import slack

_MOST_FAILURES = 4


@native(inline=True)
def is_off_constraints(s: Run) -> bool:
    """Say whether attempts have failed so often that the last point itself is suspect."""
    if not CONSTRAINT_RESTART.value:
        return False
    return s.mass.singular and s.attempt.failures == _MOST_FAILURES and s.history.degree > 1


@native(inline=False)
def finds_edge_root(s: Run) -> bool:
    """Look along the tangent for a root of `stop` at the very edge of where F is defined."""
    clock, course = s.clock, s.course
    if EDGE_ROOT.value and s.stops.count and clock.lag == 0.0:
        ahead = clock.t + 20.0 * slack(clock, clock.t)
        s.history.degree = 1
        search(s, s.stops, ahead, ahead)
        if s.stops.found and (s.request.t_end - s.stops.root) * clock.direction >= 0.0:
            course.reached, course.at_limit, course.phase = s.stops.root, False, Phase.EMIT
            return True
    return False
