"""From LLVM IR text to machine code: targets, optimisation, linking and the caches."""

from diffsl_lab.jit.aside import Aside
from diffsl_lab.jit.c_library import c_address
from diffsl_lab.jit.disk import digest
from diffsl_lab.jit.library import Library
from diffsl_lab.jit.loader import LinkedFunction, is_cached, load
from diffsl_lab.jit.pipeline import SPIN_HINT
from diffsl_lab.jit.rendering import link, render, render_cached, trace
from diffsl_lab.jit.targets import FOREIGN_TARGETS, find_target

__all__ = [
    "FOREIGN_TARGETS",
    "SPIN_HINT",
    "Aside",
    "Library",
    "LinkedFunction",
    "c_address",
    "digest",
    "find_target",
    "is_cached",
    "link",
    "load",
    "render",
    "render_cached",
    "trace",
]
