"""A small stepper for many runs of a small ODE: one to a SIMD lane, or to a thread of a GPU.

It is plain scalar code, with the model compiled into it, which `native.lockstep` runs on several
lanes. It follows the full solver's ordinary path, operation for operation, and so gives its bits.
When a run leaves that path, as for a note or a failure, it hands the run back.

A *member* is the memory of one run. `course` drives it, and `table` says what it is built with.
Each other file names the part of the full solver that it mirrors. A function with an `is_on`
parameter runs for all lanes, and changes only those members for which that holds. Where a count or
a position is a float, that gives each lane its own: an int variable is shared.
"""
