"""The methods, by the names that `method=` takes."""

from diffsl_lab.solver.methods.bdf import BDF
from diffsl_lab.solver.methods.erk import explicit_method
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.tableaux import TSIT5

METHODS: dict[str, Method] = {
    "bdf": BDF,
    "tsit5": explicit_method("tsit5", TSIT5),
}
