"""Bounds on what a model may ask for. They lie far above real models."""

# Characters in a model's text.
MAX_SOURCE_LENGTH = 32_000_000

# Magnitude of an integer in a position or inside `[ ]`.
MAX_INTEGER = 10**12

# Characters between `{{` and `}}`, and entries of the array that a placeholder stands for.
MAX_PLACEHOLDER_LENGTH = 200
MAX_PLACEHOLDER_ENTRIES = 100_000_000

# Syntax errors reported at once.
MAX_SYNTAX_ERRORS = 20
