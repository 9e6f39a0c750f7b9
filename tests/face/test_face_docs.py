"""The examples in the manual run."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "claim"), [("api.md", "grad.all()"), ("studies.md", "fit.success")]
)
def test_examples_run(page, claim):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    assert eval(claim, names)
