"""What cannot be carried over exactly is refused by name, at its line."""

import subprocess
import sys

import pytest

import diffsl_lab as dl
from sbml_pieces import (
    CORE,
    DECAY,
    algebraic,
    document,
    event,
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

X = variable("x", 1)
DOUBLINGS = [function("f0", "lambda(a, a * a)")]
DOUBLINGS += [function(f"f{n + 1}", f"lambda(a, f{n}(f{n}(a)))") for n in range(8)]
MODELS = {
    "has a delay": [event("time > 1", delay="2", A="1")],
    "function `delay` is not supported": [X, rule("x", "delay(A, 1)")],
    "random order": [event("A < 1", priority="1", B="1"), event("A < 1", priority="1", B="2")],
    "changes continuously for equality": [event("2 * A == 1", B="1")],
    "reaction `r` has no kinetic law": [reaction("r", {"A": 1}, {}, None)],
    "parameter `p` has no value": [X, parameter("p"), rule("x", "p")],
    "species `C` has no value": [species("C")],
    "`q` is not defined": [X, rule("x", "q")],
    "function `f` is not defined": [X, rule("x", "f(1)")],
    "`f` cannot take 2 arguments": [function("f", "lambda(a, a)"), X, rule("x", "f(1, 2)")],
    "`f` calls itself": [function("f", "lambda(a, f(a))"), X, rule("x", "f(1)")],
    "`f` reads `A`": [function("f", "lambda(a, A)"), X, rule("x", "f(1)")],
    "too large when written out": [*DOUBLINGS, X, rule("x", "f8(A)")],
    "id `A` is used twice": [parameter("A", 1)],
    "`x` needs `y` needs `x`": [X, variable("y"), rule("x", "y"), rule("y", "x")],
    "circle": [initially("A", "B"), initially("B", "A")],
    "a rule sets `A`, but so does a reaction": [rate("A", "1")],
    "an event sets `k_on`, which is constant": [event("A < 1", k_on="1")],
    "sets `x`, which has an assignment rule": [X, rule("x", "1"), initially("x", "2")],
    "`rateOf` cannot be taken": [X, variable("y"), rule("x", "A"), rule("y", "rateOf(x)")],
    "too few to determine all of `x`, `y`": [X, variable("y", 1), algebraic("x + y")],
    "more than the variables left": [algebraic("A - 1")],
    "follows from an implicit algebraic rule": [X, algebraic("x^3 - A"), initially("B", "x")],
}
PLAIN = document(*DECAY)
QUAL = 'xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true"'
TEXTS = {
    "malformed: no element found": PLAIN[:-7],
    "malformed: mismatched tag": PLAIN.replace("</model>", ""),
    "malformed: undefined entity": PLAIN.replace("0.5", "&half;"),
    "DOCTYPE": f'<!DOCTYPE sbml [<!ENTITY half SYSTEM "half.txt">]>{PLAIN}',
    "not SBML: it starts with `<html>`": "<!DOCTYPE html><html></html>",
    "holds no model": f"<sbml {CORE}/>",
    "package `qual` is not supported": PLAIN.replace("<sbml", f"<sbml {QUAL}"),
    "invalid(.|\n)*value": PLAIN.replace("0.5", "half"),
    "invalid(.|\n)*gcd": PLAIN.replace("<times/>", "<gcd/>"),
    "nested more than": PLAIN.replace("<times/>", "<apply>" * 100_000 + "</apply>" * 100_000),
    "operands": PLAIN.replace("<times/>", "<times/>" + "<cn>1</cn>" * 100_000),
}


@pytest.mark.parametrize("message", MODELS)
def test_a_model_is_refused_by_name(tmp_path, message):
    with pytest.raises(dl.CompileError, match=message):
        load(tmp_path, *DECAY, *MODELS[message])


@pytest.mark.parametrize("message", TEXTS)
def test_a_faulty_file_is_refused_by_name(tmp_path, message):
    with pytest.raises(dl.CompileError, match=message):
        load_text(tmp_path, TEXTS[message])


def test_a_refusal_quotes_its_line_of_the_file(tmp_path):
    with pytest.raises(dl.CompileError) as caught:
        load(tmp_path, *DECAY, species("C"))
    (found,) = caught.value.diagnostics
    assert found.filename == str(tmp_path / "model.xml")
    assert '<species id="C"' in (tmp_path / "model.xml").read_text().splitlines()[found.line - 1]


def test_what_nothing_reads_needs_no_value(tmp_path):
    assert "spare" not in load(tmp_path, *DECAY, parameter("spare")).params


def test_without_libsbml_one_sentence_says_what_to_install(tmp_path):
    (tmp_path / "model.xml").write_text(PLAIN, encoding="utf-8")
    script = "import sys; sys.modules['libsbml'] = None; from diffsl_lab import cli; cli.main()"
    command = [sys.executable, "-c", script, "check", tmp_path / "model.xml"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert said.strip() == 'error: SBML files need libSBML: pip install "diffsl-lab[sbml]"'
