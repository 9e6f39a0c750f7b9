"""The notebook where people have one: slow, restarted, reopened, exported, in other hosts."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from chromium import browser, expect

pytestmark = pytest.mark.slow

LOAD = "%load_ext diffsl_lab"
CELL = "%%diffsl pk --time 1\n// It's first order.\nin { k = 2 }\nu { x = 1 }\nF { -k * x }"
RELEASED = Path(__file__).with_name("saved_by_release.ipynb")
_STYLES = """(editor) => {
  const walker = document.createTreeWalker(editor, NodeFilter.SHOW_TEXT);
  const styles = {};
  while (walker.nextNode()) {
    const { color, fontWeight } = getComputedStyle(walker.currentNode.parentElement);
    styles[walker.currentNode.data.trim()] = `${color} ${fontWeight}`;
  }
  return styles;
}"""


def started(lab, name):
    lab.open([LOAD, CELL], name)
    lab.run(0)
    return lab.run(1)


def slide(output, value):
    """Type a value for k, and see the curve follow."""
    curve = output.locator(".dsl-curve")
    before = curve.get_attribute("d")
    output.get_by_label("k value").fill(value)
    output.get_by_label("k value").press("Enter")
    expect(curve).not_to_have_attribute("d", before)
    expect(output.locator(".dsl-notice")).to_have_count(0)


def expect_saved_picture(output):
    expect(output.locator("img")).to_be_visible()
    expect(output.locator("img")).not_to_have_js_property("naturalWidth", 0)
    expect(output).to_contain_text("Run it again")
    expect(output).not_to_contain_text("Error")


def styles(lab, index):
    """Return the colour and weight of each run of text in a cell's editor."""
    return lab.cell(index).locator(".cm-content").evaluate(_STYLES)


def contrast(one, other):
    """As WCAG 2 defines it, for colours such as "rgb(1, 2, 3)"."""

    def luminance(colour):
        parts = [int(part) / 255 for part in colour[4:-1].split(",")]
        r, g, b = (x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in parts)
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05

    low, high = sorted(map(luminance, (one, other)))
    return high / low


