"""The Dynamics tab, in Chromium."""

import pytest
from chromium import expect

import diffsl_lab as dl

# The Hopf point is at b = 1 + a^2, and the slider of b runs from 0 to 3.
BRUSSELATOR = """
    in_i { b = 1.5, a = 1 } u_i { x = 2, `<img>` = 1 }
    F_i { a - (b + 1) * x + x^2 * `<img>`, b * x - x^2 * `<img>` }
"""


@pytest.fixture
def shown(bare):
    shown = bare.show(dl.compile(BRUSSELATOR).explore(10))
    shown.get_by_role("tab", name="Dynamics").click()
    expect(shown.locator(".dsl-marker")).to_be_attached()
    yield shown
    expect(shown.locator(".dsl-error, img")).to_have_count(0)
    assert bare.errors == []


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_click_starts_a_trajectory_that_ends_at_the_stable_focus(shown):
    portrait, paths = shown.get_by_label("Phase portrait"), shown.locator(".dsl-trajectory")
    portrait.click(position={"x": 250, "y": 80})
    expect(paths).to_have_count(2)
    points = [pair.split() for pair in paths.last.get_attribute("d")[1:].split("L")]
    focus = portrait.locator(".dsl-equilibrium circle")
    rest = [float(focus.get_attribute(name)) for name in ("cx", "cy")]
    assert list(map(float, points[0])) == pytest.approx([250, 80], abs=1.5)
    assert list(map(float, points[-1])) == pytest.approx(rest, abs=1.5)

    focus.hover()
    expect(portrait.locator(".dsl-tip")).to_contain_text("λ−0.25 ± 0.9682i")
    shown.get_by_role("button", name="Clear").click()
    expect(paths).to_have_count(1)


def test_dragging_through_the_hopf_point_moves_the_marker_and_unsettles_the_focus(shown):
    focus, page = shown.locator(".dsl-portrait .dsl-equilibrium"), shown.page
    marker, hopf = shown.locator(".dsl-marker circle"), shown.locator(".dsl-diagram .dsl-dot")
    expect(focus).to_have_attribute("data-description", "stable focus")
    assert centre(marker)[0] < centre(hopf)[0]

    slider = shown.get_by_role("slider", name="b", exact=True)
    box = slider.bounding_box()
    slider.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 5, centre(slider)[1], steps=8)
    page.mouse.up()
    expect(focus).to_have_attribute("data-description", "unstable focus")
    expect(shown).to_have_attribute("aria-busy", "false")
    expect(marker).not_to_have_class("dsl-filled")
    assert centre(marker)[0] > centre(hopf)[0]
    hopf.hover()
    expect(shown.locator(".dsl-diagram .dsl-tip")).to_contain_text("Hopf pointb2x1period6.283")

    before = hopf.get_attribute("cx")
    shown.get_by_label("a value").fill("1.2")
    shown.get_by_label("a value").press("Enter")
    expect(hopf).not_to_have_attribute("cx", before)
    hopf.hover()
    expect(shown.locator(".dsl-diagram .dsl-tip")).to_contain_text("b2.44")
