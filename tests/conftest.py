"""Keep the tests out of the user's own cache."""

import os
import tempfile


def pytest_configure(config):
    # Before collection, and in the environment, so that imports and subprocesses see it too.
    if not os.environ.get("DIFFSL_LAB_CACHE"):
        cache = tempfile.TemporaryDirectory(prefix="diffsl-lab-", ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["DIFFSL_LAB_CACHE"] = cache.name
