"""Work that takes many solves: sweeps, and the check of derivatives.

A `sweep` reads its `variations`, has them solved by `executors` or on a `device`, and returns
`runs`. Fitting and dynamics borrow `clusters`, and the table of a `report`.
"""
