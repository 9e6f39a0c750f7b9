"""Small models that switch, each with its truth: switches.json says where that comes from."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.solver import METHODS

CASES = json.loads(Path(__file__).with_name("switches.json").read_text(encoding="utf-8"))
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in METHODS if name != "bdf"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("method", ["bdf", *OTHERS])
def test_a_case_holds_at_the_default_and_at_tight_tolerances(method, case):
    model, shown = dl.compile(case["source"]), len(case["t"])
    t = [*case["t"], *([case["until"]] if "until" in case else [])]
    tight = [] if "rtol" in case["options"] else [(1e-6, {"rtol": 1e-10, "atol": 1e-10})]
    for allowed, tolerances in [(1e-3, {}), *tight]:
        close = dict.fromkeys(("rtol", "atol"), max(allowed, case.get("floor", 0)))
        options = {**case["options"], **tolerances, "method": method}
        sol = model.solve(t, case["params"], **options)
        assert_allclose(sol.y[:, :shown], case["y"], **close)
        assert sol.stats.steps <= case.get("most_steps", np.inf)
        if "events" in case:
            assert_allclose([event.t for event in sol.events], case["events"], **close)
        if "sens" in case:
            sol = model.solve(t, case["params"], sensitivities=True, **options)
            assert_allclose(sol.sens, case["sens"], **close)
            _, gradient = model.gradient(
                t, lambda y: (0, np.ones_like(y)), case["params"], **options
            )
            assert_allclose(gradient, np.sum(case["sens"], (1, 2)), **close)
