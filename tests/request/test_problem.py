"""Every way to solve checks its arguments alike, whatever was asked before."""

import inspect
import pickle

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab import cli, inspection
from diffsl_lab.request import OPTIONS, flags, pose
from kernel_magics import options as magic_options

TEXT = (
    "in { k = 1 } u_i { gut = 1, (1:3): c = 0 } F_i { -k * gut, (1:3): k * gut } out_i { gut, c_i }"
)


@pytest.mark.parametrize("good, bad", [(True, 1), (True, 1.0), (False, 0)])
def test_a_wrong_option_is_refused_after_a_right_one_that_equals_it(good, bad):
    model = dl.compile(TEXT)
    model.solve(1.0, sensitivities=good)
    with pytest.raises(TypeError, match="sensitivities must be"):
        model.solve(1.0, sensitivities=bad)


@pytest.mark.parametrize("call", [dl.Model.solve, lambda m, t: m.sweep(t, {"k": [1, 2]})])
def test_changing_the_times_of_a_result_leaves_the_next_request_alone(call):
    model, t = dl.compile(TEXT), np.array([1.0, 2.0])
    first = call(model, t)
    first.t *= 60
    again = call(model, t)
    np.testing.assert_array_equal(again.t, t)
    np.testing.assert_array_equal(again.y, first.y)


def test_the_workbench_refuses_the_result_that_solve_refuses():
    model, t = dl.compile("u_i { (0:20000): 1 } F_i { -u_i }"), np.linspace(0, 1, 100_000)
    for call in (model.solve, model.explore, lambda t: inspection.run(model, t)):
        with pytest.raises(ValueError, match="16 GB"):
            call(t)


def test_solve_takes_just_the_options_of_the_table():
    parameters = inspect.signature(dl.Model.solve).parameters.values()
    assert [each.name for each in parameters if each.kind is each.KEYWORD_ONLY] == list(OPTIONS)


def test_the_command_line_and_the_magic_have_the_same_flags(capsys):
    with pytest.raises(SystemExit):
        cli.main(["solve", "--help"])
    helps = capsys.readouterr().out, magic_options.parser(takes_file=False).format_help()
    assert all(flag in text for flag in flags.FLAGS for text in helps)


@pytest.mark.parametrize("line", ["--set k=2", "--set k = 2", "--set k =2", "--set k= 2"])
def test_the_magic_reads_an_assignment_however_it_is_spaced(line):
    given = magic_options.parse_line(f"m {line} --method BDF --t0 -1e-3", {}, takes_file=False)
    assert (given.set, given.method, given.t0) == ({"k": 2}, "bdf", -1e-3)


def test_a_bare_name_finds_its_output():
    model = dl.compile(TEXT)
    assert model.output_names == ["out[0]", "out[1]", "out[2]"]
    runs = model.sweep([1], {"k": [1, 2]})
    np.testing.assert_allclose(runs["gut"][:, 0], np.exp([-1, -2]), rtol=1e-4)
    np.testing.assert_array_equal(runs["c"], runs.y[:, 1:])


def test_columns_can_be_chosen_by_name(tmp_path, capsys):
    table = dl.compile(TEXT).solve([1, 2]).to_dataframe(["c", "gut", "N"])
    assert list(table) == ["c[0]", "c[1]", "gut", "N"]
    np.testing.assert_allclose(table["gut"], np.exp([-1, -2]), rtol=1e-4)

    (path := tmp_path / "m.ds").write_text(TEXT)
    assert cli.main(["solve", str(path), "--time", "1,2", "--columns", "gut,c[1]", "--sens"]) == 0
    header, first, _ = capsys.readouterr().out.split()
    assert header == "t,gut,c[1],dgut/dk,dc[1]/dk"
    decayed = np.exp(-1)
    wanted = [1, decayed, 1 - decayed, -decayed, decayed]
    np.testing.assert_allclose(np.array(first.split(","), float), wanted, rtol=1e-4)


def test_times_that_came_from_a_pickle_are_checked_only_once():
    core, t = dl.compile(TEXT)._core, pickle.loads(pickle.dumps(np.arange(3.0)))
    assert pose(core, t, None, {}).options is pose(core, t, None, {}).options


def test_a_solve_remembers_nothing_that_has_changed():
    model, t, u0 = dl.compile("u { x = 1 } F { -x }"), np.array([1.0, 2.0]), np.ones(1)
    for _ in range(2):
        for t0 in (0.0, 0.0, 0.5):
            t += 0.25
            np.testing.assert_allclose(model.solve(t, t0=t0).y[0], np.exp(t0 - t), rtol=1e-4)
        for _ in range(2):
            u0 *= 2
            np.testing.assert_allclose(model.solve(t, u0=u0).y[0], u0 * np.exp(-t), rtol=1e-4)
    model.solve(t)
    with pytest.raises(ValueError, match="one side of t0"):
        model.solve(t, t0=t.mean())
    with pytest.raises(ValueError, match="shape"):
        model.solve(t[None])
