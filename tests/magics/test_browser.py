"""The workbench in real JupyterLab, in Chromium."""

import pytest
from chromium import browser, expect

MARKUP = "<script>window.broken = 1</script><img src=x onerror='window.broken = 1'>"
CELL = f"""%%diffsl lv --time 10
// {MARKUP}
in {{ alpha = 1.5, delta = 1 }}
u_i {{ prey = 1, predator = 1 }}
F_i {{
  prey * (alpha - predator),
  predator * (delta * prey - 3),
}}"""
HEAT = """%%diffsl heat --time 1
L_ij { (0..20, 0..20): -2, (0..19, 1..20): 1, (1..20, 0..19): 1 }
u_i { (0:20): T = 1 }
F_i { L_ij * T_j }"""
FAILING = f"%%diffsl bad --time 2\nin {{ k = 1 }} u {{ x = 1 }}\nF {{ sqrt(k - t) }} // {MARKUP}"
SOMETHING_OF_EACH_TAB = {
    "Sensitivities": ".dsl-ranking li",
    "Equations": "mfrac",
    "AST": "[role=treeitem]",
    "Layouts": ".dsl-spy",
    "IR": ".dsl-listing .dsl-line",
    "Solver": ".dsl-counters b",
    "Solution": ".dsl-curve",
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with browser.jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        lab.open(["%load_ext diffsl_lab", CELL, "pass"])
        lab.run(0)
        yield lab


@pytest.fixture
def lab(opened):
    yield opened
    errors, opened.errors[:] = list(opened.errors), []
    assert errors == []
    homes = tuple(f"{scheme}://{opened.address}/" for scheme in ("http", "ws", "blob:http"))
    assert [url for url in opened.requests if not url.startswith((*homes, "data:"))] == []
    assert opened.page.evaluate("window.broken") is None


def workbench(lab, tab, source=CELL):
    shown = lab.run(1, source).locator(".dsl-workbench")
    shown.get_by_role("tab", name=tab, exact=True).click()
    return shown


def test_every_tab_opens_and_shows_markup_as_text(lab):
    shown = workbench(lab, "Solution")
    for tab, selector in SOMETHING_OF_EACH_TAB.items():
        shown.get_by_role("tab", name=tab, exact=True).click()
        expect(shown.locator(f"{selector}:visible").first).to_be_visible()
        if tab in ("AST", "IR"):
            expect(shown.locator(".dsl-source:visible")).to_contain_text(MARKUP)
    expect(shown.locator("script, img, .dsl-error")).to_have_count(0)


def test_dragging_a_slider_redraws_the_curve_and_tells_python(lab):
    shown = workbench(lab, "Solution")
    curve, slider = shown.locator(".dsl-curve").first, shown.get_by_role("slider", name="alpha")
    before, box = curve.get_attribute("d"), slider.bounding_box()
    slider.hover()
    lab.page.mouse.down()
    lab.page.mouse.move(box["x"] + box["width"] + 5, box["y"] + box["height"] / 2, steps=8)
    lab.page.mouse.up()
    expect(curve).not_to_have_attribute("d", before)
    expect(shown).to_have_attribute("aria-busy", "false")
    expect(lab.run(2, "lv_workbench.params")).to_contain_text("{'alpha': 3.0, 'delta': 1.0}")
    lab.run(2, "lv_workbench.params = {'alpha': 1.5}")
    expect(shown.get_by_label("alpha value")).to_have_value("1.5")
    expect(curve).to_have_attribute("d", before)


def test_source_and_code_light_each_other(lab):
    shown = workbench(lab, "IR")
    source, lit = shown.locator(".dsl-source"), shown.locator(".dsl-listing .dsl-lit")
    shown.get_by_role("button", name="Optimised").click()
    expect(shown.locator(".dsl-listing")).to_contain_text("fmul")
    source.locator("[data-line='7']").hover()
    expect(lit.filter(has_text="fmul")).to_have_count(2)
    source.locator("[data-line='6']").hover()
    expect(lit.filter(has_text="fmul")).to_have_count(1)
    shown.locator(".dsl-listing .dsl-line", has_text="fsub").first.hover()
    expect(source.locator(".dsl-lit")).to_have_text(["alpha", " ", "-", " ", "predator"])

    # Running the cell again keeps the place, and offers the difference.
    shown = lab.run(1, CELL.replace("delta * prey", "delta / prey")).locator(".dsl-workbench")
    shown.get_by_role("button", name="Diff").click()
    expect(shown.locator("[data-change='+']", has_text="fdiv")).to_have_count(1)


def test_source_and_tree_light_each_other(lab):
    shown = workbench(lab, "AST")
    shown.get_by_role("treeitem").filter(has_text="subtract").first.hover()
    expect(shown.locator(".dsl-source .dsl-lit")).to_have_text(["alpha", " ", "-", " ", "predator"])
    shown.locator(".dsl-source:visible [data-line='7'] .dsl-t-input").hover()
    expect(shown.locator(".dsl-tree .dsl-lit")).to_contain_text("delta")


def test_the_keyboard_works_the_controls(lab):
    shown, press = workbench(lab, "Solver"), lab.page.keyboard.press
    press("ArrowRight")
    expect(shown.get_by_role("tab", name="Solution")).to_have_attribute("aria-selected", "true")
    for key in ("Tab", "Tab", "Tab", "End"):
        press(key)
    expect(shown.get_by_label("alpha value")).to_have_value("3")
    shown.get_by_role("button", name="Phase plane").press("Enter")
    expect(shown.get_by_role("img", name="predator against prey")).to_be_visible()
    shown.get_by_role("button", name="Curves").press("Space")
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab", "Tab", "Space", "Escape"):  # Untick predator.
        press(key)
    expect(shown.locator("summary")).to_contain_text("1 of 2")
    expect(shown.locator(".dsl-curve:visible")).to_have_count(1)
    expect(shown.get_by_role("img", name="against time").first).to_be_visible()
    expect(shown).to_have_attribute("aria-busy", "false")
    shown.locator(".dsl-axes:visible").first.press("ArrowRight")
    expect(shown.locator(".dsl-tip:visible")).to_contain_text("prey")


def test_a_vector_is_a_heat_map_that_can_be_read(lab):
    shown = workbench(lab, "Solution", HEAT)
    expect(shown).to_have_attribute("aria-busy", "false")
    shown.get_by_role("img", name="heat map of T").hover()
    expect(shown.locator(".dsl-tip:visible")).to_contain_text("T[")


def test_the_controls_outlive_a_failed_solve(lab):
    shown = workbench(lab, "Solution", FAILING)
    expect(shown.locator(".dsl-error")).to_contain_text("<script>")
    expect(shown.locator(".dsl-curve")).to_be_visible()
    shown.get_by_label("k value").select_text()
    lab.page.keyboard.type("5")
    lab.page.keyboard.press("Enter")
    expect(shown.locator(".dsl-error")).to_have_count(0)
