"""Each safeguard has a case that it keeps right and cheap. benchmarks/safeguards.py has them."""

import pytest

from benchmarks import safeguards
from diffsl_lab.solver.safeguards import SAFEGUARDS


def test_every_safeguard_has_a_case():
    assert set(safeguards.CASES) == set(SAFEGUARDS)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAFEGUARDS)
def test_a_case_is_right_with_its_safeguard_and_worse_without(name):
    kept = safeguards.measure(name)
    assert kept.error < 100  # Errors of the steps add up to as many tolerances.
    dropped = safeguards.measure(name, (name,))
    assert dropped.error > 100 or dropped.work > 2 * kept.work
