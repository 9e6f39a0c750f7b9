"""The Equations tab means what the text computes."""

import os
import re
from collections import defaultdict
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab import inspection
from diffsl_lab.syntax import spell
from random_models.generator import point_model
from random_models.reading import RANK, Reader, marks

pytestmark = pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")

SEEDS = range(*map(int, os.environ.get("DIFFSL_LAB_SEEDS", "0:40").split(":")))
RATE = 3
"""The reader takes du/dt as this times u, where the oracle takes u itself."""


class Page:
    """The rows of a random model, read at its second point."""

    def __init__(self, random):
        model = dl.compile(random.source, data=random.data, backend="interpreter")
        self.rows = list(inspection.equations(model, params=random.params[1]))
        self.values = {name: tensor.value(1) for name, tensor in random.oracle.names.items()}
        self.macros = {
            f"xi{left[1].parts[0][0].text}": marks("".join(row.right))[1:]
            for row in self.rows
            if (left := marks(row.left))[0].text == "ξ"
        }
        self.used = set()

    def sides(self, row, left=None):
        """Return the reader, and the value of each side at each point of the row's range."""
        ranges = {letter: int(last) + 1 for letter, last in re.findall(r"(\w) = 0…(\d+)", row.note)}
        reader = Reader(self.values, self.macros, ranges, RATE)
        sides, depth = [left or marks(row.left)], 0
        for mark in marks("".join(row.right)):
            depth += (mark.text == "(") - (mark.text == ")")
            if mark.text in ("=", "←") and not depth:
                sides.append([])
            else:
                sides[-1].append(mark)
        shape = (*ranges.values(), *[1] * (RANK - len(ranges)))
        values = [reader.evaluate(side) for side in sides]
        self.used.update(name for name, _ in reader.read)
        return reader, [np.broadcast_to(value, shape).ravel() for value in values]

    def section(self, *titles):
        return [row for row in self.rows if row.section in titles and row.note != "where"]

    def name(self, markup):
        """Return the name in `markup`, whatever its indices."""
        reader = Reader(self.values, {}, dict.fromkeys("ijklm", 1))
        reader.evaluate(marks(markup))
        return reader.read[-1][0]


def assert_same(got, expected, rtol=1e-7):
    atol = 1e-9 * (1 + np.abs(expected).max(initial=0))
    assert_allclose(np.ravel(got), np.ravel(expected), rtol, atol, equal_nan=False)


def check_state_by_state(page, title, left, right, tail=0):
    """The rows of these sections go through a vector once, in order."""
    sides = [page.sides(row, marks(row.left)[: -tail or None])[1] for row in page.section(title)]
    assert_same(np.concatenate([each[0] for each in sides]), left)
    assert_same(np.concatenate([each[1] for each in sides]), right)


def check_events(page):
    found = []
    for row in page.section("Events"):
        if "when" in row.left:
            row = row._replace(right=["<mo>=</mo><mo>(</mo>", *row.right, "<mo>)</mo>"])
        found.append(page.sides(row, marks("<mn>0</mn>"))[1][1])
    assert_same(1.0 * np.concatenate(found), page.values["stop"])


def check_definition(page, row, counts):
    """Check that `row` is true, and count the entries that it gives; as NaN if it is not told."""
    name, right = page.name(row.left), marks("".join(row.right))
    value = page.values[name]
    if row.note == "all other entries":
        rest = np.broadcast_to(counts[name] == 0, value.shape)
        assert not value[rest].any()
        counts[name] = counts[name] + rest
    elif "∈" in "".join(row.right):
        label = page.name(row.right[0].partition("</mo>")[2]) if len(row.right) > 1 else name
        counts[name] = counts[label] = np.nan if row.section == "Inputs" else counts[name] + 1
    elif right[1].text == "[" and right[-1].text == "]":
        assert_same(Reader({}, {}).evaluate(right[1:]), value)
        counts[name] += 1
    else:
        check_entries(page, row, counts)


def check_entries(page, row, counts):
    reader, (left, *others) = page.sides(row)
    kept, weight = np.ones(len(left), bool), 1
    if listed := re.search(r"except .* = (.*)", row.note):
        shape = [each.size for each in reader.letters.values()]
        points = np.reshape([*map(int, re.findall(r"\d+", listed[1]))], (-1, len(shape)))
        kept[np.ravel_multi_index(points.T, shape)] = False
    if many := re.search(r"except (\d+) entries", row.note.replace(",", "")):
        kept, weight = np.isclose(left, others[-1], rtol=1e-4), np.nan
        assert (~kept).sum() <= int(many[1])
    for other in others:  # The inputs are cut to six digits.
        assert_same(other[kept], left[kept], 1e-4 if row.section == "Inputs" else 1e-7)
    for name, at in reader.read[: len(others)]:
        given = np.zeros(page.values[name].shape)
        at = [each.ravel()[kept] for each in np.broadcast_arrays(*at, *reader.letters.values())]
        np.add.at(given, tuple(at[: given.ndim]) if given.size > 1 else ..., weight)
        counts[name] = counts[name] + given


