"""Forward sensitivities, adjoints and differences of random models with resets, against each other.

A few of these models magnify a change of their states a millionfold, so that no one tolerance or
step of the differences suits them all. A reference is refined for as long as it is itself seen
to move, and the bound on the disagreement stays the same.
"""

from functools import cache
from itertools import starmap

import numpy as np
import pytest

import diffsl_lab as dl
from random_models import seeding
from random_models.generator import event_model

pytestmark = pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")

TOLERANCES = [1e-10, 1e-12, 1e-13, 1e-14]
# Differences over h and 2h, extrapolated, are good to about h⁴ + tolerance / h.
STEPS_AND_TOLERANCES = [(1e-4, 1e-10), (1e-5, 1e-13), (1e-6, 1e-13), (1e-7, 1e-14)]


def distance(got, expected):
    """Entries of one array may cancel, so errors are judged by the largest of them."""
    assert np.shape(got) == np.shape(expected)
    assert np.isfinite([got, expected]).all()
    return np.abs(got - expected).max() / (1 + np.abs(expected).max())


def agrees(pairs, bound):
    """Judge ever finer pairs of a result and its reference; False if the reference never settles.

    A disagreement fails, unless the next reference shows that this one was not good to a tenth
    of the bound.
    """
    got, reference = next(pairs)
    while (error := distance(got, reference)) > bound:
        if (finer := next(pairs, None)) is None:
            return False
        doubt = distance(reference, finer[1])
        assert doubt > bound / 10, f"{error:.1e} from a reference that is good to {doubt:.1e}"
        got, reference = finer
    return True


def pass_over(reason):
    assert seeding.CHOSEN, f"every default seed must be judged, but {reason}"
    pytest.skip(reason)


def events_of(model, params):
    try:
        return model.solve(1.7, params, rtol=TOLERANCES[0], atol=TOLERANCES[0]).events
    except dl.SolveError as error:
        # `F` holds `sin(push)`, and any method needs several steps for each of its turns.
        phase = np.abs(model.tensor("push", 0, model.y0(params), params)).max()
        if "too many steps" in str(error) and phase > 1000:
            pass_over(f"the model oscillates too fast: the sine of {phase:.0f} drives it")
        raise


def test_only_a_reference_that_moves_excuses_a_disagreement():
    assert agrees(iter([(1.0, 1.1), (1.0, 1.0)]), 1e-6)
    assert not agrees(iter([(1.0, 1.1), (1.0, 1.2)]), 1e-6)
    with pytest.raises(AssertionError, match="good to"):
        agrees(iter([(1.1, 1.0), (1.0, 1.0)]), 1e-6)


@seeding.seeds(12)
def test_forward_adjoint_and_differences_agree_across_resets(seed):
    random = event_model(seed)
    print(random)
    model, params = dl.compile(random.source, data=random.data), random.params[1]
    events = events_of(model, params)
    assert {event.index for event in events} == {0, 1}
    # Between the events, so that a small change of the inputs moves none across a sample.
    edges = np.array([0, *(event.t for event in events)])
    times = [0, *(edges[:-1] + edges[1:]) / 2, edges[-1] + 0.1]

    @cache
    def forward(tolerance):
        return model.solve(times, params, sensitivities=True, rtol=tolerance, atol=tolerance)

    observed = forward(TOLERANCES[0]).y
    observed = observed + random.numbers.normal(size=observed.shape)
    direction = random.numbers.normal(size=len(params)) / np.sqrt(len(params))

    def loss(y):
        return 0.5 * np.sum((y - observed) ** 2), y - observed

    @cache
    def adjoint(tolerance):
        return model.gradient(times, loss, params, rtol=tolerance, atol=tolerance)

    def losses(tolerance):
        return adjoint(tolerance)[0], loss(forward(tolerance).y)[0]

    def gradients(tolerance):
        solution = forward(tolerance)
        return adjoint(tolerance)[1], np.tensordot(solution.sens, solution.y - observed)

    def slopes(h, tolerance):
        y = {
            k: model.solve(times, params + k * h * direction, rtol=tolerance, atol=tolerance).y
            for k in (-2, -1, 1, 2)
        }
        differences = (8 * (y[1] - y[-1]) - (y[2] - y[-2])) / (12 * h)
        return np.tensordot(direction, forward(tolerance).sens, 1), differences

    verdicts = {
        "loss": agrees(map(losses, TOLERANCES), 1e-6),
        "adjoint against forward": agrees(map(gradients, TOLERANCES), 1e-6),
        "forward against differences": agrees(starmap(slopes, STEPS_AND_TOLERANCES), 2e-4),
    }
    if unjudged := [name for name, is_judged in verdicts.items() if not is_judged]:
        pass_over(f"the model is too ill-conditioned to judge: {unjudged}")
