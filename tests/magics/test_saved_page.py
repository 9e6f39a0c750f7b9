"""A saved page in Chromium, offline, against the workbench that it was saved from."""

import io
import re

import numpy as np
import pytest
from chromium import browser, expect
from notebook_shell import ask, notebook_shell, run
from numpy.testing import assert_allclose

import diffsl_lab as dl
from benchmarks import problems
from diffsl_lab import cli

slow = pytest.mark.slow

# Lets a test put its own requests to the page's worker.
SPY = """Worker = class extends Worker {
  constructor(url) {
    super(url);
    const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
    window.ask = (request) => new Promise((done) => {
      this.addEventListener("message", ({ data }) => {
        if (data.id === "test") done(JSON.stringify(data.content ?? data, plain));
      });
      this.postMessage({ id: "test", ...request });
    }).then(JSON.parse);
  }
};"""
NASTY = "</script><img src=x onerror=alert(1)><!-- $title"
DOSED = f"""// {NASTY}
in_i {{ k = 0.3, `a&b=<i>` = 70, push = 0 }}
u_i {{ gut = 0, blood = 0 }}
F_i {{ push - gut, gut - k * blood * erf(1 + blood) }}
stop {{ blood - 400 }}
out_i {{ `=c, "mg"` = blood / 2, gut }}
"""
DOSES = [
    {"t": 0, "to": "gut", "amount": "a&b=<i>", "every": 4, "count": 3},
    {"t": 1, "to": "blood", "amount": 30, "duration": 2},
]
TIMES = np.linspace(0, 12, 49)
SOLUTION = {"chosen": [0], "maps": False, "log_time": None, "log_values": False, "phase": None}
SENSITIVITIES = {"output": None, "on_page": list(range(8)), "scaled": True, "log_time": False}


class Visitor:
    def __init__(self, page, folder):
        self.page, self.path, self.errors, self.requests = page, folder / "page.html", [], []
        page.set_default_timeout(1000 * browser.PATIENCE)
        page.context.set_offline(True)
        page.add_init_script(SPY)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, workbench=None, address=""):
        if workbench:
            workbench.save(self.path)
        self.page.goto("about:blank")
        self.page.goto(self.path.as_uri() + address)
        return self.settled()

    def settled(self):
        expect(self.page.locator(".dsl-workbench")).to_have_attribute("aria-busy", "false")
        return self.page

    def ask(self, view, changes=None, **args):
        request = {"view": view, "args": args, "changes": changes}
        return self.page.evaluate("(request) => ask(request)", request)

    def move(self, slider, to):
        """Return the value that the slider's box then shows."""
        self.page.locator(".dsl-track").nth(slider).fill(str(to))
        return float(self.settled().locator(".dsl-box").nth(slider).input_value())

    def csv(self):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="CSV").click()
        header, _, rows = download.value.path().read_text(encoding="utf-8").partition("\n")
        return header, np.loadtxt(io.StringIO(rows), delimiter=",", ndmin=2).T


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser.new_page() as page:
        yield Visitor(page, tmp_path_factory.mktemp("page"))


@pytest.fixture
def visitor(chromium):
    yield chromium
    errors, chromium.errors[:] = list(chromium.errors), []
    assert errors == []
    assert all(url.startswith(("file:", "blob:", "data:")) for url in chromium.requests)


@pytest.fixture(scope="module")
def dosed():
    return dl.compile(DOSED)


@pytest.fixture(scope="module")
def dosed_page(dosed, tmp_path_factory):
    dosed.explore(TIMES, doses=DOSES).save(path := tmp_path_factory.mktemp("dosed") / "page.html")
    return path.read_bytes()


@pytest.fixture
def at_dosed(visitor, dosed_page):
    visitor.path.write_bytes(dosed_page)
    visitor.open()
    return visitor


def assert_alike(got, wanted, share=1e-4, path=""):
    """Arrays may differ by a `share` of their largest entry."""
    if isinstance(wanted, dict):
        for key in wanted.keys() - {"seconds", "steps", "size", "settings", "id", "methods"}:
            assert_alike(got[key], wanted[key], share, f"{path}.{key}")
    elif isinstance(wanted, np.ndarray | float):
        size = np.abs(np.nan_to_num(wanted)).max(initial=0)
        assert_allclose(np.array(got, float), wanted, 0, share * size, err_msg=path)
    elif isinstance(wanted, list):
        assert len(got) == len(wanted), path
        for at, pair in enumerate(zip(got, wanted, strict=True)):
            assert_alike(*pair, share, f"{path}[{at}]")
    else:
        assert got == wanted, path


