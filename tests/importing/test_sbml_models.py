"""SBML models give the values that SBML defines, checked against closed forms."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab import cli
from sbml_pieces import (
    COMP,
    CORE,
    DECAY,
    TIGHT,
    algebraic,
    compartment,
    contents,
    document,
    function,
    initially,
    load,
    load_text,
    parameter,
    rate,
    reaction,
    rule,
    species,
    variable,
)
from sbml_pieces import math as mathml

T = np.linspace(0, 2, 5)


def check(model, params=None, **expected):
    solution = model.solve(T, params, **TIGHT)
    for name, values in expected.items():
        assert_allclose(solution[name], values, rtol=1e-7, atol=1e-9, err_msg=name)


def test_ids_are_the_names_and_constants_are_inputs(tmp_path):
    model = load(tmp_path, *DECAY)
    assert model.params == {"cell": 2, "k_on": 0.5}
    assert model.state_names == model.output_names == ["A", "B"]
    a = 3 * np.exp(-2 * T)
    check(model, {"k_on": 2}, A=a, B=2 * (3 - a), turn=4 * a, cell=2)


def test_the_text_reads_like_the_model_and_stands_without_the_file(tmp_path):
    model = load(tmp_path, *DECAY)
    (tmp_path / "model.xml").unlink()
    model.save(tmp_path / "saved.ds")
    text = (tmp_path / "saved.ds").read_text(encoding="utf-8")
    assert "turn { cell * `k_on` * A }" in text
    assert "2 * turn / cell,  // B" in text
    for copy in dl.load(tmp_path / "saved.ds"), pickle.loads(pickle.dumps(model)):
        check(copy, A=3 * np.exp(-T / 2))


def test_ids_may_be_words_that_diffsl_reserves(tmp_path):
    words = ["t", "N", "F", "in", "out", "M", "stop", "reset", "dudt", "sin"]
    constants = [parameter(word, 1) for word in words]
    model = load(tmp_path, *constants, variable("u", 0), rate("u", " + ".join(words) + " + time"))
    check(model, {"t": 2}, u=11 * T + T**2 / 2, F=1, t=2)


def test_amounts_and_concentrations_are_converted(tmp_path):
    model = load(
        tmp_path,
        compartment(),
        compartment("point", None, spatialDimensions=0),
        compartment("sized", 2, spatialDimensions=0),
        species("D", amount=1, compartment="sized"),
        species("A", amount=6),
        species("B", 1, hasOnlySubstanceUnits=True),
        species("C", amount=1, compartment="point"),
        reaction("r", {"A": 1}, {"B": 1, "C": 1}, "1"),
    )
    check(model, {"cell": 4}, A=(6 - T) / 4, B=4 + T, C=1 + T, D=0.5)


def test_a_growing_compartment_dilutes_all_that_no_rule_holds(tmp_path):
    model = load(
        tmp_path,
        compartment(constant=False),
        species("made", 1),
        species("kept", 3, constant=True),
        species("held", 1),
        variable("slope"),
        rate("cell", "1"),
        rate("held", "2"),
        rule("slope", "rateOf(made)"),
        reaction("r", {}, {"made": 1}, "3"),
    )
    size = 2 + T
    check(model, made=(2 + 3 * T) / size, kept=6 / size, held=1 + 2 * T, slope=4 / size**2)
    assert model.state_names == ["cell", "amount(made)", "held"]


def test_initial_assignments_follow_the_inputs_and_are_differentiated(tmp_path):
    model = load(
        tmp_path,
        *DECAY,
        parameter("total"),
        parameter("dose", 1),
        variable("both"),
        initially("total", "both + turn"),
        initially("B", "A + 1"),
        initially("A", "2 * dose + time"),
        rule("both", "A + B"),
    )
    assert "total" not in model.params
    check(model, {"dose": 3}, A=6 * np.exp(-T / 2), total=19)
    solution = model.solve(T, sensitivities=["dose"], **TIGHT)
    assert_allclose(solution.sensitivity("A", "dose"), 2 * np.exp(-T / 2), rtol=1e-7)


def test_local_parameters_and_arguments_hide_the_models_ids(tmp_path):
    model = load(
        tmp_path,
        function("twice", "lambda(k, 2 * k)"),
        function("less", "lambda(x, k, twice(x) - k)"),
        compartment(size=1),
        species("A", 0),
        parameter("k", 100),
        parameter("x", 1),
        reaction("r", {}, {"A": 1}, "less(k, x)", {"k": 3}),
    )
    check(model, A=5 * T)
    check(model, {"r.k": 4}, A=7 * T)


def test_boundaries_conversion_factors_and_changing_stoichiometry(tmp_path):
    model = load(
        tmp_path,
        compartment(size=1),
        species("source", 2, boundaryCondition=True),
        species("A", 0),
        species("B", 0, conversionFactor="own"),
        parameter("general", 3),
        parameter("own", 5),
        rule("n", "2 * time"),
        reaction("r", {"source": 1}, {"A": "n", "B": 1}, "source"),
        conversionFactor="general",
    )
    check(model, A=6 * T**2, B=10 * T, source=2, n=2 * T)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x + A - 1", lambda a: 1 - a),
        ("A - 2 * (1 - x) / cell", lambda a: 1 - a),
        ("-(2 / (x - A)) + 1", lambda a: 2 + a),
        ("x^3 + x - A^3 - A", lambda a: a),
    ],
)
def test_an_algebraic_rule_determines_its_free_variable(tmp_path, formula, expected):
    model = load(tmp_path, *DECAY, variable("x", 1), algebraic(formula))
    check(model, x=expected(3 * np.exp(-T / 2)))


def test_algebraic_rules_may_be_coupled(tmp_path):
    rules = algebraic("x + y - A"), algebraic("x - y - 1")
    model = load(tmp_path, *DECAY, variable("x"), variable("y"), *rules)
    check(model, x=(3 * np.exp(-T / 2) + 1) / 2)


def test_an_initial_value_may_need_an_algebraic_rule(tmp_path):
    model = load(tmp_path, *DECAY, variable("x", 7), algebraic("x - 2 * A"), initially("B", "x"))
    assert model.y0().tolist() == [3, 6]


FORMULAS = {
    "a - (b - 1)": 5,
    "a / (b * 2) / 2": -0.25,
    "-a^2": -4,
    "(-a)^2": 4,
    "(a^3)^2 - a^(3^2)": -448,
    "a^-1 * -(a + 1)": -1.5,
    "- -a": 2,
    "rem(-7, a) + 10 * quotient(-7, a)": -31,
    "log(a, 8) + log10(100) + ln(exponentiale)": 6,
    "root(3, 4 * a) + sqrt(2 * a)": 4,
    "factorial(a + 2) + factorial(3)": 30,
    "factorial(a / 4)": math.nan,
    "sec(a) + coth(a) + arccot(a) + arcsech(1 / a)": (
        1 / math.cos(2) + 1 / math.tanh(2) + math.atan(0.5) + math.acosh(2)
    ),
    "min(3, a, 5) * max(1, a, 5)": 10,
    "piecewise(1, a < 0, 2, 0 < a < 1, 3, 1 < a < 3, 4)": 3,
    "piecewise(1, a < 0)": math.nan,
    "piecewise(1, a - 2, 2, -a, 3)": 2,
    "xor(a > 0, a > 1, true) + 2 * xor(a > 0, a)": 1,
    "implies(a < 0, false) + (!(a == 2) || a != 2) + and() + or()": 2,
    "(a > 1) > (a > 3)": 1,
    "1 / INF + pi + 1.1e-30 * avogadro": math.pi + 1.1e-30 * 6.02214179e23,
}


def test_mathematics(tmp_path):
    results = [(variable(f"y{at}"), rule(f"y{at}", text)) for at, text in enumerate(FORMULAS)]
    model = load(tmp_path, parameter("a", 2), parameter("b", -2), *sum(results, ()))
    solution = model.solve([0, 1])
    found = {text: solution[f"y{at}"][-1] for at, text in enumerate(FORMULAS)}
    assert found == pytest.approx(FORMULAS, rel=1e-14, nan_ok=True)


def test_a_sum_may_have_thousands_of_terms(tmp_path):
    terms = "<ci>k_on</ci>" * 3000
    text = document(*DECAY, variable("x"), rule("x", "1"))
    text = text.replace('<cn type="integer"> 1 </cn>', f"<apply><plus/>{terms}</apply>")
    assert load_text(tmp_path, text).tensor("x") == 1500


def test_a_large_network_reads_as_written_and_is_a_few_loops(tmp_path):
    """Each step of a chain has the same rate constant, so the species are Poisson's terms."""
    length = 120
    chain = [species(f"S{n}", float(n == 0)) for n in range(length + 1)]
    chain += [
        reaction(f"r{n}", {f"S{n}": 1}, {f"S{n + 1}": 1}, f"cell * k * S{n}") for n in range(length)
    ]
    extras = [
        species("flows", 0),
        rule("count", "3 + 0 * time"),
        reaction("copy", {"S0": 1}, {"S0": 1, "flows": "count"}, "r0"),
        variable("slope"),
        rule("slope", "rateOf(S1) + r5 - r5"),
    ]
    model = load(tmp_path, compartment(), parameter("k", 1), *chain, *extras)
    s0 = np.exp(-T)
    check(model, S3=s0 * T**3 / 6, r1=2 * T * s0, flows=3 * (1 - s0), slope=(1 - T) * s0)
    assert "r1 { cell * k * S1 }" in model.ast.source.text
    assert len(model._core.compiled.programs.program("rhs", "value")) < 20


