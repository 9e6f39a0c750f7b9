"""Reading times at equal error off work-precision curves."""

import math

import pytest

from benchmarks import curves
from benchmarks.races import OUR_RTOLS, RTOLS


def power_law(rtols, error_per_rtol, seconds):
    """A method of order 5, whose time is `seconds` at an error of 1e-5."""
    errors = [error_per_rtol * rtol for rtol in rtols]
    return [
        {"rtol": rtol, "error": error, "seconds": seconds * (error / 1e-5) ** -0.2}
        for rtol, error in zip(rtols, errors, strict=True)
    ]


@pytest.mark.parametrize("error_per_rtol", [0.1, 10, 1e5])
def test_the_ratio_does_not_depend_on_how_a_solver_reads_its_tolerance(error_per_rtol):
    found = curves.compare(power_law(OUR_RTOLS, error_per_rtol, 1), power_law(RTOLS, 10, 4))
    assert found == pytest.approx({"error": 1e-5, "ours": 1, "theirs": 4})


def test_no_credit_is_given_for_a_tolerance_looser_than_those_tried():
    curve = power_law(RTOLS, 1e-4, 1)
    assert curves.seconds_at(curve, 1e-5) == pytest.approx(curve[0]["seconds"])


def test_an_error_that_ignores_the_tolerance_costs_the_least_time_or_is_out_of_reach():
    curve = [point | {"error": 1e-4} for point in power_law(RTOLS, 1, 1)]
    assert curves.seconds_at(curve, 1e-4) == curve[0]["seconds"]
    assert curves.seconds_at(curve, 1e-6) == math.inf
    assert curves.seconds_at([], 1e-6) == math.inf