def test_a_slider_moves_the_solution_that_csv_downloads(at_dosed, dosed):
    params = {"a&b=<i>": at_dosed.move(1, 30)}
    header, (t, *y) = at_dosed.csv()
    assert params != {"a&b=<i>": 70}
    assert header == 't,"\'=c, ""mg""",gut'
    assert_allclose(t, TIMES)
    assert_allclose(y, dosed.solve(TIMES, params, doses=DOSES).y, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("view", "changes", "args"),
    [
        ("controls", {"rtol": 1e-7}, {"search": "K"}),
        ("solution", None, SOLUTION | {"chosen": [0, 1, 2], "log_time": True}),
        ("solution", {"inputs": {"1": 900}}, SOLUTION | {"chosen": [0, 1], "phase": []}),
        ("solution", {"inputs": {"0": 2}}, SOLUTION | {"chosen": [0, 1], "maps": True}),
        ("solution", {"inputs": {"0": 2}}, SOLUTION | {"at_start": True}),
        ("solution", {"end": -1}, SOLUTION),
        ("sensitivities", {"inputs": {"0": 0.5}}, SENSITIVITIES),
        ("sensitivities", None, SENSITIVITIES | {"output": 1, "scaled": False}),
    ],
)
def test_the_page_answers_as_the_notebook_does(at_dosed, dosed, view, changes, args):
    wanted = ask(dosed.explore(TIMES, doses=DOSES), view, changes, **args)
    assert_alike(at_dosed.ask(view, changes, **args), wanted)


@slow
def test_a_page_runs_the_taylor_method(visitor, dosed):
    workbench = dosed.explore(TIMES, doses=DOSES, method="taylor")
    assert list(dosed.solve(TIMES, doses=DOSES, method="taylor").stats.methods) == ["taylor"]
    visitor.open(workbench)
    assert_alike(visitor.ask("solution", **SOLUTION), ask(workbench, "solution", None, **SOLUTION))


def test_the_address_keeps_the_settings(at_dosed):
    page, value = at_dosed.page, at_dosed.move(1, 30)
    page.get_by_label("Relative tolerance").select_option("0.001")
    expect(page).to_have_url(re.compile(rf"#a%26b%3D%3Ci%3E={value:g}&@rtol=0.001$"))
    at_dosed.open(address=f"#{page.url.partition('#')[2]}&k=oops&@end=0&@method=x&constructor=1")
    expect(page.locator(".dsl-box").nth(1)).to_have_value(f"{value:g}")
    assert at_dosed.ask("solution", **SOLUTION)["settings"] == [12, 1e-3, "bdf"]
    page.evaluate("location.hash = 'k=2'")
    expect(page.locator(".dsl-box").nth(0)).to_have_value("2")
    expect(page.locator(".dsl-box").nth(1)).to_have_value("70")


