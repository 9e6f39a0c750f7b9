"""Valid text gives the right tree, with the right spans."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from diffsl_lab.errors import CompileError
from diffsl_lab.limits import MAX_SOURCE_LENGTH
from diffsl_lab.syntax import ast, parse


def show(node):
    """Write an expression with every bracket in place."""
    match node:
        case ast.Number():
            return repr(node.value)
        case ast.Negate():
            return f"(-{show(node.operand)})"
        case ast.Binary():
            return f"({show(node.left)} {node.operator} {show(node.right)})"
        case ast.Call():
            return f"{node.function}({', '.join(map(show, node.args))})"
    index = ":".join(show(end) for end in (node.start, node.stop) if end)
    return node.name + f"_{node.indices}" * bool(node.indices) + f"[{index}]" * bool(index)


def blocks(text):
    return parse(text).definitions[0].blocks


def expression(text):
    return blocks(f"a {{ {text} }}")[0].value


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a - b - c * d / e", "((a - b) - ((c * d) / e))"),
        ("a - (b - c)", "(a - (b - c))"),
        ("-a * b", "((-a) * b)"),
        ("a * -+-b", "(a * (-(-b)))"),
        ("(2) * x", "(2.0 * x)"),
        ("007 + 2. + .5 + 3.e-1 + 1E3", "((((7.0 + 2.0) + 0.5) + 0.3) + 1000.0)"),
        ("pow(A_ij, (2))", "pow(A_ij, 2.0)"),
        ("read * sin + in", "((read * sin) + in)"),
        ("k_on1", "k_on1"),
        ("a_i[0..3]", "a_i[0:3]"),
        ("a_i[(1):(3)]", "a_i[1:3]"),
        ("a[-7 % 3 * N:(N + 1) / 2]", "a[(((-7) % 3) * N):((N + 1) / 2)]"),
        ("a /* b */ + // c\n # d\n e", "(a + e)"),
        ("\u22122e\u22123\u00a0*\u200b x \u2013 y", "(((-0.002) * x) - y)"),
        ("x // α² ‘ {{ \x00 \u2028 y\n", "x"),
    ],
)
def test_expression(text, tree):
    assert show(expression(text)) == tree


@pytest.mark.parametrize("spaced", [False, True])
def test_positions_read_the_same_however_they_are_spaced(spaced):
    written = ["(2)", "(0:3)", "(1..4)", "(007,2:5, 0..1)"]
    if spaced:
        written = [position.replace("(", "( /* : */ ") + " " for position in written]
    text = "A_i { " + ", ".join(f"{position}: x" for position in written) + " }"
    found = [
        [(e.start, e.stop, e.separator, text[slice(*e.span)]) for e in block.position]
        for block in blocks(text)
    ]
    assert found == [
        [(2, 3, "", "2")],
        [(0, 3, ":", "0:3")],
        [(1, 4, "..", "1..4")],
        [(7, 8, "", "007"), (2, 5, ":", "2:5"), (0, 1, "..", "0..1")],
    ]


def test_spans_cover_their_text():
    text = "in = [a, b,]\nu_i { (0:2): x = (a + b) * -(f(c_j[1:2])), }"
    module = parse(text)
    (definition,) = module.definitions
    (block,) = definition.blocks
    spans = [module.inputs.span, module.inputs.names[1].span, definition.header, definition.span]
    spans += [block.span, block.label.span, *(node.span for node in ast.postorder(block.value))]
    assert [text[slice(*span)] for span in spans] == [
        *text.split("\n")[:1],
        "b",
        "u_i",
        *text.split("\n")[1:],
        "(0:2): x = (a + b) * -(f(c_j[1:2]))",
        "x",
        "a",
        "b",
        "a + b",
        "c_j[1:2]",
        "f(c_j[1:2])",
        "-(f(c_j[1:2]))",
        "(a + b) * -(f(c_j[1:2]))",
    ]


@pytest.mark.parametrize(
    ("written", "path"),
    [("'a#b//c.tns'", "a#b//c.tns"), ("‘a–b.tns’", "a–b.tns"), ("'it’s.tns'", "it’s.tns")],
)
def test_a_file_name_is_kept_as_written(written, path):
    assert blocks(f"A_i {{ (0:2): read({written}) }}")[0].value.path == path


def test_an_empty_model_and_an_empty_input_list_parse():
    assert parse("// nothing").definitions == ()
    assert parse("in = []").inputs.names == ()
    assert parse("in { k = 1 }").inputs is None


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_other_line_ends_and_a_byte_order_mark_change_nothing(ending):
    clean = "a { 1 } // one\nb { 2 }\n"
    assert parse("\ufeff" + clean.replace("\n", ending)).source.text == clean


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (" + ".join(["x"] * 30_000), 59_999),
        ("(" * 20_000 + "x" + ")" * 20_000, 1),
        ("-" * 20_000 + "x", 20_001),
        ("sin(" * 10_000 + "x" + ")" * 10_000, 10_001),
    ],
    ids=["sum", "brackets", "signs", "calls"],
)
def test_depth_does_not_recurse(text, nodes):
    assert len(list(ast.postorder(expression(text)))) == nodes


def test_too_much_text_is_refused():
    with pytest.raises(CompileError, match=f"limit is {MAX_SOURCE_LENGTH:,}"):
        parse(" " * (MAX_SOURCE_LENGTH + 1))


def test_threads_can_share_the_parser():
    texts = [f"x{k}" + f" + {k}" * 200 for k in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(expression, texts))
    assert list(map(show, together)) == [show(expression(text)) for text in texts]


def test_mutated_text_gives_a_module_or_a_compile_error():
    words = (
        "in = [ a , b ] A_ij { ( 0 : 2 , {{n}} .. 3 ) : read ( 'a.tns' ) , (0,1): 2.5 } \n "
        "u_i { x = - pow ( a , 2 ) , \n y = A_i [ N % 2 : 3 ] * {{v}} , } \n F { ( x + y ) / 1e3 }"
    ).split(" ")
    strays = [*words, *"^ ** < . ' \" /* α k_1 _ ² {{ }} {{}} \x00 \ud800 1e999 ; if".split()]
    rng = random.Random(0)
    for _ in range(4000):
        mutated = list(words)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutated) + 1)
            end = at + rng.choice([0, 1, 1, 2, 99])
            mutated[at:end] = rng.choices(strays, k=rng.randint(0, 2))
        text = rng.choice([" ", " ", ""]).join(mutated)
        try:
            parse(text, data={"n": 1, "v": [1, 2]})
        except CompileError as error:
            assert 1 <= error.line <= text.count("\n") + 1
            assert str(error).encode()
