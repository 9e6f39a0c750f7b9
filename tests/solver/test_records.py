"""The shape of the solver's memory."""

import importlib
import pkgutil

import diffsl_lab.solver
from diffsl_lab.native import Record


def subclasses(base):
    return [found for sub in base.__subclasses__() for found in (sub, *subclasses(sub))]


def test_no_record_has_more_than_thirty_fields():
    for module in pkgutil.walk_packages(diffsl_lab.solver.__path__, "diffsl_lab.solver."):
        importlib.import_module(module.name)
    ours = [kind for kind in subclasses(Record) if kind.__module__.startswith("diffsl_lab.")]
    assert len(ours) > 40
    assert {kind.__name__: len(kind._fields) for kind in ours if len(kind._fields) > 30} == {}