@pytest.mark.parametrize("seed", SEEDS)
def test_the_equations_of_a_random_model_are_true_and_complete(seed):
    random = point_model(seed)
    print(random.source)
    page = Page(random)
    values = page.values
    check_state_by_state(page, "Equations", RATE * values.get("M", values["u"]), values["F"])
    start = random.oracle.written["u"].value(1)
    check_state_by_state(page, "Initial values", values["u"], start, tail=len("(0)"))
    if "reset" in values:
        check_state_by_state(page, "After an event", values["u"], values["reset"])
    if "stop" in values:
        check_events(page)
    counts = defaultdict(int)
    for row in page.section("Definitions", "Inputs", "Outputs"):
        check_definition(page, row, counts)
    explained = {marks(row.left)[0].text for row in page.rows if row.note == "where"}
    states = {name for name in values if re.fullmatch(r"x\d", name)}
    for name in page.used - explained - states - {"t", "N", "pi"}:
        assert np.all(np.nan_to_num(counts[name], nan=1) == 1), name


def typeset(text, params=None, **data):
    """Return each equation's text, with its structure spelled out."""
    forms = {"mfrac": "{{{}}}/{{{}}}", "msup": "{}^{{{}}}", "msub": "{}_{}", "munder": "{}_{} "}
    forms |= {"munderover": "{}_{}^{} ", "msqrt": "√{}", "mtd": "{} "}

    def flat(node):
        parts = [flat(child) for child in node]
        parts = ["".join(parts)] if node.tag in ("mtd", "msqrt") else parts
        return forms[node.tag].format(*parts) if node.tag in forms else node.text or "".join(parts)

    model = inspection.compile_cell(text, "<cell>", data).model
    found = []
    for row in inspection.equations(model, params=params):
        shown = flat(ElementTree.fromstring(f"<math>{row.left}{''.join(row.right)}</math>"))
        found.append("  ".join(filter(None, [shown, row.note, row.remark])))
    return [each.replace("\N{NBSP}", " ") for each in found]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a - (b - c)", "a−(b−c)"),
        ("a + (b - c)", "a+b−c"),
        ("a + -b", "a+(−b)"),
        ("-(a + b) * c", "−(a+b)c"),
        ("a * -b", "a(−b)"),
        ("(a + b) / (a * 2)", "{a+b}/{a·2}"),
        ("pow(-a, b + c)", "(−a)^{b+c}"),
        ("-a^b^c", "−a^{b^{c}}"),
        ("pow(pow(a, b), c)", "(a^{b})^{c}"),
        ("pow(a / b, 2)", "({a}/{b})^{2}"),
        ("3e7 * log(alpha2) - 0.99999999999", "3×10^{7}ln(α_2)−0.99999999999"),
        ("1.00000000000001 - 0.99999999999999 + 1200 + 1e-5", "1.00000…−0.999999…+1200+10^{−5}"),
        ("123456789.0123456 + {{third}}", "1.23456…×10^{8}+0.333333…"),
        ("v_j + v_j * a", "∑_j=0^1 (v_j+v_ja)"),
        ("v[{{n}}] + v[(N + 1) % 2]", "v[1]+v[rem(N+1,2)]"),
        ("piecewise(a, b, c) + a", "({b if a≥0 c otherwise )+a"),
        ("piecewise(a < b or not c, b, c)", "{b if a<b or not (c≠0) c otherwise "),
        ("a * (b >= inf) + a % b", "a·𝟙(b≥∞)+mod(a,b)"),
        ("interp1d(v_a, a * v_a, t)", "interp1d(v,(av_i)_i=0…1,t)"),
        ("min(v_i) + hypot(a, b)", "min_i=0…1 (v_i)+√a^{2}+b^{2}"),
    ],
)
def test_an_expression_is_set_as_it_is_read(expression, expected):
    names = "a { 1 } b { 2 } c { 3 } alpha2 { 4 } v_i { a, 2 }"
    assert typeset(f"{names} y {{ {expression} }}", n=1, third=1 / 3)[-1] == f"y={expected}"