def test_every_tab_fits_a_phone_and_shows_text_as_text(at_dosed):
    page = at_dosed.page
    page.set_viewport_size({"width": 360, "height": 700})
    for tab in page.get_by_role("tab").all():
        tab.click()
        expect(at_dosed.settled().locator(".dsl-notice.dsl-error")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.get_by_role("tab", name="Layouts").click()
    page.locator(".dsl-layouts input").fill("blood")
    expect(page.locator(".dsl-layouts")).to_contain_text("the page was saved with")
    expect(page.locator(".dsl-tensors tbody tr")).to_have_count(1)
    page.get_by_role("tab", name="AST").click()
    expect(page.locator(".dsl-source:visible")).to_contain_text(NASTY)
    expect(page.locator("img")).to_have_count(0)


def test_a_model_that_cannot_run_there_is_refused_with_the_reason(tmp_path):
    with notebook_shell() as shell:
        run(shell, "%%diffsl half\nk { 2 }")
        with pytest.raises(ValueError, match="cannot be saved as a page: it has no u or F yet"):
            shell.user_ns["half"].explore().save(tmp_path / "half.html")
    assert not list(tmp_path.iterdir())


@slow
@pytest.mark.parametrize(
    "name", ["robertson", "bouncing_ball", "pk_dosing", "transistor_amplifier", "battery_spme"]
)
def test_the_reference_problems_have_the_numbers_of_solve(visitor, name):
    problem = problems.load(name)
    # The amplifier has no input of its own.
    source = problem.source.replace("supply { 6 }", "in { supply = 6 }")
    model, tight = dl.compile(source), {"rtol": 1e-8, "atol": 1e-10}
    params = problem.params if len(problem.params) else None
    visitor.open(workbench := model.explore(problem.t_eval, params, **tight))
    moved = {"inputs": {"0": visitor.move(0, 5)}}
    wanted = ask(workbench, "sensitivities", moved, **SENSITIVITIES)
    assert_alike(visitor.ask("sensitivities", **SENSITIVITIES), wanted, 1e-4)
    solution = model.solve(problem.t_eval, workbench.params, **tight)
    for got, row in zip(visitor.csv()[1], [solution.t, *solution.y], strict=True):
        assert_alike(got, row, 1e-6)


DAE = "dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }"
BALL = "u_i { h = 1, v = 0 } F_i { v, -2 } stop { h } reset_i { h, -v / 2 }"


@slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("u { x = 1 } F { x * x }", {}),
        ("u { x = 0 } F { 1 / (1 - t) }", {}),
        ("u_i { x = 1, y = 0 } F_i { -1, log(x) }", {}),
        ("u_i { x = 0, y = 0 } F_i { -1, log(x - 1) }", {}),
        ("u { x = 1 } F { -x }", {"rtol": 1e-17, "atol": 1e-30}),
        ("u { x = 1 } F { cos(1e3 * t) }", {"max_steps": 99}),
        ("u { x = 1e-10 } F { -x } out { sqrt(-x) }", {}),
        (f"u_i {{ x = 0, z = 1 }} {DAE} F_i {{ z, x - sin(t) }}", {}),
        (f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -x, exp(z) + x }}", {}),
        (f"u_i {{ x = 1, z = 1 }} {DAE} F_i {{ -1, z * z - x }}", {}),
        (f"u_i {{ x = 1, z = -1 }} {DAE} F_i {{ -x, log(-1 - z * z) }}", {}),
        (BALL, {}),
        ("u { x = 0 } F { 1 } stop_i { x, x - 1, 2 * x - 2 }", {}),
    ],
)
def test_failures_and_notes_are_in_pythons_words(visitor, source, options):
    def words(reply):
        """Without the excerpt, which needs Python, and the numbers, whose last digits differ."""
        text = "\n".join([reply["failure"] or "", *reply["notes"]])
        text = re.sub(r"\n((note|hint): .*|\s*(-->|\d* \|).*)", "", text)
        return re.sub(r"-?\d[\d.]*(e[+-]\d+)?", "#", text)

    visitor.open(workbench := dl.compile(source).explore(5, **options))
    got, wanted = visitor.ask("solution", **SOLUTION), ask(workbench, "solution", **SOLUTION)
    assert words(got) == words(wanted) != ""
    assert got["reached"] == pytest.approx(wanted["reached"], 0.05)


@slow
def test_long_solutions_and_vectors_are_thinned_as_in_the_notebook(visitor):
    source = "in { w = 3 } u_i { (0:250): x = 0 } F_i { w * cos(w * t) - x_i }"
    visitor.open(workbench := dl.compile(source).explore(np.linspace(0, 9, 2001)))
    for args in (SOLUTION, SOLUTION | {"maps": True}):
        assert_alike(visitor.ask("solution", **args), ask(workbench, "solution", **args), 2e-2)
    wanted = ask(workbench, "solution", {"end": 4}, **SOLUTION)
    assert_alike(visitor.ask("solution", {"end": 4}, **SOLUTION), wanted)


@slow
def test_many_marks_inputs_and_outputs_are_capped_as_in_the_notebook(visitor):
    inputs, states = (", ".join(f"{name}{n} = {n + 1}" for n in range(16)) for name in "kx")
    model = dl.compile(f"in_i {{ {inputs} }} u_i {{ {states} }} F_i {{ -in_i * u_i / 100 }}")
    doses = [
        {"t": 0.1, "to": "x0", "amount": 1e-3, "every": 0.00137, "count": 2500},
        {"t": 0.1, "to": "x1", "amount": 1e-3, "every": 0.00137, "count": 2500, "duration": 1e-4},
    ]
    visitor.open(workbench := model.explore(np.linspace(0, 4, 9), doses=doses))
    wanted = ask(workbench, "sensitivities", **SENSITIVITIES)
    assert len(wanted["omitted"]) == 6
    assert_alike(visitor.ask("sensitivities", **SENSITIVITIES), wanted, 1e-5)


