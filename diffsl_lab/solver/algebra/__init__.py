"""The linear systems of a solve, the mass matrix and its rank, and consistent states."""