def test_different_names_look_different():
    names = [*"T Tau N Nu k1 k_1 k_on alpha α Α A e H xi1 pi t u x_i".split(), "a + b", "‘t’", "2"]
    text = "".join(f"{spell(name)} {{ 1 }} " for name in names)
    lefts = [row.partition("=")[0] for row in typeset(f"{text} x_i {{ 1, t }} y {{ pi + N }}")]
    assert lefts[: len(names)] == [
        *"T Tau ‘N’ Nu k_1 ‘k_1’ k_on α ‘α’ ‘Α’ A e H ξ_1 ‘pi’ ‘t’ ‘u’ x_i".split(),
        *["‘a + b’", "‘‘t’’", "‘2’"],
    ]
    long = " + ".join(["k[1] * k1"] * 20)
    rows = typeset(f"{text} k_i {{ 1, t }} y {{ exp(e) * heaviside(H) / ({long}) }}")
    assert rows[-2] == "y={exp(e)heaviside(H)}/{ζ_1}"
    assert rows[-1].startswith("ζ_1=k[1]k_1+")


def test_a_label_may_have_the_name_of_a_special_tensor():
    assert typeset("in { M = 2 } u { 1 } F { -u }") == ["{du}/{dt}=−u", "u(0)=1", "M=2"]


def test_long_names_are_shortened_but_stay_apart():
    text = "".join(f"{'a' * 50}{middle}{'z' * 50} {{ 1 }} " for middle in "mn")
    assert typeset(text) == [f"{'a' * 18}…{'z' * 12}{number}=1" for number in ("", "_2")]


def test_equations_are_written_for_the_states():
    states = "u_i { x = 1, z = 0 }"
    assert typeset(f"{states} F_i {{ z, -x }}")[:2] == ["{dx}/{dt}=z", "{dz}/{dt}=−x"]
    whole = ["{du_i}/{dt}=−u_i  i = 0…1", "u=(x,z)  where"]
    assert typeset(f"{states} F_i {{ -u_i }}")[:2] == whole
    dae = f"{states} dudt_i {{ p = 0, q = 0 }} M_i {{ 2 * q, 0 }} F_i {{ z, x - z }}"
    assert typeset(dae)[:2] == ["2{dz}/{dt}=z", "0=x−z"]
    rates = "u_i { (0:10): c = 1 } dudt_i { (0:10): dc = 0 } F_i { -c_i }"
    assert typeset(f"{rates} M_i {{ dc[0] + dc[1], dc_i[1:10] }}")[:2] == [
        "{dc[0]}/{dt}+{dc[1]}/{dt}=−c[0]",
        "{dc_i+1}/{dt}=−c_i+1  i = 0…8",
    ]


def test_every_entry_has_one_row():
    events = "u_i { x = 1, z = 0 } F_i { 7, z, (0): 1 } stop { x > 2 } reset_i { (1): 3 }"
    assert typeset(events) == [
        *["{dx}/{dt}=1", "{dz}/{dt}=z", "x(0)=1", "z(0)=0", "when x>2  stop[0]"],
        *["x←0  no block of reset writes this", "z←3"],
    ]
    assert typeset("A_ij { (1..9, 2..10): t, (2, 3): 5 } r_i { f = 1, b = t } s { r_i }") == [
        *["A_i+1,i+2=t  i = 0…7; except i = 1", "A[2,3]=5", "A_ij=0  all other entries"],
        *["r[0]=f=1", "r[1]=b=t", "s=∑_i=0^1 r_i"],
    ]


def test_inputs_and_arrays_are_shown_as_they_are_now():
    text = "in_i { w = 2 * pi, k = 1, (2:4): p = 0 } y_i { k * {{v}} }"
    assert typeset(text, params=np.array([2 * np.pi, 4, 5, 6]), v=[7, 8]) == [
        "y_i=kv_i  i = 0…1",
        "v=[7 8 ]  where  from Python",
        "w=2π",
        "k=4  changed from its default, 1",
        "p_i=[5 6 ]_i  i = 0…1  changed from its default, 0",
    ]


def test_a_network_of_reactions_is_written_out_species_by_species():
    text = """u_i { A = 1, B = 0 }
    v_i {
      `r_on` = A^2,  // binding
      off = B,
    }
    S_ij { (0, 0): -2, (1, 0): 1, (0, 1): 2, (1, 1): -1 }
    flows_i { S_ij * v_j }
    F_i { flows[0] / 3, flows[1] }"""
    assert typeset(text)[:3] == [
        "{dA}/{dt}={−2r_on+2off}/{3}",
        "{dB}/{dt}=r_on−off",
        "v[0]=r_on=A^{2}  binding",
    ]
