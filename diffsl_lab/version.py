"""The version of diffsl-lab."""

__version__ = "0.1.0"
