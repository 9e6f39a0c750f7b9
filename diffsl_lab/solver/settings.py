"""The settings by which the solver is built. Code that a build has no use for is left out."""

import sys

from diffsl_lab.native import Setting

STRIDE = Setting("stride")
"""`Sizes.stride` of a small system, whose loops then unroll; 0 reads it at run time."""
LARGE = Setting("large")
"""Whether vector passes go block by block, so that threads can share them."""
MASS = Setting("mass")
"""Whether there is a mass matrix."""
WATCH = Setting("watch")
"""Whether there are events or switches."""
SURFACES = Setting("surfaces")
"""Whether there are conditions on states."""
BOUNDS = Setting("bounds")
"""Whether any condition, entry of `stop` or pulse is to be bounded."""
TIMETABLE = Setting("timetable")
"""Whether many entries of `stop` are plain times."""
SENS = Setting("sensitivities")
"""Whether there are columns besides the state. A solve with a tape has one."""
TAPE = Setting("tape")
"""Whether the solve is recorded for the adjoint."""
SPARSE = Setting("sparse")
"""Whether a solve with no host has any matrix that is not dense."""
OBSERVED = Setting("observed")
"""Whether the linear algebra says when it is at work, for a profile."""

EPS = sys.float_info.epsilon
