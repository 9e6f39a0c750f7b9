"""Estimate inputs from data.

A `likelihood` joins three things: `experiments` to solve, an observer that turns their results into
a mean and a scale for each measurement, and the `noise` about those. The `optimiser`, `profiles`
and `estimates` know only that. `fit` makes a likelihood from a user's table, and `petab` from a
PEtab problem.

    sheets designs observations inputs   a user's table: its rows, arms, measurements and unknowns
    studies                              the likelihoods that can be made of those
    error_models formulas                the two observers
    unknowns priors uncertainty          what is estimated, believed beforehand, and left open
    parallel                             threads and executors
    model_fit                            the result that users hold
"""
