"""Work-precision curves, and the comparison of two solvers at equal error.

One tolerance can be a lucky draw, so both the error and the time are fitted, as powers of the
tolerance. A curve is a list of points `{"rtol", "seconds", "error"}`.
"""

from statistics import geometric_mean

import numpy as np

REFERENCE_RTOL = 1e-6
# A solver whose error is above this at every tolerance has got the problem wrong.
WRONG = 1e-3
_FITTED_POINTS = 5
# Below this power of the tolerance, the error is taken not to depend on it.
_FLAT = 0.1


def _logs(curve):
    keys = "rtol", "seconds", "error"
    return (np.log10([max(point[key], 1e-16) for point in curve]) for key in keys)


def is_right(curve):
    return any(point["error"] <= WRONG for point in curve)


def usual_error(curve):
    """Return the fitted error at the reference tolerance, if that is an answer at all."""
    rtols, _, errors = _logs(curve)
    if len(curve) == 1:
        return curve[0]["error"]
    at = np.clip(np.log10(REFERENCE_RTOL), rtols.min(), rtols.max())
    return min(10 ** np.polyval(np.polyfit(rtols, errors, 1), at), 10 * WRONG)


def seconds_at(curve, error):
    """Return the fitted time to reach `error`, from the points whose errors are nearest to it.

    A solver is never credited with a tolerance looser than those tried. It is charged for a
    tighter one by extending the fit, and with infinity if tightening does not help.
    """
    nearest = sorted(curve, key=lambda p: abs(np.log10(max(p["error"], 1e-16) / error)))
    rtols, seconds, errors = _logs(nearest[:_FITTED_POINTS])
    slope, offset = np.polyfit(rtols, errors, 1) if len(curve) > 1 else (0, 0)
    if slope < _FLAT:
        # An error that does not depend on the tolerance still scatters a little round its fit.
        return min((p["seconds"] for p in curve if p["error"] <= 1.5 * error), default=np.inf)
    needed = min((np.log10(error) - offset) / slope, np.log10(max(p["rtol"] for p in curve)))
    return float(10 ** np.polyval(np.polyfit(rtols, seconds, 1), needed))


def compare(ours, theirs):
    """Return the error that the peer usually gets, and each solver's time to reach it."""
    error = float(usual_error(theirs))
    return {"error": error, "ours": seconds_at(ours, error), "theirs": seconds_at(theirs, error)}


def mean_ratio(ratios):
    """Return the geometric mean, which is 0 if we never reached some peer's error."""
    return geometric_mean(ratios) if all(ratios) else 0.0
