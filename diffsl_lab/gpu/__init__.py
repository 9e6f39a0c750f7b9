"""Sweeps on an NVIDIA GPU: the small stepper and a model as one kernel, a thread to a run."""
