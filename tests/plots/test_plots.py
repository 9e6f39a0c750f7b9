"""What the default figures show."""

import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import diffsl_lab as dl
from benchmarks import problems
from diffsl_lab.plots import choices
from diffsl_lab.plots.fits import Fitted, plot_fit
from diffsl_lab.plots.series import output_captions


def solved(name, **options):
    problem = problems.load(name)
    return dl.compile(problem.source).solve(problem.t_eval[-1], problem.params, **options)


def curves(ax):
    """Return the names of the curves in each panel."""
    return [[line.get_label() for line in panel.get_lines()] for panel in ax.figure.axes]


def meshes(ax):
    return [c for panel in ax.figure.axes for c in panel.collections if isinstance(c, QuadMesh)]


@pytest.fixture(scope="module")
def robertson():
    return solved("robertson", sensitivities=True)


def test_a_tiny_species_gets_a_panel_and_decades_a_log_axis(robertson):
    ax = robertson.plot()
    assert curves(ax) == [["a", "c"], ["b"]]
    assert ax.get_xscale() == "log"
    assert ax.get_xlim()[0] < 1e-4 and ax.get_xlim()[1] >= 1e11
    assert_array_equal(ax.get_lines()[0].get_ydata(), robertson["a"])


def test_scales_can_be_chosen(robertson):
    ax = robertson.plot(logx=False, logy=True)
    assert (ax.get_xscale(), ax.get_yscale(), curves(ax)) == ("linear", "log", [["a", "b", "c"]])


def test_given_axes_take_every_curve_and_can_be_drawn_on_twice(robertson):
    ax = Figure().subplots()
    assert robertson.plot(["a", "b"], ax=ax) is robertson.plot("c", ax=ax) is ax
    assert len({line.get_color() for line in ax.get_lines()}) == 3
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "c"]
    assert not plt.get_fignums()


def test_events_are_marked():
    sol = solved("bouncing_ball")
    ax = sol.plot()
    assert ax.get_xscale() == "linear"
    assert [line[0, 0] for line in ax.collections[0].get_segments()] == [e.t for e in sol.events]


def test_a_long_vector_is_a_heat_map_and_so_is_its_sensitivity():
    sol = solved("heat1d(50)", sensitivities=True)
    assert meshes(sol.plot())[0].get_array().shape[0] == 50
    assert meshes(sol.plot_sensitivities())[0].get_array().shape[0] == 50
    assert curves(sol.plot("u[7]")) == [["u[7]"]]


def test_hundreds_of_states_and_inputs_stay_readable():
    count = range(200)
    text = f"in_i {{ {', '.join(f'k{n} = {(n + 1) / 200}' for n in count)} }}"
    text += f"u_i {{ {', '.join(f'x{n} = 1' for n in count)} }} F_i {{ -in_i * u_i }}"
    sol = dl.compile(text).solve(np.linspace(0, 0.5, 9), sensitivities=True)
    ax = sol.plot()
    assert len(meshes(ax)) == 1 and len(ax.get_yticklabels()) <= 30
    *panels, ranking = sol.plot_sensitivities().figure.axes
    assert [panel.get_title() for panel in panels] == ["x196", "x197", "x198", "x199"]
    assert [text.get_text() for text in ranking.get_yticklabels()] == [
        f"k{n}" for n in range(199, 184, -1)
    ]


def test_unlabelled_outputs_are_captioned_by_plain_short_text():
    model = dl.compile(
        "u_i { (0:2): c = 1, x = 2 } F_i { -u_i }"
        "out_i { x /  2, (1:3): 3 * c_i, named = x, x /* $\\oops{$ */ + 1," + "x + " * 20 + "x }"
    )
    assert output_captions(model._core) == [
        "x / 2",
        "(3 * c)[0]",
        "(3 * c)[1]",
        "named",
        "out[4]",
        "out[5]",
    ]
    model.solve(1).plot().figure.draw_without_rendering()


def test_long_names_leave_the_panels_their_room():
    name = "negativeparticleconcentrationmolm"
    states = ", ".join(f"({20 * n}:{20 * n + 20}): {name}{n} = 1" for n in range(7))
    figure = dl.compile(f"u_i {{ {states} }} F_i {{ -u_i }}").solve([0, 1]).plot().figure
    figure.draw_without_rendering()
    assert [ax.get_title() for ax in figure.axes] == [f"{name}{n}" for n in range(7)]
    assert min(ax.get_position().height for ax in figure.axes) > 0.15


def test_a_blow_up_does_not_flatten_what_came_before():
    with pytest.raises(dl.SolveError) as caught:
        dl.compile("u { x = 1 } F { x * x }").solve(2)
    ax = caught.value.solution.plot()
    assert "failed at t = 0.99" in ax.get_title("right")
    assert ax.get_ylim()[1] < 200


