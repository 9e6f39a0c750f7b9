"""Which random models are tried: set DIFFSL_LAB_SEEDS to a range such as `1000:5000` for others."""

import os

import pytest

CHOSEN = os.environ.get("DIFFSL_LAB_SEEDS")


def seeds(count):
    return pytest.mark.parametrize("seed", range(*map(int, (CHOSEN or f"0:{count}").split(":"))))
