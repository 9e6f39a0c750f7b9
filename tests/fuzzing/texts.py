"""Mutate valid models at random. The only outcomes allowed are a model or a `CompileError`.

A model must also mean the same when saved, which takes our additions to the language out of it.
"""

import json
import random
import re
import warnings
from pathlib import Path

import numpy as np

import diffsl_lab as dl
from diffsl_lab.syntax.unparsing import unparse

TESTS = Path(__file__).parent.parent
TOKEN = re.compile(r"`[^`]*`\w*|[<>=!]=|\*\*|[A-Za-z]\w*|\d+\.?\d*(?:e[+-]?\d+)?|\.\.|\s+|.")
WORDS = (
    "0 1 2 3 7 40 1e308 1e-320 1e999 99999999999 ( ) [ ] { } , : .. = + - * / % _ ' /* // {{ }} "
    "t N pi in u u_i u_j dudt dudt_i M F F_i out stop reset read u_i[N] u_i[0:2] [N] [N:N+2] [0] "
    "(0:2): (0..2,0..2): (1): (0,0): sin( pow( min( abs( sign( heaviside( piecewise( interp1d( "
    "^ ** < <= > >= == != and or not inf mod( atan2( hypot( max( ` `a_b` `F` `t`_i {{n**2}} "
    "{{n}} {{A}} {{v}} é \x00"
).split(" ")
DATA = {"n": 2, "A": np.eye(2), "v": [1.0, 2.0]}
CORPUS = [
    case["source"]
    for path in sorted((TESTS / "conformance").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))
]
CORPUS += 8 * [
    "in_i { `k_on` = 2, `F` = 1 }\nu { x = 1 }\nF { piecewise(x > `F` and not t, x^2, `k_on`) }",
    "u_i { x = 1, y = 2 }\nF_i { t % 2 < 1, atan2(y, x) }\nstop_i { u_i >= 3 or t == 1, min(u_i) }",
    "in { k = 1 }\nX_i { 0, 1 }\nu { 1 }\nF { interp1d(X_i, k * X_i, u) + hypot(t, u != inf) }",
]
OPERATORS = "+ - * / % ^ ** < <= > >= == != and or".split()
# What an operand `@` may grow into. Each `#` is another operand.
FORMS = [
    *(f"(@ {operator} #)" for operator in OPERATORS),
    *(f"# {operator} @" for operator in OPERATORS),
    *(f"{function}(@, #)" for function in ("mod", "atan2", "hypot", "min", "copysign")),
    *("-@^2", "(not @)", "(@ hypot #)", "(@ inner product #)", "max(@)", "@ / abs(@)"),
    *(
        "piecewise(@ > #, #, #)",
        "piecewise(#, #, not @ or #, #, #)",
        "interp1d({{v}}, # * {{v}}, @)",
    ),
]
NAME = re.compile(r"(?<![\w`.{])([A-Za-z][A-Za-z0-9]*)(?=_|\b)(?![(`])")


def mutant(seed):
    rng = random.Random(seed)
    tokens = TOKEN.findall(rng.choice(CORPUS))
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6])):
        at = rng.randrange(len(tokens))
        token, how = tokens[at], rng.randrange(14)
        if how >= 10:
            grow(rng, tokens)
        elif how < 5:  # Like for like, which keeps the grammar and so reaches the later stages.
            pool = [*tokens, *WORDS]
            alike = [w for w in pool if kind(w) == kind(token)]
            tokens[at] = rng.choice(alike or WORDS)
        elif how == 5 and "_" in token:
            tokens[at] = (
                token.split("_")[0] + "_" + "".join(rng.choices("ijk", k=rng.randint(1, 3)))
            )
        elif how == 6:
            tokens[at:at] = [rng.choice(WORDS)]
        elif how == 7 and len(tokens) > 3:
            del tokens[at : at + rng.randint(1, 3)]
        else:
            lines, other = "".join(tokens).split("\n"), rng.choice(CORPUS).split("\n")
            lines.insert(rng.randint(0, len(lines)), rng.choice(other))
            tokens = TOKEN.findall("\n".join(lines))
    return quote_a_name(rng, "".join(tokens)) if rng.random() < 0.1 else "".join(tokens)


def grow(rng, tokens):
    """Make one of `FORMS` of an operand."""
    solid = [at for at, token in enumerate(tokens) if not token.isspace()]
    places = [
        at
        for before, at, after in zip(solid, solid[1:], solid[2:], strict=False)
        if kind(tokens[at]) in ("name", "indexed", "number")
        and tokens[before] not in (":", "..", "[")
        and tokens[after] not in ("{", "(", "[", "=", ":", "..")
    ]
    if places:
        at = rng.choice(places)
        others = [tokens[at], tokens[rng.choice(places)], "t", "inf", "0", "2", "-0.75"]
        form = re.sub("#", lambda _: rng.choice(others), rng.choice(FORMS))
        tokens[at : at + 1] = TOKEN.findall(form.replace("@", tokens[at]))


def quote_a_name(rng, text):
    """Put one name in backticks wherever it stands, and perhaps change it."""
    name = rng.choice(NAME.findall(text) or [""])
    new = rng.choice([name, "k_on", "F", "t", "not", "a`` b"])
    return NAME.sub(lambda found: f"`{new}`" if found[0] == name else found[0], text)


def kind(token):
    if token in OPERATORS:
        return "operator"
    if token[:1].isalpha() and "(" not in token:
        return "indexed" if "_" in token else "name"
    return "number" if token[:1].isdigit() else token


def exercise(text):
    """Return whether `text` is a model. If it is, evaluate, differentiate and solve it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dl.ModelWarning)
        try:
            model = dl.compile(text, data=DATA)
        except dl.CompileError as error:
            assert 1 <= error.line <= text.count("\n") + 1 and str(error)
            return False
        # On one back end, as a comparison may turn on the last bit.
        written, saved = (
            dl.compile(each, data=DATA, backend="interpreter")
            for each in (text, unparse(model.ast))
        )
    assert len(model.param_names) == sum(np.size(value) for value in model.params.values())
    try:
        u = model.y0()
        # The plain forms of these round otherwise, and all take the states to be finite.
        if not re.search("%|mod|hypot", text) and np.isfinite(u).all():
            assert_alike(saved.y0(), written.y0())
            assert_alike(saved.rhs(0.5, u), written.rhs(0.5, u))
        model.jvp(0.5, u, model.vjp(0.5, u, model.rhs(0.5, u)))
        model.jacobian(0.5, u)
        model.solve(1.0, max_steps=300)
    except IndexError as error:
        assert "with N = 0" in str(error)
    except dl.SolveError as error:
        assert str(error)
    return True


def assert_alike(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def check(seed):
    text = mutant(seed)
    try:
        return exercise(text)
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{text}")
        raise
