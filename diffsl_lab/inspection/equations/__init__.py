"""A model as the equations that it stands for.

`rows` says which equations there are, from the `coverage` of each tensor by its blocks.
`typesetting` sets an expression, with the symbols of `notation` and the elements of `mathml`.
"""

from diffsl_lab.inspection.equations.rows import Equation, equations

__all__ = ["Equation", "equations"]
