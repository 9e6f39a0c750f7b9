"""Bounds on what a model may ask for. They lie far above real models."""

# Characters in a model's text.
MAX_SOURCE_LENGTH = 32_000_000

# Characters in a file that `read` takes.
MAX_TABLE_LENGTH = 256_000_000

# Magnitude of an integer in a position or inside `[ ]`.
MAX_INTEGER = 10**12

# Characters between `{{` and `}}`, and entries of the array that a placeholder stands for.
MAX_PLACEHOLDER_LENGTH = 200
MAX_PLACEHOLDER_ENTRIES = 100_000_000

# Syntax errors reported at once.
MAX_SYNTAX_ERRORS = 20

# Faults reported for one block.
MAX_BLOCK_ERRORS = 20

# Stored entries of one tensor, of one intermediate result, or of one stage of a Jacobian.
MAX_ENTRIES = 100_000_000

# Stored entries of all of a model's tensors together.
MAX_MODEL_ENTRIES = 250_000_000

# The product of a tensor's lengths, structural zeros included, so that a position fits 64 bits.
MAX_POSITIONS = 2**62

# Evaluations of one block's expression, each term of a sum counted.
MAX_LOOP_POINTS = 10**10

# Indices of one tensor.
MAX_RANK = 16

# Entries of `stop` in a model with `N` in an index, which is worked out for each.
MAX_MODES = 20_000

# `interp1d` inside the table of an `interp1d`.
MAX_TABLE_NESTING = 20

# Doses in one table, with their repeats.
MAX_DOSES = 10_000_000

# Numbers in the result of one solve or sweep, or in the vectors that its sensitivities need.
MAX_RESULT_ENTRIES = 1_000_000_000
