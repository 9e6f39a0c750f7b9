"""`%%diffsl` and `%diffsl_load`, in a real IPython shell."""

import base64
import io
import math
import os
import re
import subprocess
import sys

import IPython
import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from notebook_shell import notebook_shell, press_control_c, run

import diffsl_lab as dl
from diffsl_lab import inspection

WIDGET = "application/vnd.jupyter.widget-view+json"
DECAY = "in { k = 2 }\nu { x = 1 }\nF { -k * x }\n"


@pytest.fixture
def shell():
    with notebook_shell() as made:
        made.display_formatter.active_types = ["text/plain", WIDGET]  # Pictures are slow.
        yield made


@pytest.fixture
def rich_shell(shell):
    shell.display_formatter.active_types = shell.display_formatter.format_types
    return shell


def test_a_cell_binds_its_model_and_shows_a_widget_a_picture_and_text(rich_shell):
    shown = run(rich_shell, f"%%diffsl pk --time 1\n{DECAY}")
    assert rich_shell.user_ns["pk"].params == {"k": 2}
    assert len(shown.outputs) == 1
    assert WIDGET in shown.bundle
    assert base64.b64decode(shown.bundle["image/png"]).startswith(b"\x89PNG")
    assert "0.1353" in shown.bundle["text/plain"]


def test_static_and_quiet_choose_what_is_shown(shell):
    run(shell, f"%%diffsl\n{DECAY}")
    static = run(shell, f"%%diffsl --static\n{DECAY}").bundle
    assert "text/plain" in static
    assert WIDGET not in static
    assert "model_workbench" not in shell.user_ns
    assert not run(shell, f"%%diffsl other --quiet\n{DECAY}").outputs
    assert isinstance(shell.user_ns["other"], dl.Model)


@pytest.mark.parametrize(
    ("line", "exponent"),
    [
        ("--time 1 # a comment", -2),
        ("--t0 -1e-1 --time 1", -2.2),
        ("--time '1' --set k=3", -3),
        ("--set k=rate --time $end", -2),
        ("--time {end} --method tsit5", -8),
        ("--time -1", 2),
    ],
)
def test_the_options_reach_the_solver(shell, line, exponent):
    shell.user_ns.update(rate=0.5, end=4)
    assert not run(shell, f"%%diffsl --rtol 1e-10 --atol 1e-14 {line}\n{DECAY}").error
    final = shell.user_ns["model_workbench"].solution["x"][-1]
    assert final == pytest.approx(math.exp(exponent), rel=1e-7)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--set kk=1", "did you mean 'k'"),
        ("--set k", "k=2"),
        ("--time soon", "'soon'"),
        ("--time nan", "finite"),
        ("--rtol -1", "positive"),
        ("--method euler", "tsit5"),
        ("--colour red", "--colour"),
        ("--time '1", "quotation"),
    ],
)
def test_a_bad_option_is_named_and_leaves_the_model_bound(shell, line, words):
    run(shell, f"%%diffsl --quiet\n{DECAY}")
    before = shell.user_ns["model"]
    error = run(shell, f"%%diffsl {line}\n{DECAY}").error
    assert isinstance(error, UsageError)
    assert words in str(error)
    assert shell.user_ns["model"] is before


@pytest.mark.parametrize("blank_lines", [0, 2])
def test_a_compile_error_fails_the_cell_at_its_line_without_a_traceback(shell, blank_lines):
    run(shell, f"%%diffsl --quiet\n{DECAY}")
    before = shell.user_ns["model"]
    shown = run(shell, "\n" * blank_lines + "%%diffsl\nu { x = 1 }\nF { ln(x) }")
    assert isinstance(shown.error, dl.CompileError)
    assert shown.error.line == 3 + blank_lines
    assert "write `log`" in shown.stdout
    assert "Traceback" not in shown.stdout
    assert ".py" not in shown.stdout
    assert shell.user_ns["model"] is before


def test_a_warning_points_at_its_line(shell):
    with pytest.warns(dl.ModelWarning, match="added 2 times") as caught:
        run(shell, "%%diffsl --quiet\nb_i { 1, 2 }\ny { b_j + 1 }")
    assert caught[0].lineno == 3


