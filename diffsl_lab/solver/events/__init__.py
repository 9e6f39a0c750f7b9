"""One root finder, and the policies over it. docs/solver-notes.md has a row for each module."""
