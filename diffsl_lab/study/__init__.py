"""Work that takes many solves: sweeps, fits and the check of derivatives."""