def test_a_failed_solve_shows_its_cause_and_can_be_put_right(shell):
    shown = run(shell, "%%diffsl --time 2\nin { k = 1 }\nu { x = 1 }\nF { k * x * x }")
    assert not shown.error
    assert "failed at t = 0.9999" in shown.bundle["text/plain"]
    workbench = shell.user_ns["model_workbench"]
    workbench.params = {"k": 0.25}
    assert workbench.solution["x"][-1] == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("body", "least", "most"),
    [
        ("u { x = 1 } F { -1e-4 * x }", 4e4, 1e5),
        ("u { x = 1 } F { -1e3 * x }", 4e-3, 1e-2),
        ("u { x = 700 } F { -1 } stop { x }", 700, 1000),
        ("u_i { x = 1, v = 0 } F_i { v, -x }", 2 * math.pi, 30 * math.pi),
        ("u { x = 1 } F { x }", 10, 10),
        ("u { x = 1 } F { 0 }", 10, 10),
    ],
)
def test_without_a_time_one_is_chosen_to_suit_and_is_said(shell, body, least, most):
    text = run(shell, f"%%diffsl\n{body}").bundle["text/plain"]
    assert least <= float(text.partition("so it is ")[2].split()[0].rstrip(",.")) <= most


def test_a_model_grows_across_cells(shell):
    shown = run(shell, "%%diffsl pk\nin { k = 2 }\nA_ij { (0..2, 0..2): k }")
    assert "diagonal" in shown.bundle["text/plain"]
    assert "[[2, 0], [0, 2]]" in shown.bundle["text/plain"]
    run(shell, "%%diffsl pk --extend --quiet\nu_i { 1, 3 }\nF_i { -A_ij * u_j }")
    assert shell.user_ns["pk"].rhs(0, [1, 3]).tolist() == [-2, -6]
    texts = []
    for _ in range(2):
        run(shell, "%%diffsl pk --extend --quiet\nA_ij { (0..2, 0..2): 5 * k }")
        texts.append(shell.user_ns["pk"].ast.source.text)
    assert shell.user_ns["pk"].rhs(0, [1, 3]).tolist() == [-10, -30]
    assert texts[0] == texts[1]
    assert "no model `other`" in str(run(shell, "%%diffsl other --extend\na { 1 }").error)


def test_an_error_in_an_extension_is_placed_in_the_cell_that_holds_it(shell):
    run(shell, f"%%diffsl --quiet\n// One.\n// Two.\nc {{ 1 }}\n{DECAY}out {{ c }}")
    error = run(shell, "%%diffsl --extend\nF {\n  -k * y }").error
    assert (error.line, error.column, error.diagnostics[0].filename) == (3, 8, "<cell>")
    error = run(shell, "%%diffsl --extend\nc_i { 1, 2 }").error
    assert error.diagnostics[0].filename == "<an earlier cell>"


def test_each_cell_keeps_the_values_that_its_placeholders_had(shell):
    shell.user_ns.update(n=2, gone=np.array([1.0, 2.0]))
    run(shell, "%%diffsl --quiet\na { {{n + 1}} }\nv_i { {{gone}} }")
    del shell.user_ns["gone"]
    for n in (10, 20):
        shell.user_ns["n"] = n
        assert not run(shell, "%%diffsl --extend --quiet\nb { {{n}} }").error
        model = shell.user_ns["model"]
        assert (model.tensor("a"), model.tensor("b"), model.tensor("v").tolist()) == (3, n, [1, 2])


def test_an_extended_model_shows_what_an_earlier_placeholder_stood_for(shell):
    shell.user_ns.update(Amp=-2.5, n=2, v=np.array([1.0, 2.0]))
    run(shell, "%%diffsl --quiet\na_i { (0:{{n}}): 1 - {{Amp}}^2 } w_i { {{v}} }")
    shell.user_ns.update(Amp=3, n=4, v=np.array([5.0]))
    assert not run(shell, "%%diffsl --extend --quiet\nb_i { {{Amp * n}}, {{v}} }").error
    model = shell.user_ns["model"]
    assert [model.tensor(name).tolist() for name in "awb"] == [[-5.25, -5.25], [1, 2], [12, 5]]
    assert "(-2.5) /* {{Amp}} in an earlier cell */" in model.ast.source.text
    assert "{{v_of_an_earlier_cell}}" in model.ast.source.text


