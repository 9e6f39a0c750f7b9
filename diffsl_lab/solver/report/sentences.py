"""All that is said of a solve. `explain.py` and `remarks.py` choose among these and fill them in.

So does `words.js`, on a saved page. A failure has the name of its `Status`, unless it has several
causes. `{where}` quotes the expression that is not finite, on lines of its own, or is empty.
"""

_INDEX_HINT = (
    "Each constraint must determine an algebraic state (index 1). If one involves only "
    "differential states, differentiate it until an algebraic state appears. The solution then "
    "drifts from the original constraint g = 0, unless you ask for g' + k g = 0, or for "
    "g'' + 2 k g' + k² g = 0, where k is a little faster than the model (Baumgarte)."
)

_FAILURES = {
    "failure": "The solve failed at t = {t:.9g}: {cause}",
    "nonfinite_state": "the initial value of {names} is not finite.{where}",
    "nonfinite_rate": (
        "the derivative of {names} is not finite.{where}\n"
        "Check the inputs, and the values that the states start from."
    ),
    "nonfinite_reset": "`reset` gives {names} a value that is not finite.{where}",
    "nonfinite_mass": "the mass matrix is not finite.{where}",
    "mass_offset": (
        "`M[{row}]` is not zero when `dudt` is. `M` must be linear in `dudt`: "
        "move its other terms into `F`."
    ),
    "bad_guess": (
        "the constraints are not finite at the guess for the algebraic states.{where}\n"
        "Give a better guess in `u`."
    ),
    "singular": f"the system is singular, or its index is higher than 1. {_INDEX_HINT}",
    "inconsistent": (
        "no consistent state was found. Equation {number} (`F[{row}]`, in the place of {names}) is "
        "the constraint that is furthest from being met. Check that it has a solution, and give "
        "the algebraic states a closer guess in `u`."
    ),
    "out_of_domain": (
        "`F` is not finite, however short the step.{where}\n"
        "If a state has dipped just below zero, guard its use, as in `pow(max(c, 0), 1.5)`; "
        "or end the solve before it gets there, with `stop`."
    ),
    "singular_newton": (
        "the Newton matrix is singular or not finite, however short the step. Look for a mass "
        f"matrix that loses rank here, or an infinite derivative of `F`. {_INDEX_HINT}"
    ),
    "collapsed": (
        "the step shrank to nothing, mostly because of {names}. Look for a term in `F` whose slope "
        "is infinite,{constraints} or an `atol` far below the rounding errors.{coarse_time}"
    ),
    "blow_up": (
        "{names} blows up: {size}.{where}\nCheck the signs in `F`, or end the solve earlier."
    ),
    "singularity": (
        "{names} meets a singularity: it is {value:.6g} and changes at a rate of {rate:.3g}."
        "{where}\n{hint}; `stop` can end the solve before that.{coarse_time}"
    ),
    "nonfinite_sensitivity": (
        "the derivative by {input} is not finite, although the model is. Look for an input in "
        "the exponent of a negative number, or at the very edge of a function's domain."
    ),
    "too_many_steps": (
        "too many steps (max_steps = {max_steps}). The step is now {h:.3g}, set mostly by {names}."
        "{events} Raise `max_steps`, loosen the tolerances,{use_bdf} or look for a switch in `F` "
        "that flips back and forth.{last_flip}"
    ),
    "unresolved_jump": (
        "too many steps. {names} cannot settle: the rate changes sign within less than the "
        "tolerance, as `tanh(v / 1e-13)` does. Lower `atol` and `rtol` until they resolve that "
        "width, widen it, or write a true jump with `sign`, along which the solution can slide."
    ),
    "cusp": (
        "the solution sticks where {cusp} is zero, and {names} cannot settle: `F` points at that "
        "spot from all sides, as dry friction in a plane does. Round it off, as in "
        "`sqrt(v * v + w * w + 1e-12)`, or end the solve there with `stop`."
    ),
    "chatter": (
        "{culprit} flips back and forth too fast to follow, yet the solution cannot slide along "
        "it: the jump does not act on its own condition's rate. Give it a dead zone or "
        "hysteresis, smooth it with `tanh`, or end the solve before then."
    ),
    "ambiguous": (
        "the solution would slide along {culprit} and another surface at once, but their jumps "
        "depend on each other, so that does not decide how it moves. Smooth them with `tanh`."
    ),
    "undecided": (
        "neither side of {culprit} holds: each moves the algebraic states to the other. "
        "Smooth it with `tanh`, or write the constraint with `min` or `max`."
    ),
    "crowded": (
        "the solution would slide along {culprit} and {count} other surfaces at once, which is "
        "too many. Smooth the jump with `tanh`."
    ),
    "cascade": (
        "events set each other off without end: each reset makes another comparison true, the "
        "last being stop[{index}]."
    ),
    "too_tight": (
        "the tolerances are too tight for double precision (rtol = {rtol:.3g}). "
        "Use an `rtol` of 1e-13 or more."
    ),
    "pile_up": (
        "events pile up: stop[{index}] fires again and again in next to no time, as when a "
        "bouncing ball comes to rest. End the solve before then, or switch to a mode for being at "
        "rest, with another entry of `stop` and `N`."
    ),
    "stiff": (
        'the model is stiff, which holds the steps of {method} to about {h:.3g}. Use method="bdf".'
    ),
    "not_explicit": (
        'the mass matrix is singular, and {method} cannot solve constraints. Use method="bdf".'
    ),
}

