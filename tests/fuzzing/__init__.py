"""Random and damaged input. It must give a right result or a clear error, and nothing else.

Each module has a `check(seed)`, which tells whether that seed's input was accepted.
"""
