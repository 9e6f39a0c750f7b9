"""What a user asks of a model, checked once, on the way to the solver.

`options.OPTIONS` is the one table of a solve's options, and `flags` makes those of the command line
and the magic from it. `pose` checks the arguments of any solve, and gives a `Problem`.
"""

from diffsl_lab.request.options import OPTIONS, check_options
from diffsl_lab.request.problem import Problem, pose

__all__ = ["OPTIONS", "Problem", "check_options", "pose"]
