"""Each mistake gets one diagnostic, at its cause, with the fix. `§` marks where the caret goes."""

import pickle

import pytest

from diffsl_lab.errors import CompileError
from diffsl_lab.limits import MAX_SYNTAX_ERRORS
from diffsl_lab.syntax import parse

MISTAKES = [
    # Notation from other languages.
    ("F { §x² }", "`x^2`"),
    ("F { 2§x }", "`2 * x`"),
    ("F { 2§(x + 1) }", "`2 * ("),
    ("F { (a + b)§(a - b) }", "operator is missing"),
    ("F { 0 < t §< 1 }", "`a < x and x < b`"),
    ("F { t §=> 1 }", "write `>=`"),
    ("F { (t §=< 1) }", "write `<=`"),
    ("F { t §<> 1 }", "write `!=`"),
    ("F { t §=== 1 }", "write `==`"),
    ("F { t §≥ 1 }", "write `>=`"),
    ("F { piecewise(t §= 1, 2, 3) }", "write `==`"),
    ("F { t > 1 §&& t < 2 }", "write `and`"),
    ("F { t > 1 §|| t < 2 }", "write `or`"),
    ("F { §!x }", "write `not x`"),
    ("F { 2 * §not x }", "in brackets"),
    ("F { a §xor b }", "!="),
    ("F { a and§ }", "after `and`"),
    ("F { x^§ }", "after `^`"),
    ("F { a §.^ b }", "entry by entry"),
    ("F { a §if t else b }", "piecewise"),
    ("F { §np.exp(x) }", "write `exp`"),
    ("F { a §.* b }", "entry by entry"),
    ("k { 1 } §% rate", "write `//`"),
    ("u_i { 1, §% prey\n 2 }", "write `//`"),
    ("F { 1.5 §× 10−3 }", "1.5e-3"),
    ("F { 1§_000 }", "`1000`"),
    ("F { §1.2.3 }", "not a number"),
    ("F { x§' }", "derivative"),
    ("x_i { §[1, 2] }", "x_i { 1, 2, 3 }"),
    ("k { 1 }§;", "nothing is needed"),
    ("k { 1 }§,\nr { 2 }", "no comma"),
    ("F { x §\x07 }", "U+0007"),
    # Names.
    ("in_i { §k_el = 0.5 }", "write `kel`"),
    ("u_i { (0:3): §c_i = 0 }", "write `c =`"),
    ("§k_1 { 2 }\nF { -k_1 * u }", "write `k1`"),
    ("F { §k_on_rate }", "write `konrate`"),
    ("in_i { §α = 1 }\nF { α * u }", "write `alpha`"),
    ("F { §λ_1 }", "write `lambda1`"),
    ("F_i { §Δx_i }", "write `Deltax_i`"),
    ("F { §µ }", "write `mu`"),
    ("F { §k_on_rate }", "in backticks"),
    ("F { §`k on }", "never closed"),
    ("F { §`` }", "no name between"),
    ("F { §`a\tb` }", "U+0009"),
    ("u_i { §`a b`_i = 0 }", "without indices"),
    ("§`k_on` = 2", "write ``k_on` { 2 }`"),
    # Outside braces.
    ("§k = 2\nu { 1 }", "write `k { 2 }`"),
    ("u { 1 }\n§k = 2 * a // rate", "write `k { 2 * a }`"),
    ("§k_el = 0.5", "write `kel { 0.5 }`"),
    ("§y_i = A_ij * x_j", "write `y_i { A_ij * x_j }`"),
    ("§x = [1, 2]", "write `x_i { 1, 2 }`"),
    ("u_i §= {\n x = 1,\n y = 2,\n}", "write `u_i { ... }`"),
    ("§dx/dt = -k * x", "F_i"),
    ("u_i§\n x = 1,\n y = 2,\n}\nF { 1 }", "expected `{`"),
    ("k §{{n}}", "`k { {{n}} }`"),
    ("k { 1 }§}", "closes nothing"),
    ("k { 1 }\n§/* open", "never closed"),
    # Commas, braces and brackets.
    ("u_i { x = 1§ y = 2 }", "comma is missing"),
    ("u_i { 1§ 2 }", "comma or an operator"),
    ("A_ij { (0,0): a§ (1,1): b }", "comma is missing"),
    ("u_i { 1, §, 2 }", "remove it"),
    ("u { 1§\n\nF { u }", "`u` on line 1 is never closed"),
    ("u_i { 1, 2,§\nF { u }", "add `}`"),
    ("u { 1 }\nF { u§ // end\n", "add `}`"),
    ("F { -k * (x + y§\n}", "add `)`"),
    ("F_i {\n  -k * (x + y§,\n  x,\n}", "add `)`"),
    ("F_i {\n  sin§(x,\n  y,\n  z\n}", "never closed"),
    ("u_i {\n  x = sin(1§,\n  y = 2,\n}", "add `)`"),
    ("F { a_i[0§ }", "add `]`"),
    ("F { x§) }", "closes nothing"),
    ("F { x +§\n}", "expected a value after `+`"),
    ("k { 1 }\n§blank_i { }", "`blank` is empty"),
    # Positions and indices.
    ("u_i { (0:§n): 1 }", "{{n}}"),
    ("u_i { (§-1): 1 }", "whole numbers"),
    ("u_i { (0:§2.0): 1 }", "not a whole number"),
    ("u_i { (0§:3) 1 }", "ends with `):`"),
    ("u_i { 0§:3: 1 }", "in brackets"),
    ("u_i { x = §(0:3): 1 }", "comes first"),
    ("u_i { (0:§" + "9" * 5000 + "): 1 }", "too large"),
    ("F { a[§99999999999999999999] }", "too large"),
    ("F { a[§1.5] }", "not a whole number"),
    ("F { a[§i + 1] }", "`i` cannot be used"),
    ("F { a[§floor(N)] }", "`floor` cannot be called"),
    ("F { a[§N^2] }", "`+ - * / %`"),
    ("F { a[§N > 0] }", "`+ - * / %`"),
    ("F { a[§`N`] }", "cannot be used"),
    ("F { a[1:§] }", "both its ends"),
    ("F { A[0§, 1] }", "one position"),
    # Files and the input list.
    ('A_i { (0:2): read(§"a.tns") }', "`'a.tns'`"),
    ("A_i { (0:2): read(§'a.tns) }", "never closed"),
    ("A_i { (0:2): 2 * read(§'a.tns') }", "whole block"),
    ("A_i { (0:2): read(§'a.tns') * 2 }", "whole block"),
    ("A_i { (0:2): §load('a.tns') }", "use `read`"),
    ("a { 1 }\n§in = [a]", "must come first"),
    ("in = [a§ b]", "comma"),
    ("in = [a, b§\na { 1 }", "add `]`"),
    ("in = [a §= 1]", "in_i {"),
    ("k { §{{n }", "never closed"),
]


