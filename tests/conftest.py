"""Keep the tests out of the user's own cache, and figures off the screen."""

import os
import sys
import tempfile

import matplotlib
import pytest

matplotlib.use("Agg")


def pytest_configure(config):
    # Before collection, and in the environment, so that imports and subprocesses see it too.
    if not os.environ.get("DIFFSL_LAB_CACHE"):
        cache = tempfile.TemporaryDirectory(prefix="diffsl-lab-", ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["DIFFSL_LAB_CACHE"] = cache.name


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
