"""The native half of the solver. `driver.advance` runs a solve; `state.Run` is all its memory.

A *column* is one vector of the states' length: column 0 is the state, and each other is one of its
sensitivities. Columns lie `stride` apart, padded with zeros to whole SIMD vectors.

No function here calls Python. One that needs something returns a `Status` before it has changed
anything that matters, and is called again.
"""
