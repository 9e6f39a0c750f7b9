"""Importing this skips a module of tests where there is no browser. In CI, they fail instead."""

import os
from importlib.util import find_spec

import pytest

from benchmarks import browser

if not os.environ.get("CI") and not (browser.find_chromium() and find_spec("playwright")):
    pytest.skip("needs Chromium and Playwright", allow_module_level=True)

from playwright.sync_api import expect

__all__ = ["browser", "expect"]

expect.set_options(timeout=1000 * browser.PATIENCE)