@pytest.mark.parametrize("size", [1, 20])
def test_values_that_are_about_to_overflow_are_left_out(size):
    model = dl.compile(
        f"in {{ k = 1 }} u_i {{ (0:{size}): x = 1 }} F_i {{ -x_i }}"
        "out_i { y = 1.7e308 * cos(9 * t) * t^30 * k * x_i }"
    )
    t = np.linspace(0, 1, 40)
    sol = model.solve(t, sensitivities=True)
    assert np.abs(sol.y).max() > 5e307
    runs = model.sweep(t, {"k": [1, 2]})
    for ax in (sol.plot(), sol.plot("y[0]" if size > 1 else "y", x="u[0]"), runs.plot("out[0]")):
        ax.figure.draw_without_rendering()
        assert np.abs(ax.get_ylim()).max() < 1e301


@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize(("start", "t"), [("log(-1)", 1), ("1", [0]), ("1", [0, 0]), ("0", -1)])
def test_solutions_with_little_or_nothing_in_them_are_drawn(size, start, t):
    model = dl.compile(f"in {{ k = 1 }} u_i {{ (0:{size}): {start} }} F_i {{ -k * u_i }}")
    try:
        sol = model.solve(t, sensitivities=True)
    except dl.SolveError as error:
        sol = error.solution
    for ax in (sol.plot(), sol.plot_sensitivities()):
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()


def test_sensitivities_are_scaled_unless_asked_raw(robertson):
    raw = robertson.sensitivity("b", "k2")
    for scaled, factor in ((True, 3e7), (False, 1)):
        (line,) = robertson.plot_sensitivities("b", "k2", scaled=scaled).get_lines()
        assert_array_equal(line.get_ydata(), factor * raw)


def test_influence_is_the_relative_change_that_an_input_causes():
    model = dl.compile("in_i { a = 5, b = 1e6, c = 0 } u { x = a * a * b * (1 + c / 4) } F { 0 }")
    ranking = model.solve(1, sensitivities=True).plot_sensitivities().figure.axes[-1]
    assert [bar.get_width() for bar in ranking.patches] == pytest.approx([2, 1, 0.25])
    assert [text.get_text() for text in ranking.get_yticklabels()] == ["a", "b", "c (per unit)"]


def test_thinning_keeps_the_ends_and_a_spike():
    values = np.sin(np.linspace(0, 9, 100_001))[None]
    values[0, 31_337] = 5
    kept = choices.thin(values, 1000)
    assert len(kept) <= 1002 and {0, 31_337, 100_000} <= set(kept)


def test_a_notebook_shows_each_figure_exactly_once(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    setup = "import diffsl_lab as dl; sol = dl.compile('u {1} F {-u}').solve(1)"
    cells = [f"{setup}\nsol.plot()", "sol.plot()\nprint('done')", "sol.plot(); sol.plot()", "1"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
    nbclient.execute(notebook, timeout=120)
    shown = [sum("image/png" in o.get("data", {}) for o in cell.outputs) for cell in notebook.cells]
    assert shown == [1, 1, 2, 0]


def test_one_output_is_drawn_against_another():
    sol = solved("lotka_volterra")
    prey, predators = sol.output_names
    for ax in (sol.plot(predators, x=prey), sol.plot(x=prey)):
        assert (ax.get_xlabel(), ax.get_ylabel()) == (prey, predators)
        assert_array_equal(ax.get_lines()[0].get_data(), sol.y)
    with pytest.raises(ValueError, match="x must name one number, not 2"):
        sol.plot(x="u")


def test_names_are_drawn_as_they_are_written():
    model = dl.compile("in { `$k_^$` = 1 } u_i { `_a` = 1, `$^$` = 2 } F_i { -`$k_^$` * u_i }")
    sol = model.solve(1.0, sensitivities=True)
    assert len(sol.plot().get_legend().get_texts()) == 2
    runs = model.sweep([0, 1], {"$k_^$": [1, 2]})
    together = runs.plot(ax=Figure().subplots())
    assert len(together.get_legend().get_texts()) == 2
    of_one = sol.plot(), sol.plot("$^$"), sol.plot(x="$^$"), sol.plot_sensitivities()
    for ax in (*of_one, runs.plot(), together):
        ax.figure.draw_without_rendering()  # Raises on bad mathematics.


def test_the_key_of_a_fit_is_as_pale_as_the_bands_of_its_experiments():
    t = np.arange(3.0)
    fitted = [Fitted(label, t, t, 0 * t, 0 * t, t, t, reach=t, axis="$^$") for label in "ab"]
    ax = plot_fit(1, lambda _: ("x", fitted), 0.95, None, False)
    ax.figure.draw_without_rendering()
    (swatch,) = ax.figure.legends[0].get_patches()
    assert swatch.get_facecolor()[3] == ax.collections[0].get_facecolor()[0, 3] < 1
