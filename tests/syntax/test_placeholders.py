"""Values from Python: filling placeholders, and writing them out as plain text."""

import pickle
from collections import ChainMap
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from diffsl_lab.errors import CompileError
from diffsl_lab.syntax import ast, parse
from diffsl_lab.syntax.unparsing import unparse


def value(text, **data):
    return parse(f"a_i {{ {text} }}", data=data).definitions[0].blocks[0].value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{n}}", 7),
        ("{{ 2 * n - 1 }}", 13),
        ("{{-(n + 2) // 2}}", -5),
        ("{{k_el * 2}}", 0.5),
        ("{{lambda + 1}}", 1.5),
        ("{{zero_d}}", 3),
        ("{{λ}}", 2),
    ],
)
def test_a_number(text, expected):
    data = {"n": np.int8(7), "k_el": np.float32(0.25), "lambda": Fraction(1, 2), "λ": 2}
    node = value(text, zero_d=np.array(3.0), **data)
    assert isinstance(node, ast.Number)
    assert node.value == expected


@pytest.mark.parametrize("key", ["\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"])
@pytest.mark.parametrize("text", ["{{\N{MICRO SIGN}}}", "{{1 * \N{MICRO SIGN}}}"])
def test_a_name_is_found_as_written_or_as_python_respells_it(text, key):
    assert value(text, **{key: 3}).value == 3


def test_whole_numbers_stand_in_positions_and_indices():
    module = parse("a_i {({{n}}..{{2*n}}): b[{{m}}]}k{{{n}}}", data=ChainMap({"n": 3}, {"m": 2.0}))
    (block,) = module.definitions[0].blocks
    assert (block.position[0].start, block.position[0].stop) == (3, 6)
    assert repr(block.value.start.value) == "2"


def test_a_dense_array_is_in_row_major_order():
    node = value("{{A}}", A=np.arange(6).reshape(3, 2).T)
    assert (node.shape, node.coords, node.values.tolist()) == ((2, 3), None, [0, 2, 4, 1, 3, 5])


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_sparse_matrix_keeps_its_pattern(layout):
    matrix = sparse.coo_matrix(([1, 2, 0, 4], ([1, 0, 0, 1], [0, 2, 1, 0])), shape=(3, 4))
    node = value("{{A}}", A=matrix.asformat(layout))
    assert node.shape == (3, 4)
    assert node.coords.tolist() == [[0, 0, 1], [1, 2, 0]]
    assert node.values.tolist() == [0, 2, 5]


def test_the_module_keeps_copies_of_just_the_values_it_used():
    data = {"v": np.ones(2), "S": sparse.eye_array(2, format="coo"), "n": 2, "unused": object()}
    module = parse("v_i { {{v}} } S_ij { {{S}} } n { {{n + 1}} }", data=data)
    before = unparse(module)
    data["v"][:] = data["S"].data[:] = 9
    assert set(module.data) == {"v", "S", "n"}
    assert (
        unparse(parse(module.source.text, data=pickle.loads(pickle.dumps(module.data)))) == before
    )


@pytest.mark.parametrize(
    ("text", "x", "says"),
    [
        ("{{xx}}", 1, "did you mean `x`"),
        ("{{x}}", float("nan"), "not finite"),
        ("{{x}}", [1, np.inf], "not finite"),
        ("{{x}}", sparse.csr_array([[np.nan]]), "not finite"),
        ("{{x}}", 10**400, "too large"),
        ("{{x * x}}", 10**200, "too large"),
        ("{{x}}", 1j, "complex"),
        ("{{x}}", "1.5", "type is str"),
        ("{{x}}", None, "type is NoneType"),
        ("{{x}}", np.ndarray, "not a number"),
        ("{{x}}", [[1], [2, 3]], "rectangular"),
        ("{{x}}", [], "empty"),
        ("{{x}}", np.ma.masked_equal([1, 2], 2), "masked"),
        ("{{x}}", range(10**12), "limit"),
        ("{{x}}", np.broadcast_to(1.0, (10**6, 10**6)), "limit"),
        ("{{2 * x}}", [1, 2], "stands alone"),
        ("{{1 // x}}", 0, "divides by zero"),
        ("{{x / 2}}", 1, "holds only"),
        ("{{x ^ 2}}", 1, "write `**`"),
        ("{{x ** x ** x}}", 9, "too large"),
        ("{{(-1) ** x}}", 0.5, "not a real number"),
        ("{{x.real}}", 1, "holds only"),
        ("{{abs(x)}}", 1, "holds only"),
        ("{{}}", 1, "holds only"),
        ("{{" + "-" * 1000 + "x}}", 1, "at most"),
        ("(0:{{x}}): 1", 2.5, "whole numbers, but this is 2.5"),
        ("({{x}}): 1", -1, "count from 0"),
        ("(0:{{x}}): 1", 10**15, "too large"),
        ("b[{{x}}]", 0.5, "whole numbers"),
        ("b[{{x}}]", [1], "an array"),
    ],
    ids=lambda given: given[:20] if isinstance(given, str) else "",
)
def test_an_unusable_value_is_an_error_at_the_placeholder(text, x, says):
    with pytest.raises(CompileError) as caught:
        value(text, x=x)
    (found,) = caught.value.diagnostics
    assert found.column == len("a_i { ") + text.index("{{") + 1
    assert says in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("text", "x", "plain"),
    [
        ("a_i {  (0:{{x + 1}}): {{x}} } # {{x}}", 2, "a_i {  (0:3): 2 } # {{x}}"),
        ("a { 1 -{{x}} }", -0.1, "a { 1 -(-0.1) }"),
        ("a { {{x}} }", 1e-300 / 3, f"a {{ {1e-300 / 3!r} }}"),
        ("a_i { {{x}} }", [1, -2.5], "a_i { 1,\n  -2.5 }"),
        ("a_ij { {{x}} }", [[1, 0]], "a_ij { (0, 0): 1,\n  (0, 1): 0 * 1 }"),
        ("a_ij { {{x}} }", sparse.csr_array([[0, 3], [0, 0]]), "a_ij { (0, 1): 3,\n  (1, 1): 0 }"),
        (
            "xValues { 0 }\nu_k { c = {{x}} }",
            [1, 2],
            "xValues { 0 }\nxValues2_k {\n  1,\n  2,\n}\nu_k { c = xValues2_k }",
        ),
    ],
)
def test_unparse_fills_placeholders_and_keeps_the_rest(text, x, plain):
    assert unparse(parse(text, data={"x": x})) == plain
    assert parse(plain).data == {}
