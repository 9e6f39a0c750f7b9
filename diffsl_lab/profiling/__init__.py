"""Where a solve's time goes: by part of the solver, and by line of the model."""

from diffsl_lab.profiling.time_profile import TimeProfile, profile

__all__ = ["TimeProfile", "profile"]