def test_the_error_says_when_a_later_cell_drops_an_input(shell):
    run(shell, f"%%diffsl --quiet\n{DECAY}")
    error = run(shell, "%%diffsl --extend\nin { q = 1 }\nout { q * x * y }").error
    hints = [each.hint for each in error.diagnostics]
    assert ["this cell's `in` replaces the earlier one" in hint for hint in hints].count(True) == 1
    assert "`k` was an input" in str(error)


@pytest.mark.parametrize(
    ("body", "line"), [("u { x = 1 }\nf { -x }", 3), ("U { x = 1 }\nF { -x }", 2)]
)
def test_a_slip_of_case_in_u_or_f_is_noticed(shell, body, line):
    with pytest.warns(dl.ModelWarning, match="capitals matter") as caught:
        run(shell, f"%%diffsl --quiet\n{body}")
    assert caught[0].lineno == line
    assert not run(shell, "%%diffsl --quiet\nu_i { 1, 2 }\nf { sin(t) }").error


def test_an_unfinished_model_says_what_it_cannot_evaluate(shell):
    run(shell, "%%diffsl --quiet\nu { x = 1 }")
    for method in ("rhs", "jacobian"):
        with pytest.raises(ValueError, match="no `F`"):
            getattr(shell.user_ns["model"], method)(0, [1])


@pytest.mark.parametrize(
    "code",
    [
        "%%diffsl --time 1e12 --max-steps 1e12\nu_i { x = 1, v = 0 } F_i { v, -x }",
        "model.explore(1e12, max_steps=10**12)",
    ],
)
def test_an_interrupt_shows_the_solution_so_far_and_stops_the_cell(shell, monkeypatch, code):
    run(shell, "%%diffsl --quiet\nu_i { x = 1, v = 0 } F_i { v, -x }")
    monkeypatch.setattr(inspection.Progress, "__call__", press_control_c)
    shown = run(shell, code)
    assert isinstance(shown.error, KeyboardInterrupt)
    assert WIDGET in shown.bundle
    assert "interrupted. This is the solution so far" in shown.bundle["text/plain"]
    assert "Traceback" not in shown.stdout
    assert ".py" not in shown.stdout


def test_a_file_past_the_limit_is_refused_in_one_line(shell, tmp_path):
    path = tmp_path / "huge.ds"
    with path.open("wb") as file:
        file.truncate(200_000_000)
    error = run(shell, f'%diffsl_load "{path}"').error
    assert isinstance(error, UsageError)
    assert "too large" in str(error)


def test_a_file_is_loaded_like_a_cell(shell, tmp_path):
    path = tmp_path / "my model.ds"
    assert "cannot read" in str(run(shell, f'%diffsl_load "{path}"').error)
    path.write_text(DECAY)
    assert WIDGET in run(shell, f'%diffsl_load "{path}" pk --time 1').bundle
    path.write_text("u { x = 1 }\nF { y }")
    shell.user_ns["path"] = path
    assert f"{path}:2:5" in str(run(shell, "%diffsl_load $path").error)


def test_config_sets_the_defaults_and_help_lists_the_options(shell):
    run(shell, "%config DiffSL.time = 3.0\n%config DiffSL.show = 'static'")
    shown = run(shell, f"%%diffsl\n{DECAY}").bundle
    assert "Solved to t = 3 " in shown["text/plain"]
    assert WIDGET not in shown
    assert "--set INPUT=X" in shell.find_cell_magic("diffsl").__doc__


