"""The width of the vectors that we write, in a model's kernels and in the solver alike."""

# The same on every machine, since it shapes sums and so decides their bits.
LANES = 4
