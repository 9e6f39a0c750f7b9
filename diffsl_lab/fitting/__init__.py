"""Estimate inputs from data.

A `likelihood` joins three things: `experiments` to solve, an observer that turns their results into
a mean and a scale for each measurement, and the `noise` about those. The `optimiser`, `profiles`
and `estimates` know only that. `fit` makes a likelihood from a user's table, and `petab` from a
PEtab problem.
"""