@pytest.mark.skipif(IPython.version_info < (8, 6), reason="it has no matchers of this kind")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%%diffsl\nin { price = 1 }\nprofit_i { 2 * pr", {"price", "profit"}),
        ("%%diffsl\nF { arcs", {"arcsin", "arcsinh"}),
        ("%%diffsl pk --extend\nF { clea", {"clearance"}),
        ("%%diffsl --time 1 --extend pk\nF { clea", {"clearance"}),
        ("%%diffsl\n`k on` { 1 }\nF { 2 * `k o", {"`k on`"}),
        ("%%diffsl\nF { 1 an", {"and"}),
        ("%%diffsl\npi { 3 } `N` { 2 }\nF { `", {"`N`"}),
        ("%%diffsl --standalone pk --extend\nF { clea", {"clearance"}),
        ("%%diffsl pk --stat", {"--static"}),
        ("%%diffsl --extend ", {"pk"}),
        ("%%diffsl --extend p", {"pk"}),
        ("%%diffsl --method ts", {"tsit5"}),
        ("%%diffsl --method=ts", {"tsit5"}),
        ("%%diffsl --time fini", {"finish"}),
        ("%%diffsl --set k = $fini", {"finish"}),
        ("%%diffsl --set |\nin { ka = 1, ke = 2 } u { kx = 1 }", {"ka=", "ke="}),
        ("%%diffsl --set ka=2 ke|\nin = [ka, ke] ka { 1 } ke { 2 } kel { 3 }", {"ke="}),
        ("%%diffsl pk --extend --set ", {"dose="}),
        ("%diffsl_load mod", {"model.ds"}),
        ("%diffsl_load model.ds --ti", {"--time"}),
        ("%diffsl_load model.ds pk --set ", {"k="}),
        ("%%diffsl\nn { {{pk", {"pk"}),
        ("%%diffsl\nF { isinst", {"isinst"}),
        ("isinst", {"isinstance"}),
    ],
)
def test_completion_offers_the_models_names_and_not_pythons(
    shell, text, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.ds").write_text(DECAY)
    run(shell, "%%diffsl pk --quiet\nin { dose = 1 } clearance { 3 }")
    shell.user_ns["finish"], shell.Completer.use_jedi = 5, False
    cursor, text = len(text.partition("|")[0]), text.replace("|", "")
    with provisionalcompleter():
        assert {found.text for found in shell.Completer.completions(text, cursor)} == expected


def test_a_run_closes_only_the_widgets_of_its_own_cell(shell):
    def shown(cell_id):
        run(shell, f"%%diffsl --time 1\n{DECAY}", cell_id)
        return shell.user_ns["model_workbench"]

    first, other, again = shown("a"), shown("b"), shown("a")
    assert [each.comm is not None for each in (first, other, again)] == [False, True, True]
    pairs = []
    for _ in range(2):
        run(shell, "pair = model.explore(1), model.explore(2)", "c")
        pairs += shell.user_ns["pair"]
    assert [each.comm is not None for each in pairs] == [False, False, True, True]


def test_terminal_ipython_prints_text_to_a_pipe_of_windows_and_loads_no_matplotlib(tmp_path):
    cells = ["%load_ext diffsl_lab", f"%%diffsl pk --time 1\n{DECAY}"]
    script = f"[get_ipython().run_cell(c) for c in {cells!r}]; import sys; print(list(sys.modules))"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c"]
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "cp1252"}
    done = subprocess.run([*command, script], capture_output=True, timeout=120, **options)
    assert "pk: 1 state, 1 input, 1 output" in done.stdout
    assert "0.1353" in done.stdout
    assert "'matplotlib'" not in done.stdout


def test_the_text_draws_a_curve_as_far_as_it_is_finite(shell):
    shown = run(shell, "%%diffsl --time 2\nu { x = 1 } F { -1 } out { y = sqrt(x) }")
    assert re.search(r"y +1 +nan +█+▇+▆+[▅▄▃▂]+▁\n", shown.bundle["text/plain"])


def test_text_is_printed_in_what_the_output_can_encode(shell, monkeypatch):
    run(shell, "%%diffsl --quiet\nu { `Ca²⁺` = 1 } F { -`Ca²⁺` }")
    workbench = shell.user_ns["model"].explore(1)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    text = workbench._repr_mimebundle_()[0]["text/plain"]
    assert text.encode("cp1252") and re.search(r"Ca²\\u207a .* #+\*.*_+\n", text)
