"""What every method stands on: the clock, the history, tolerances, vector passes, the start."""
