"""A small stepper for many runs of a small ODE: one to a SIMD lane, or to a thread of a GPU.

It is plain scalar code, with the model compiled into it, which `native.lockstep` runs on several
lanes. It follows the full solver's ordinary path, operation for operation, and so gives its bits.
When a run leaves that path, as for a note or a failure, it hands the run back.
"""
