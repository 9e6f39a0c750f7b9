"""What the charts and controls draw and say, in Chromium."""

import re

import numpy as np
import pytest
from chromium import expect

import diffsl_lab as dl

CIRCLE = "in { w = 1, push = 0 } u_i { x = 1, v = 0 } F_i { w * v, push - w * x }"
COLOURS = """(canvas) => {
  const { width, height } = canvas;
  const pixels = canvas.getContext("2d").getImageData(0, 0, Math.floor(0.8 * width), height);
  return new Set(new Uint32Array(pixels.data.buffer)).size;
}"""


@pytest.fixture
def show(bare):
    yield lambda text, *args, **options: bare.show(dl.compile(text).explore(*args, **options))
    errors, bare.errors[:] = list(bare.errors), []
    assert errors == []


def press(shown, name, role="button"):
    shown.get_by_role(role, name=name, exact=True).click()
    expect(shown).to_have_attribute("aria-busy", "false")


def type_in(shown, name, text):
    box = shown.get_by_label(f"{name} value")
    box.fill(text)
    box.press("Enter")
    expect(shown).to_have_attribute("aria-busy", "false")
    return box


def corners(path):
    return np.array(re.findall(r"[ML](\S+) ([-\d.]+)", path.get_attribute("d")), float)


def small_print(shown):
    return shown.locator(".dsl-omitted:visible")


def test_a_long_circle_is_a_circle(show):
    shown = show(CIRCLE, 1000)
    press(shown, "Phase plane")
    path = shown.get_by_role("img", name="v against x").locator(".dsl-curve")
    points, is_joined = corners(path), "L" in path.get_attribute("d")
    points = 2 * (points - points.min(axis=0)) / np.ptp(points, axis=0) - 1
    drawn = (points[1:] + points[:-1]) / 2 if is_joined else points
    np.testing.assert_allclose(np.hypot(*drawn.T), 1, atol=0.03)


def test_a_log_scale_says_what_it_drops_and_changes_one_axis(show):
    shown = show(CIRCLE, 10)
    expect(small_print(shown)).to_be_empty()
    press(shown, "log y")
    expect(small_print(shown)).to_contain_text("values of x, v that are 0 or negative")
    press(shown, "Phase plane")
    expect(small_print(shown)).to_have_text(re.compile("^[^x]* v that are 0 or negative[^x]*$"))
    expect(shown.locator("svg text", has_text=re.compile("^−1$"))).to_have_count(1)
    press(shown, "log x")
    expect(small_print(shown)).to_contain_text("values of x that")


def test_dashed_curves_reach_the_new_end_time(show):
    shown = show(CIRCLE, 5)
    type_in(shown, "w", "2")
    type_in(shown, "end time", "20")
    expect(small_print(shown)).to_contain_text("Dashed: with the starting inputs")
    ends = [corners(shown.locator(kind).first)[-1, 0] for kind in (".dsl-ghost", ".dsl-curve")]
    assert ends[0] == ends[1]


def test_the_ranking_says_how_it_is_measured(show):
    shown = show(CIRCLE, 5)
    press(shown, "Sensitivities", "tab")
    ranking = shown.locator(".dsl-ranking")
    expect(ranking).to_have_text(re.compile("w.*1% more.*rms over t.*Inputs at 0push.*per unit"))
    press(shown, "log t")
    expect(ranking).to_contain_text("rms over log t")
    expect(small_print(shown)).to_contain_text("Log t starts at")


def test_a_box_shows_every_digit_and_explains_what_it_refuses(show):
    shown = show(CIRCLE, 5, {"w": 1.2345678901234e-5})
    box, refusal = shown.get_by_label("w value"), shown.locator(".dsl-refusal:visible")
    expect(box).to_have_value("1.2345678901234e-5")
    assert box.evaluate("(box) => box.scrollWidth <= box.clientWidth")
    for text, words in {"0,05": "point", "fast": "Type a number", "1/0": "finite"}.items():
        type_in(shown, "w", text)
        expect(refusal).to_contain_text(words)
    expect(type_in(shown, "w", "1/7")).to_have_value(repr(1 / 7))
    expect(refusal).to_have_count(0)
    type_in(shown, "end time", "0")
    expect(refusal).to_contain_text("starts at 0")


def test_events_are_marked_and_listed_to_the_last(show):
    shown = show("u { x = 0 } F { 1 } stop { 1 - x } reset { 0 }", 300.5)
    assert len(corners(shown.locator(".dsl-event"))) == 300
    press(shown, "Solver", "tab")
    press(shown, "Next page")
    expect(shown.locator(".dsl-events")).to_have_text(re.compile("300 events.*2 / 60.*t = 6"))


def test_the_solver_tab_says_which_methods_ran(show):
    stiffening = "u { x = 1 } F { -exp(3 * t) * (x - cos(t)) }"
    ran = dl.compile(stiffening).solve(6, method="auto").stats.methods
    assert len(ran) > 1
    shown = show(stiffening, 6)
    press(shown, "Solver", "tab")
    legend = shown.locator(".dsl-legend", has_text="step size")
    expect(legend).to_contain_text("BDF")
    shown.get_by_label("Method").select_option("auto")
    for name, steps in ran.items():
        expect(legend).to_contain_text(re.compile(f"{name}, {steps:,} step", re.IGNORECASE))
    expect(shown.get_by_role("img", name="step sizes").locator(".dsl-curve")).to_have_count(
        len(ran)
    )


def test_a_dose_has_a_mark_that_can_be_read(show):
    doses = {"t": [0, 2.5], "to": "x", "amount": [3, 7]}
    shown = show(CIRCLE, 5, doses=doses)
    expect(small_print(shown)).to_contain_text("▼ is a dose")
    (_, _), (x, y) = corners(shown.locator(".dsl-dose"))
    shown.locator(".dsl-axes").hover(position={"x": x, "y": y + 50})
    expect(shown.locator(".dsl-tip")).to_contain_text("dose to x7")


@pytest.mark.parametrize(
    ("rate", "words"), [("T_i * T_i", "last moments"), ("200 * T_i", "colours are logarithmic")]
)
def test_a_heat_map_that_blows_up_shows_what_came_before(show, rate, words):
    starts = ", ".join(map(str, np.linspace(-1, 1, 12)))
    shown = show(f"a_i {{ {starts} }} u_i {{ T = a_i }} F_i {{ {rate} }}", 2)
    expect(small_print(shown)).to_contain_text(words)
    assert shown.locator("canvas").evaluate(COLOURS) > 10


def test_a_caret_stands_under_its_text(show):
    shown = show("u { x = 1 } F { -x }\nout { 1 + sqrt(x - 0.5) }", 2)
    expect(small_print(shown)).to_contain_text("not finite")
    lefts = shown.locator(".dsl-notice .dsl-excerpt").evaluate(
        """({ firstChild: text }) => ["sqrt", "^"].map((word) => {
          const range = new Range();
          range.setStart(text, text.data.indexOf(word));
          return range.getBoundingClientRect().left;
        })"""
    )
    assert lefts[0] == pytest.approx(lefts[1], abs=1)
