"""A long list of numbers is read as arrays, and means just what it does block by block."""

import json
import pickle
import random
import warnings

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab.analysis import analyse
from diffsl_lab.analysis.number_lists import NumberListTensor
from diffsl_lab.syntax import ast, grammar, lalr, number_lists, parse

NUMBERS = [
    "0",
    "-0",
    "0.0",
    "1",
    "-2.5",
    ".5",
    "3.",
    "1e-999",
    "-1.25E+3",
    "0.10000000000000000555",
]


def random_list(rng):
    """Return a definition; now and then with an overlap, an empty range or the wrong rank."""
    count, form = rng.randint(14, 30), rng.choice(["bare", "point", "range", "matrix", "mixed"])
    places = rng.sample(range(rng.choice([count, count, 40])), count)
    if rng.random() < 0.15:
        places[-1] = places[0]
    width = rng.choice([1, 1, 2, 3])
    lengths = [width if rng.random() < 0.98 else rng.choice([0, 4]) for _ in places]
    positions = [
        {
            "bare": "",
            "point": f"({at}): ",
            "range": f"({width * at}:{width * at + length}):",
            "matrix": f"({at // 6}, {at % 6}): ",
            "mixed": f"({at // 6 * width}:{at // 6 * width + length},{at % 6}): ",
        }[form]
        for at, length in zip(places, lengths, strict=True)
    ]
    indices = "ij" if form in ("matrix", "mixed") else "i"
    if rng.random() < 0.1:
        indices = rng.choice(["i", "ij", "ii", "ijk"])
    blocks = rng.choice([",", ",\n  "]).join(at + rng.choice(NUMBERS) for at in positions)
    name = rng.choice(["A"] * 8 + ["u", "out"])
    return (
        f"k {{ 1 }}\n{name}_{indices} {{ {blocks}{rng.choice(['', ',', ' ,', ',,'])}\n}} c {{ k }}"
    )


def meaning(text):
    try:
        checked = analyse(parse(text), complete=False)
    except dl.CompileError as error:
        return str(error), False
    facts = [str(warning) for warning in checked.warnings]
    for tensor in checked.tensors:
        arrays = tensor.keys, tensor.literal_keys, tensor.literal_values
        facts += [tensor.name, tensor.span, tensor.shape, tensor.depends]
        facts += [array if array is None else (array.dtype, array.tobytes()) for array in arrays]
        facts += [(b.start, b.shape, b.is_zero, b.literal, repr(b.syntax)) for b in tensor.blocks]
    return facts, any(isinstance(tensor, NumberListTensor) for tensor in checked.tensors)


def test_lists_mean_the_same_as_their_blocks(monkeypatch):
    rng = random.Random(0)
    texts = [random_list(rng) for _ in range(300)]
    at_once = [meaning(text) for text in texts]
    assert 60 < sum(is_listed for _, is_listed in at_once) < 240
    monkeypatch.setattr(number_lists, "find_end", lambda *_: None)
    for text, (found, _) in zip(texts, at_once, strict=True):
        assert meaning(text) == (found, False), text


def chain(n, rate):
    entries = [f"({i},{j}): {1.5 - 2.5 * (i == j)}" for i in range(n) for j in (i - 1, i) if j >= 0]
    return (
        f"in {{ k = 1 }} A_ij {{ {', '.join(entries)} }} u_i {{ (0:{n}): 1 }}\n"
        f"flow_i {{ A_ij * u_j }} F_i {{ {rate} * flow_i }} stop {{ flow_i - 99 }}"
    )


def test_a_solve_makes_no_block_of_a_list(monkeypatch):
    monkeypatch.setattr(grammar, "_blocks_of", lambda _: pytest.fail("its blocks were parsed"))
    with warnings.catch_warnings(action="ignore"):
        first = dl.compile(chain(20, "k")).solve(1.0).y[0, -1]
    assert first == pytest.approx(np.exp(-1), rel=1e-4)


def test_a_fault_after_a_list_has_its_place():
    with pytest.raises(dl.CompileError) as raised:
        dl.compile(chain(20, "rate"))
    (found,) = raised.value.diagnostics
    assert (found.line, found.column) == (2, 29)


def test_a_list_can_be_pickled():
    matrix = pickle.loads(pickle.dumps(parse(chain(20, "k")))).definitions[1]
    assert isinstance(matrix, ast.NumberList)
    assert len(matrix.blocks) == 39


def test_the_saved_table_is_that_of_the_grammar():
    saved = json.loads(lalr.SAVED_TABLE.read_bytes())
    assert saved == lalr.make_table(grammar.GRAMMAR), "run `python -m tools.parser_table`"
