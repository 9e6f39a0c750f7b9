"""Runners for published test suites, which are not part of the project."""
