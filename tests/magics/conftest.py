import pytest


@pytest.fixture(scope="module")
def bare():
    """A `BarePage`. It lasts for one module, as Playwright cannot be started twice at once."""
    from bare_page import BarePage
    from chromium import browser

    with browser.new_page() as page:
        page.set_default_timeout(1000 * browser.PATIENCE)
        yield BarePage(page)