@slow
def test_the_portrait_follows_the_sliders_and_takes_clicks(visitor):
    model = dl.compile("in { a = 1 } u_i { x = 0.5, v = 0 } F_i { v, a * x - x^3 - v / 4 }")
    page = visitor.open(workbench := model.explore(20))
    page.get_by_role("tab", name="Dynamics").click()
    expect(page.locator(".dsl-trajectory")).to_have_count(1)
    page.get_by_label("Phase portrait").click(position={"x": 200, "y": 60})
    expect(page.locator(".dsl-trajectory")).to_have_count(2)
    frame = {"names": ["x", "v"], "limits": [[-3, 3], [-2, 2]]}
    wanted = ask(workbench, "portrait", {"inputs": {"0": 4}}, **frame, may_grow=False)
    got = visitor.ask("portrait", {"inputs": {"0": 4}}, **frame)
    assert_alike(got["arrows"], wanted["arrows"])
    for spots in (got["equilibria"], wanted["equilibria"]):
        spots.sort(key=lambda spot: spot["x"])
        assert_allclose([spot.pop("x") + spot.pop("y") for spot in spots], [-2, 0, 2], atol=1e-8)
    assert got["equilibria"] == wanted["equilibria"]
    path = visitor.ask("trajectory", **frame, start=[1, 1], duration=3)["path"]
    assert_allclose(np.array(path)[:, -1], model.solve([3], [4], u0=[1, 1]).y[:, 0], 1e-4)


@slow
def test_a_hard_solve_leaves_the_page_alive(visitor):
    model = dl.compile("in { w = 1 } u_i { x = 1, v = 0 } F_i { w * v, -w * x }")
    page = visitor.open(model.explore([0, 9], max_steps=10**12))
    page.get_by_label("w value").fill("1e12")
    page.keyboard.press("Enter")
    page.get_by_role("tab", name="Equations").click()
    expect(page.locator(".dsl-paper math").first).to_be_visible()
    expect(page.locator(".dsl-workbench")).to_have_attribute("aria-busy", "true")
    page.get_by_role("tab", name="Solution").click()
    expect(page.locator(".dsl-error").first).to_contain_text("this page waits at most 15 s")


@slow
def test_a_mass_matrix_that_changes_rank_says_so(visitor):
    source = "in { m = 1 } u_i { x = 1, z = 1 } dudt_i { dx = 0, dz = 0 } M_i { dx, m * dz }"
    visitor.open(dl.compile(source + "F_i { -x, x - z }").explore(1))
    assert visitor.ask("solution", {"inputs": {"0": 2}}, **SOLUTION)["failure"] is None
    assert "its rank" in visitor.ask("solution", {"inputs": {"0": 0}}, **SOLUTION)["failure"]


@slow
def test_the_command_writes_a_page_with_its_method_and_bdf(visitor, tmp_path):
    (source := tmp_path / "decay.ds").write_text("in { k = 1 } u { x = 1 } F { -k * x }")
    flags = "--time 2 --set k=0.5 --method tsit5".split()
    assert cli.main(["page", str(source), str(visitor.path), *flags]) == 0
    assert visitor.open().title() == "decay"
    for method in ("tsit5", "bdf"):
        visitor.page.get_by_label("Method").select_option(method)
        t, x = visitor.csv()[1]
        assert t[-1] == 2
        assert_allclose(x, np.exp(-0.5 * t), 1e-5)


@slow
def test_a_standalone_cell_is_live_in_any_html(visitor):
    with notebook_shell() as shell:
        cell = (
            f"%%diffsl --standalone --time 2\n// {NASTY}\nin {{ k = 1 }} u {{ 1 }} F {{ -k * u }}"
        )
        bundle = run(shell, cell).bundle
    assert {"text/plain", "text/html"} <= set(bundle)
    visitor.path.write_text(f"<!doctype html><p>Above</p>{bundle['text/html']}", encoding="utf-8")
    visitor.page.goto(visitor.path.as_uri())
    inside = visitor.page.frame_locator("iframe")
    inside.locator(".dsl-track").first.fill("50")
    expect(inside.locator(".dsl-omitted")).to_contain_text("Dashed")
    height = inside.locator("html").evaluate("(root) => root.offsetHeight")
    expect(visitor.page.locator("iframe")).to_have_css("height", f"{height}px")


@slow
def test_the_notebook_offers_the_page_and_csv(dosed):
    workbench = dosed.explore(TIMES, doses=DOSES)
    assert ask(workbench, "page")["text"].startswith("<!doctype html>")
    rows = np.loadtxt(io.StringIO(ask(workbench, "csv")["text"]), delimiter=",", skiprows=1)
    assert (np.vstack([TIMES, workbench.solution.y]) == rows.T).all()