class TestInJupyterLab:
    @pytest.fixture(scope="class")
    @staticmethod
    def lab(tmp_path_factory):
        with browser.jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
            yield lab

    def test_a_cell_has_the_colours_of_diffsl(self, lab):
        model = """%%diffsl --time 2 # first
// It's a comment, for all that.
`k on`_i { 1.5e3 } /* and so
is this */ or { 2 } # and this
F { mod(t, 2)^2 >= {{n}} and not inf, or % 3 }"""
        lab.open(["# python\nif plain + 1: 'text'", model, "x // half"], "colours.ipynb")
        expect(lab.cell(1).locator(".cm-line span", has_text="for all that")).to_be_visible()
        python, ours = styles(lab, 0), styles(lab, 1)
        comments = ("# first", "// It's a comment, for all that.", "/* and so", "is this */")
        assert {ours[text] for text in (*comments, "# and this")} == {python["# python"]}
        assert {ours[text] for text in ("F", "and", "not")} == {python["if"]}
        assert {ours[text] for text in ("^", ">=", "%")} == {python["+"]}
        assert ours["1.5e3"] == python["1"]
        assert python["plain"] not in {ours[text] for text in ("`k on`", "mod", "{{n}}", "inf")}
        assert {ours.get("or"), ours.get(", or")} & {python["if"]} == set()

        # The language follows the text as it is typed, and so does the key for comments.
        editor = lab.cell(2).locator(".cm-content")
        assert styles(lab, 2)["//"] == python["+"]
        editor.click()
        editor.press("Control+Home")
        lab.page.keyboard.insert_text("%%diffsl\n")
        expect(editor.locator("span", has_text="// half")).to_be_visible()
        editor.press("Control+/")
        expect(editor).to_contain_text("// x // half")

    def test_the_text_can_be_read_in_each_theme_of_vs_code(self, lab):
        output = started(lab, "themes.ipynb")
        themes = {
            "vscode-dark": "#1f1f1f",
            "vscode-light": "#fff",
            "vscode-high-contrast": "#000",
            "vscode-high-contrast vscode-high-contrast-light": "#fff",
        }
        for classes, background in themes.items():
            ink, paper = output.locator(".dsl-workbench").evaluate(
                """(root, [classes, background]) => {
                  const { body } = document;
                  delete body.dataset.jpThemeLight;
                  body.className = classes;
                  body.style.setProperty("--jp-layout-color0", "white");
                  body.style.setProperty("--vscode-editor-background", background);
                  return [getComputedStyle(root).color, getComputedStyle(root).backgroundColor];
                }""",
                [classes, background],
            )
            assert contrast(ink, paper) > 7, classes

    def test_after_a_restart_the_workbench_says_what_to_do(self, lab):
        output = started(lab, "restart.ipynb")
        slide(output, "3")
        lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(output.locator(".dsl-notice")).to_contain_text("Run the cell again")
        expect(output.get_by_role("slider", name="k")).to_be_disabled()
        expect(output.locator(".dsl-curve")).to_be_visible()
        output.get_by_role("tab", name="Solver").click()
        expect(output.locator(".dsl-notice")).to_have_count(1)
        expect(output).not_to_contain_text("Cannot send")
        output.get_by_role("tab", name="Solution").click()
        lab.wait_for_kernel()
        lab.run(0)
        slide(lab.run(1), "4")

    def test_a_reloaded_page_gets_its_live_workbench_back(self, lab):
        slide(started(lab, "reload.ipynb"), "3")
        lab.command("docmanager:save")
        lab.visit("reload.ipynb")
        expect(lab.cell(1).get_by_label("k value")).to_have_value("3")
        slide(lab.cell(1), "4")

    @pytest.mark.parametrize("trouble", ["throttled", "stalled"])
    def test_the_first_workbench_comes_up_on_a_slow_computer(self, lab, trouble):
        lab.open([LOAD, CELL], f"{trouble}.ipynb")
        lab.run(0)
        tools = lab.page.context.new_cdp_session(lab.page)
        if trouble == "throttled":
            tools.send("Emulation.setCPUThrottlingRate", {"rate": 6})
        else:  # Each module takes longer than anywidget waits, however quick this machine is.
            lab.page.evaluate(
                """() => {
                  const wait = "await new Promise((done) => setTimeout(done, 2500));";
                  window.Blob = class extends Blob {
                    constructor(parts, options) {
                      super(/export default/.test(parts[0]) ? [wait, ...parts] : parts, options);
                    }
                  };
                }"""
            )
        try:
            slide(lab.run(1), "3")
        finally:
            tools.send("Emulation.setCPUThrottlingRate", {"rate": 1})
        assert trouble == "throttled" or "Failed to initialize" in str(lab.errors)

    def test_the_export_to_html_keeps_the_picture(self, lab):
        expect(started(lab, "export.ipynb").locator(".dsl-curve")).to_be_visible()
        lab.page.evaluate(
            "void jupyterapp.commands.execute('notebook:export-to-format', { format: 'html' })"
        )
        expect(lab.page.get_by_label("Sanitize HTML output")).to_be_checked()
        with lab.page.expect_download() as download:
            lab.page.get_by_role("button", name="Ok", exact=True).click()
        html = download.value.path().read_text(encoding="utf-8")
        assert html.count('src="data:image/png;base64,') == 1
        assert "&lt;img" not in html

    def test_a_notebook_of_the_first_release_opens_and_runs(self, lab):
        shutil.copy(RELEASED, lab.server.folder)
        lab.visit(RELEASED.name)
        expect_saved_picture(lab.cell(1).locator(".jp-OutputArea"))
        lab.run(0)
        slide(lab.run(1), "3")


@pytest.mark.parametrize("program", ["jupyterlab", "notebook"])
def test_run_slide_save_and_reopen_the_next_day(tmp_path, program):
    if not find_spec(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}")
    with browser.jupyterlab(tmp_path, program) as lab:
        slide(started(lab, "mine.ipynb"), "3")
        expect(
            lab.cell(1).locator(".cm-line span", has_text="// It's first order.")
        ).to_be_visible()
        lab.command("docmanager:save")
    theirs = nbformat.read(tmp_path / "mine.ipynb", 4)
    theirs.metadata.title = "No longer what was signed"
    (tmp_path / "theirs.ipynb").write_text(json.dumps(theirs), encoding="utf-8")

    with browser.jupyterlab(tmp_path, program) as lab:
        for name, trusted in (("theirs.ipynb", False), ("mine.ipynb", True)):
            lab.visit(name)
            cell = "jupyterapp.shell.currentWidget.model.cells.get(1)"
            assert lab.page.evaluate(f"{cell}.trusted") == trusted
            expect_saved_picture(lab.cell(1).locator(".jp-OutputArea"))
        lab.run(0)
        slide(lab.run(1), "4")
        assert "widget" not in str(lab.errors)
