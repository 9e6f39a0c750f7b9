"""Random SBML. A sound network must agree with SciPy; a damaged one may be refused."""

import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

import diffsl_lab as dl
import sbml_pieces as sbml

# Ids that DiffSL would take for something else.
IDS = "A B_1 t N F u M in out stop exp k_on _x dudt x_i".split()
LAWS = ["k * {0}", "k * {0} * {1}", "k * {0} / (1 + {1})", "k * {0}^2 / (2 + {0}^2)"]
EXTRAS = [
    (sbml.variable("w", 1), sbml.rate("w", "-w * k")),
    (sbml.variable("r"), sbml.rule("r", "piecewise(k, time < 1, log(2, cell), k > 2, root(3, 8))")),
    (sbml.variable("z", 0), sbml.algebraic("z - k * time")),
    (sbml.variable("e", 0), sbml.event("time >= 0.5", e="e + 1")),
    (sbml.variable("q", 0), sbml.event("time > k", priority="2", q="k")),
    (
        sbml.function("f", "lambda(a, b, a * b)"),
        sbml.parameter("p"),
        sbml.initially("p", "f(k, 2)"),
    ),
]
VALUES = ["", "0", "-1", "1e999", "NaN", "INF", "true", "false", "k", "cell", "a b", "é", "&lt;"]
TAGS = "plus minus times divide power root log lt and not factorial piece ci cn bvar pi".split()


def network(rng):
    """Return a document, its species, their concentrations, and the rates of those."""
    names, size = rng.sample(IDS, rng.randint(2, 5)), rng.choice([0.5, 1, 3])
    start = [rng.choice([0, 0.5, 2]) for _ in names]
    pieces = [sbml.compartment(size=size), sbml.parameter("k", 0.7)]
    pieces += map(sbml.species, names, start)
    reactions = []
    for number in range(rng.randint(1, 6)):
        (one, other), law, made = rng.sample(names, 2), rng.choice(LAWS), rng.choice([0.5, 1])
        local = rng.choice([None, {"k": 1.5}])
        formula = law.format(one, other)
        pieces.append(sbml.reaction(f"R{number}", {one: 1}, {other: made}, formula, local))
        code = compile(law.format("a", "b").replace("^", "**"), "<law>", "eval")
        reactions.append((names.index(one), names.index(other), made, code, local or {"k": 0.7}))
    for extra in rng.sample(EXTRAS, rng.randrange(4)):
        pieces += extra

    def rates(_, x):
        change = np.zeros(len(x))
        for one, other, made, code, constants in reactions:
            flux = eval(code, {"a": x[one], "b": x[other], **constants}) / size
            change[[one, other]] += -flux, made * flux
        return change

    return sbml.document(*pieces), names, start, rates


def damage(rng, text):
    pattern, choices = rng.choice(
        [
            (r'(?<==")[^"]*', [*VALUES, *IDS]),
            (r' \w+="[^"]*"', [""]),
            (r"(?<=<ci> )\w+|(?<=<cn> )\S+", [*VALUES, *IDS, "R0", "r", "w", "f"]),
            (r"(?<=<)\w+(?=/>)", TAGS),
            (r"<(\w+)[ >].*?</\1>", ["", r"\g<0>\g<0>"]),
            (r"<(ci|cn)[ >].*?</\1>", ["", r"\g<0>\g<0>", "<true/>", "<apply/>"]),
            (r".", ["", "<", '"', "&"]),
        ]
    )
    if not (found := list(re.finditer(pattern, text))):
        return text
    chosen = rng.choice(found)
    return text[: chosen.start()] + chosen.expand(rng.choice(choices)) + text[chosen.end() :]


def check(seed):
    rng = random.Random(seed)
    text, names, start, rates = network(rng)
    for _ in range(damages := rng.choice([0, 1, 1, 1, 2, 3])):
        text = damage(rng, text)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", dl.ModelWarning)
        try:
            solution = sbml.load_text(Path(folder), text).solve([2], **sbml.TIGHT, max_steps=3000)
        except (dl.CompileError, dl.SolveError) as error:
            assert damages and str(error), f"seed {seed}"
            return False
    if not damages:
        expected = solve_ivp(rates, (0, 2), start, "DOP853", **sbml.TIGHT).y[:, -1]
        found = [solution[name][0] for name in names]
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=f"seed {seed}")
    return True