_WITH_NO_HOST = {
    "needs_rank": (
        "the mass matrix is not the one that this code was prepared for, and its rank may have "
        "changed. Only a solve from Python can find that out."
    ),
    "bad_action": (
        "with these inputs, a dose has a number that is not finite, or a negative duration."
    ),
    "table_full": "the solution is too large to hold here. End it earlier, or loosen `rtol`.",
}

_PARTS = {
    "and_more": "{names} and {count} more",
    "lost_constraint": " a constraint that loses its solution,",
    "has_reached": "it has reached {value:.3g}",
    "overflows": "it overflows",
    "vanishing": "Look in `F` for a denominator that vanishes, or runaway growth",
    "singular_constraint": (
        "Its constraint may be singular here: it loses its solution, or has infinite slope"
    ),
    "coarse_time": " Time itself is only good to {gap:.1g} here: count it from the start instead.",
    "events": " There were {count} events.",
    "use_bdf": ' use method="bdf" if the model is stiff,',
    "last_flip": " The last one to flip was {culprit}.",
}

_NOTES = {
    "at_start": (
        "stop[{index}] is {value} at the start, so it does not fire there. "
        "Put what should happen at the start into the initial values."
    ),
    "together": (
        "stop[{index}] and stop[{other}] both reach zero at t = {t:.9g}. "
        "That is one event, with index {index}."
    ),
    "likewise": "Likewise {count} more.",
    "unresolved": (
        "All states stay within about ten times `atol` of zero, so they may have no correct "
        "digits. Pass an `atol` well below the size of the states."
    ),
    # Each of the rest has the name of the field of `Notes` that gives its time.
    "carried_at": (
        "A reset carries stop[{index}] across zero, first at t = {t:.9g}. That is no event. "
        "To make it one, write the entry as a comparison."
    ),
    "blind_at": (
        "At t = {t:.9g} a condition jumps across zero or only grazes it, so that time has no "
        "derivative. It is treated as fixed, which is wrong if an input moves it."
    ),
    "nan_stop_at": "An entry of `stop` is NaN at t = {t:.6g}. It cannot fire while it is.",
    "nan_out_at": "An output is NaN, first at t = {t:.6g}.{where}",
    "lifted_at": (
        "{names} strayed below zero although its rate at zero was not negative, and was put back "
        "to zero, first at t = {t:.6g}. If values as small as `atol` matter to the model, lower it."
    ),
    "stiff_at": (
        "The model is stiff from about t = {t:.3g}: stability, not accuracy, limits the steps of "
        '{method}. method="bdf" is likely to be faster.'
    ),
}

SENTENCES = _FAILURES | _WITH_NO_HOST | _PARTS | _NOTES


def say(sentence: str, **facts: object) -> str:
    return SENTENCES[sentence].format(**facts)
