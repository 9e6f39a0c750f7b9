"""The language's transcendental functions, as LLVM IR on one double or on four.

Every function is within 2 ulp and has C's special values. The scalar and vector forms come from
one formula, so they give the same bits. None calls the C library, so a GPU has those bits too.
"""

from diffsl_lab.codegen.maths.catalogue import NAMES, declaration, definitions, symbol
from diffsl_lab.codegen.maths.running import address, apply, libraries

__all__ = ["NAMES", "address", "apply", "declaration", "definitions", "libraries", "symbol"]
