"""Figures of solutions, sensitivities, sweeps, fits, phase portraits and bifurcations.

`series`, `choices` and `geometry` say what to show and how, for any front end: they do not import
matplotlib. The other modules draw, with the parts in `canvas`.
"""
