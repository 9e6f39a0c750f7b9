"""What the IR, Profile, Layouts and AST tabs draw and say, in Chromium."""

import secrets

import pytest
from chromium import expect

import diffsl_lab as dl

DECAY = "in { k = 2 }\nu { x = 1 }\nrate { k * x^2 * (x > 0 and not t > 99) }\nF { -rate }"


@pytest.fixture
def open_tab(bare):
    def opened(text, tab):
        shown = bare.show(dl.compile(text).explore(1))
        shown.get_by_role("tab", name=tab, exact=True).click()
        return shown

    yield opened
    expect(bare.page.locator(".dsl-error")).to_have_count(0)
    assert bare.errors == []


def source_line(shown, number):
    return shown.locator(f'.dsl-source:visible .dsl-line[data-line="{number}"]')


def test_the_header_names_what_was_rebuilt(open_tab):
    dl.compile(DECAY)
    # A form that no cache has seen, even one that outlasts the tests.
    unseen = "".join(f" {secrets.choice('+-')} rate" for _ in range(40))
    shown = open_tab(DECAY.replace("-rate", f"-50 * rate{unseen}"), "IR")
    expect(shown.locator(".dsl-header")).to_contain_text("rebuilt F · reused 2")


def test_pointing_at_a_line_turns_to_its_code_or_says_where_that_is(open_tab):
    long = " + ".join(f"sin({n} * a)" for n in range(2, 200))
    shown = open_tab(f"u_i {{ a = 1, b = 1 }}\ng {{ a * a }}\nF_i {{ {long},\ntanh(g) }}", "IR")
    shown.get_by_role("button", name="LLVM").click()
    expect(shown.locator(".dsl-pager:visible")).to_contain_text("1 / 2")
    source_line(shown, 4).hover()
    expect(shown.locator(".dsl-listing .dsl-lit", has_text="tanh")).to_be_visible()
    expect(shown.locator(".dsl-pager:visible")).to_contain_text("2 / 2")
    source_line(shown, 2).hover()
    expect(shown.locator(".dsl-hint")).to_contain_text("click it to see that of g")


@pytest.mark.slow
def test_passes_are_stepped_through_as_diffs(open_tab):
    shown = open_tab(DECAY, "IR")
    shown.get_by_role("button", name="Passes").click()
    shown.get_by_role("button", name="Next pass").click()
    expect(shown.locator(".dsl-explanation")).to_contain_text("share a body")
    expect(shown.locator('.dsl-listing [data-change="-"]').first).to_be_visible()


@pytest.mark.slow
def test_the_heat_strip_has_a_share_for_each_line_with_code(open_tab):
    shown = open_tab("k { 2 }\nu_i { (0:100): 1 }\nF_i { -k * sin(u_i) }", "Profile")
    expect(source_line(shown, 3).locator(".dsl-heat")).to_contain_text("%")
    expect(source_line(shown, 1).locator(".dsl-heat")).to_be_empty()
    expect(shown.locator(".dsl-method")).to_contain_text("Measured by sampling")


def test_values_follow_a_slider(open_tab):
    shown = open_tab(DECAY, "Layouts")
    expect(shown.locator(".dsl-values")).to_have_text("−2")
    shown.get_by_role("tab", name="Solution").click()
    shown.get_by_label("k value").fill("3")
    shown.get_by_label("k value").press("Enter")
    shown.get_by_role("tab", name="Layouts").click()
    expect(shown.locator(".dsl-values")).to_have_text("−3")


def test_a_pattern_says_how_much_a_dot_covers(open_tab):
    shown = open_tab("u_i { (0:600): 1 } F_i { -u_i }", "Layouts")
    expect(shown.locator(".dsl-pattern", has_text="dF/du")).to_contain_text("any in 5 × 5")
    expect(shown.locator(".dsl-layouts")).to_contain_text("1 to 36 of 600")


def test_the_curves_of_inputs_at_zero_say_that_they_are_not_scaled(open_tab):
    shown = open_tab("in { feed = 0 } u { x = 1 } F { feed - x }", "Sensitivities")
    expect(shown.locator(".dsl-omitted:visible")).to_contain_text("inputs at 0 are ∂y/∂p")


def test_the_tree_draws_every_operator(open_tab):
    labels = open_tab(DECAY, "AST").locator(".dsl-n-operator .dsl-label")
    expect(labels).to_have_text(["×", "×", "^", "and", ">", "not", ">", "−"])


@pytest.mark.slow
def test_the_kernel_of_a_gpu_sweep_is_shown_as_ptx(open_tab):
    shown = open_tab("in { k = 1 } u { 1 } F { -k * u }", "IR")
    shown.get_by_label("Kernel").select_option("sweep")
    shown.get_by_role("button", name="Assembly").click()
    expect(shown.locator(".dsl-listing")).to_contain_text(".entry sweep")
    expect(shown.get_by_label("Target")).to_be_hidden()