def diagnostics(text):
    with pytest.raises(CompileError) as caught:
        parse(text, filename="m.ds")
    return caught.value.diagnostics


@pytest.mark.parametrize(("marked", "says"), MISTAKES, ids=lambda text: text[:30])
def test_mistake(marked, says):
    before = marked[: marked.index("§")].split("\n")
    (found,) = diagnostics(marked.replace("§", ""))
    assert (found.line, found.column) == (len(before), len(before[-1]) + 1)
    assert says in f"{found.message}\n{found.hint}"


def test_a_comma_missing_between_lines_is_shown_where_it_belongs():
    (found,) = diagnostics("u_i {\n  x = 1 // prey\n  y = 2\n}")
    assert str(found).split("\n")[:6] == [
        "error: a comma is missing at the end of line 2, before this entry",
        " --> m.ds:3:3",
        "2 |   x = 1 // prey",
        "  |        ^ add `,` here",
        "3 |   y = 2",
        "  |   ^",
    ]


def test_independent_errors_are_reported_together():
    text = "k = 2\nr = 3\nu_i {\n x = 2y,\n y = 1\n}\ng = 1\nok { 1 }\na { 1\nF { x@2 }\nb { x@2 }"
    assert [found.line for found in diagnostics(text)] == [1, 2, 4, 7, 9, 10, 11]


def test_a_flood_of_errors_is_cut_short():
    assert len(diagnostics("k = 2\n" * 1000)) == MAX_SYNTAX_ERRORS


@pytest.mark.parametrize(
    ("before", "after"),
    [("x + " * 1000, " + x" * 1000), ("", " + x" * 1000), ("x + " * 1000, ""), ("\t\t", "\t")],
    ids=["middle", "start", "end", "tabs"],
)
def test_the_caret_stands_under_the_mistake_in_a_short_excerpt(before, after):
    (found,) = diagnostics(f"F {{\n{before}x@2{after}\n}}")
    excerpt, caret = str(found).split("\n")[2:4]
    assert found.column == len(before) + 2
    assert excerpt.index("@") == caret.index("^")
    assert len(excerpt) < 120
    assert "\t" not in excerpt


def test_wide_characters_push_the_caret_along():
    (found,) = diagnostics("/* 速度 */ F { x@2 }")
    assert found.indent == found.column - 1 + 2


def test_a_compile_error_survives_pickling():
    error = CompileError(diagnostics("F_i { 1\n 2 }"))
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("F_i {\n  a * x // growth\n  -b * y\n}", [3]),
        ("out_i {\n  sin(x)\n  - y\n}", [3]),
        ("F_i {\n  -a,\n  -b }", []),
        ("F_i { a -\n  b +\n  -c }", []),
        ("F_i { (a\n  - b) }", []),
        ("F_i { (0:2):\n  -a }", []),
        ("F_i { 2.\n  -a }", [2]),
        ("k { a\n  - b }", []),
    ],
)
def test_a_line_that_starts_with_minus_may_have_lost_a_comma(text, lines):
    warnings = parse(text).warnings
    assert [found.line for found in warnings] == lines
    assert all(found.severity == "warning" and "comma" in found.hint for found in warnings)
