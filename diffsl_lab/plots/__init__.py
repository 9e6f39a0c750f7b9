"""Figures of solutions, sensitivities, sweeps and fits.

`series` and `choices` decide what to show and how, for any front end: they do not import
matplotlib. The other modules draw.
"""