LEVEL_2 = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
<listOfCompartments><compartment id="cell" size="1" name="1 µl"/></listOfCompartments>
<listOfSpecies><species id="A" compartment="cell" initialAmount="0"/></listOfSpecies>
<listOfReactions><reaction id="r" fast="false">
<listOfProducts><speciesReference species="A"/><speciesReference species="A">
<stoichiometryMath>{mathml("2 * time")}</stoichiometryMath></speciesReference></listOfProducts>
<kineticLaw>{mathml("k")}<listOfParameters><parameter id="k" value="3"/></listOfParameters>
</kineticLaw></reaction></listOfReactions></model></sbml>"""


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16"])
def test_level_2_is_read_in_any_encoding(tmp_path, encoding):
    (tmp_path / "old.sbml").write_text(LEVEL_2, encoding=encoding)
    model = dl.load(tmp_path / "old.sbml")
    check(model, A=3 * T + 3 * T**2)
    assert "// 1 µl" in model.ast.source.text


def test_a_fast_reaction_is_refused(tmp_path):
    with pytest.raises(dl.CompileError, match="the reaction `r` is fast"):
        load_text(tmp_path, LEVEL_2.replace('fast="false"', 'fast="true"'))


def composed(source):
    return f"""<sbml {CORE} {COMP}><model id="whole">{contents(parameter("slowing", 2))}
    <comp:listOfSubmodels><comp:submodel comp:id="one" comp:modelRef="part"/>
    <comp:submodel comp:id="two" comp:modelRef="part" comp:timeConversionFactor="slowing"/>
    </comp:listOfSubmodels></model><comp:listOfExternalModelDefinitions>
    <comp:externalModelDefinition comp:id="part" comp:source="{source}"/>
    </comp:listOfExternalModelDefinitions></sbml>"""


def test_submodels_come_from_files_beside_the_model(tmp_path):
    (folder := tmp_path / "my models é").mkdir()
    (folder / "part.xml").write_text(document(*DECAY, id="decay"), encoding="utf-8")
    model = load_text(folder, composed("part.xml"))
    check(model, one__A=3 * np.exp(-T / 2), two__A=3 * np.exp(-T / 4))


@pytest.mark.parametrize(
    ("source", "part", "message"),
    [
        ("https://models.invalid/part.xml", "", "is remote, and is not fetched"),
        ("urn:miriam:biomodels.db:1", "", "is remote, and is not fetched"),
        ("absent.xml", "", "`absent.xml` is not a file"),
        ("part.xml", '<!DOCTYPE sbml [<!ENTITY a "b">]><sbml/>', "DOCTYPE(.|\n)*part.xml"),
        ("part.xml", composed("model.xml"), "already an ancestor"),
        ("model.xml", "", "already an ancestor"),
    ],
    ids=["address", "urn", "absent", "entity", "two in a circle", "itself"],
)
def test_an_external_model_is_screened(tmp_path, source, part, message):
    (tmp_path / "part.xml").write_text(part, encoding="utf-8")
    with pytest.raises(dl.CompileError, match=message):
        load_text(tmp_path, composed(source))


def test_names_and_notes_stay_text(tmp_path):
    title = "&#10;F_i { 1 } */ {{x}} `&lt;b&gt;"
    text = document(*DECAY, parameter("p", 1, name=title), name=title)
    notes = "<notes>u { 0 } <b>not XHTML</b></notes>"
    model = load_text(tmp_path, text.replace("<listOfComp", f"{notes}<listOfComp"))
    check(model, A=3 * np.exp(-T / 2))


def test_the_command_line_takes_sbml(tmp_path, capsys):
    load(tmp_path, *DECAY)
    words = ["solve", str(tmp_path / "model.xml"), "--time", "0,2", "--set", "k_on=1"]
    assert cli.main(words) == 0
    header, _, last = capsys.readouterr().out.split()
    assert header == "t,A,B"
    assert float(last.split(",")[1]) == pytest.approx(3 * math.exp(-2), rel=1e-4)
